//! Builds the JVM's hook. The jar is committed, so that installing retryscope needs no JDK, and a stamp beside it ties
//! it to the sources that it was built from.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::host;
use crate::stamp::{files, hex, stamp_of};

const JAR: &str = "retry-hooks/java/agent.jar";
const STAMP: &str = "retry-hooks/java/stamp";
const MANIFEST: &str = "retry-hooks/java/MANIFEST.MF";
pub const ASM_LICENSE: &str = "retry-hooks/java/LICENSE-ASM";
/// Built for Java 8, so that an old JVM can load the entry point, and so that the bridge may be in `java.lang`.
const BOOT: &str = "retry-hooks/java/boot";
const SOURCES: &str = "retry-hooks/java/src";
/// It sets the newest JDK whose classes the hook can patch.
const ASM_VERSION: &str = "9.11.1";
const ASM_SHA256: &str = "ae4e6e10d59d0a1500317764b21881ad883f8550e33c66e6142f7032c6fb566c";
/// Without the last, the first `+` on strings would link method handles while the program starts.
const FLAGS: [&str; 4] = ["-Xlint:all,-options", "-Werror", "-proc:none", "-XDstringConcat=inline"];
/// The one class that the program's class loader finds. That class loads the others from `private/`.
const ENTRY_POINT: &str = "retryscope/Agent.class";

pub fn build(shell: &Shell) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let (classes, contents) = (scratch.path().join("classes"), scratch.path().join("contents"));
    let asm = compile(shell, &classes)?;
    {
        let _inside = shell.push_dir(&classes);
        cmd!(shell, "jar --extract --file {asm} org").run()?;
    }
    let mut entries = vec![
        ("META-INF/MANIFEST.MF".to_owned(), PathBuf::from(MANIFEST)),
        ("META-INF/LICENSE-ASM".to_owned(), PathBuf::from(ASM_LICENSE)),
    ];
    for file in files(shell, &classes)? {
        let name = file.strip_prefix(&classes)?.to_string_lossy().into_owned();
        let private = format!("private/{}", name.trim_end_matches(".class").replace('/', "."));
        entries.push((if name == ENTRY_POINT { name } else { private }, file));
    }
    for (name, file) in &entries {
        shell.write_file(contents.join(name), shell.read_binary_file(file)?)?;
    }
    let jar = shell.current_dir().join(JAR);
    {
        let _inside = shell.push_dir(&contents);
        // With a fixed date and order, the same JDK gives the same bytes.
        cmd!(shell, "jar --create --no-manifest --date=2000-01-01T00:00:00Z --file {jar}")
            .args(entries.iter().map(|(name, _)| name))
            .run()?;
    }
    Ok(shell.write_file(STAMP, stamp(shell)?)?)
}

pub fn lint(shell: &Shell) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    compile(shell, scratch.path())?;
    Ok(())
}

pub fn check_fresh(shell: &Shell) -> Result<()> {
    ensure!(
        shell.read_file(STAMP)? == stamp(shell)?,
        "{JAR} was not built from these sources: run `cargo xtask agent`"
    );
    Ok(())
}

/// Returns the jar of ASM that it compiled against.
fn compile(shell: &Shell, classes: &Path) -> Result<PathBuf> {
    host::require(shell, &[("javac", "default-jdk-headless")])?;
    let asm = asm(shell)?;
    for (folder, release) in [(BOOT, "8"), (SOURCES, "17")] {
        let sources = files(shell, Path::new(folder))?;
        cmd!(shell, "javac --release {release} --class-path {asm} -d {classes}").args(FLAGS).args(sources).run()?;
    }
    Ok(asm)
}

fn asm(shell: &Shell) -> Result<PathBuf> {
    let cache = host::cache(shell)?;
    let jar = cache.join(format!("asm-{ASM_VERSION}.jar"));
    if !jar.exists() {
        host::require(shell, &[("mvn", "maven")])?;
        cmd!(shell, "mvn -B -q dependency:copy -Dartifact=org.ow2.asm:asm:{ASM_VERSION} -DoutputDirectory={cache}")
            .run()?;
    }
    let found = hex(&Sha256::digest(shell.read_binary_file(&jar)?));
    ensure!(found == ASM_SHA256, "{} is not ASM {ASM_VERSION}: delete it, then run this again", jar.display());
    Ok(jar)
}

fn stamp(shell: &Shell) -> Result<String> {
    let mut sources = vec![PathBuf::from(MANIFEST), PathBuf::from(ASM_LICENSE)];
    sources.extend(files(shell, Path::new(BOOT))?);
    sources.extend(files(shell, Path::new(SOURCES))?);
    stamp_of(shell, &(FLAGS.concat() + ASM_SHA256), sources, JAR)
}
