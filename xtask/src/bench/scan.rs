//! `scan` on real code: equal shares of the libraries that come with Go, Python and Node, and of this project's crates.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::host;

const LINES_OF_EACH: usize = 250_000;
const COPIES: usize = 10;

pub fn measure(shell: &Shell) -> Result<()> {
    host::require(shell, &[("go", "golang-go"), ("npm", "npm"), ("python3", "python3"), ("/usr/bin/time", "time")])?;
    let (binary, folder) = (host::build_release(shell)?, shell.create_temp_dir()?);
    let python = "import os; print(os.path.dirname(os.__file__))";
    let cargo = shell.var("CARGO_HOME").or_else(|_| shell.var("HOME").map(|home| home + "/.cargo"))?;
    let libraries = [
        (cmd!(shell, "go env GOROOT").quiet().read()? + "/src/", "go"),
        (cmd!(shell, "python3 -c {python}").quiet().read()?, "py"),
        (cmd!(shell, "npm root --global").quiet().read()?, "js"),
        (cargo + "/registry/src", "rs"),
    ];
    let copies: Vec<PathBuf> = (0..COPIES).map(|copy| folder.path().join(copy.to_string())).collect();
    copies.iter().try_for_each(fs::create_dir)?;
    libraries.iter().try_for_each(|(library, extension)| copy_share(shell, library, extension, &copies))?;

    println!("     lines  seconds  lines/s  memory MB");
    for source in [&copies[0], folder.path()] {
        let output = cmd!(shell, "/usr/bin/time -f '%e %M' {binary} scan --json - {source}").quiet().output()?;
        let lines =
            serde_json::from_slice::<serde_json::Value>(&output.stdout)?["lines"].as_f64().context("no report")?;
        let log = String::from_utf8(output.stderr)?;
        let (seconds, kilobytes) = log.lines().last().and_then(|it| it.split_once(' ')).context("no timing")?;
        let (seconds, kilobytes): (f64, f64) = (seconds.parse()?, kilobytes.parse()?);
        println!("{lines:10}  {seconds:7.1}  {:7.0}  {:9.0}", lines / seconds, kilobytes / 1e3);
    }
    Ok(())
}

fn copy_share(shell: &Shell, library: &str, extension: &str, copies: &[PathBuf]) -> Result<()> {
    let pattern = format!("*.{extension}");
    let found = cmd!(shell, "find -L {library} -type f -size -200k -name {pattern}").quiet().read()?;
    let (mut files, mut lines): (Vec<_>, _) = (found.lines().collect(), 0);
    files.sort_unstable();
    for (number, file) in files.into_iter().map(Path::new).enumerate() {
        if lines >= LINES_OF_EACH {
            break;
        }
        let Ok(text) = fs::read_to_string(file) else { continue };
        // `scan` would leave it out.
        if !text.contains("DO NOT EDIT") && !text.contains("@generated") {
            lines += text.lines().count();
            copies.iter().try_for_each(|copy| fs::write(copy.join(format!("{number}.{extension}")), &text))?;
        }
    }
    ensure!(lines > 0, "{library} has no {pattern}");
    Ok(())
}
