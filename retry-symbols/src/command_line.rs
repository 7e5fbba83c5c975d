//! A process's program, with the script for an interpreter. No other argument is ever kept: any may be a secret.

/// The kernel cuts a process's name to this.
const LONGEST_KERNEL_NAME: usize = 15;

/// Each interpreter, the endings of its scripts, and the letters of the options with which it runs code and no script.
const INTERPRETERS: &[(&[&str], &[&str], &str)] = &[
    (&["python", "pypy"], &[".py", ".pyz"], "c"),
    (&["node", "nodejs", "bun", "deno"], &[".js", ".mjs", ".cjs", ".ts"], "ep"),
    (&["java"], &[".jar", ".war", ".java"], ""),
    (&["ruby"], &[".rb"], "e"),
    (&["perl"], &[".pl"], "eE"),
    (&["php"], &[".php"], "r"),
    (&["dotnet"], &[".dll"], ""),
    (&["sh", "bash", "dash", "ash", "zsh"], &[".sh", ".bash"], "cs"),
];
const OPTIONS_WITH_A_VALUE: [&str; 11] =
    ["-cp", "-classpath", "--class-path", "--module-path", "--add-opens", "-W", "-X", "-I", "-o", "-r", "--require"];

/// Those whose command lines are not read.
const OTHER_INTERPRETERS: [&str; 9] = ["php-fpm", "beam.smp", "lua", "luajit", "R", "tclsh", "mono", "ksh", "guile"];

fn family(program: &str) -> &str {
    program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.')
}

/// Whether a program of this name runs scripts, so that its own frames say nothing of theirs.
pub fn is_interpreter(program: &str) -> bool {
    INTERPRETERS.iter().flat_map(|(names, ..)| *names).chain(&OTHER_INTERPRETERS).any(|&name| name == family(program))
}

fn words(command_line: &[u8]) -> impl Iterator<Item = &str> {
    command_line.split(|&byte| byte == 0).map(|word| str::from_utf8(word).unwrap_or_default())
}

/// Such as `curl` or `python3 app.py`. `command_line` is as /proc/PID/cmdline has it.
pub fn program_name(kernel_name: &str, command_line: &[u8]) -> String {
    // It may have gone on to run another program, or written a title over its arguments.
    let program = words(command_line).next().map(last_part).filter(|it| it.starts_with(kernel_name) && is_plain(it));
    match program.filter(|_| is_interpreter(kernel_name) || kernel_name.len() >= LONGEST_KERNEL_NAME) {
        None => kernel_name.to_owned(),
        Some(program) => {
            script(command_line).map_or_else(|| program.to_owned(), |it| format!("{program} {}", last_part(it)))
        }
    }
}

/// The path, module or class that an interpreter was told to run.
pub fn script(command_line: &[u8]) -> Option<&str> {
    let mut words = words(command_line);
    let family = family(last_part(words.next()?));
    let &(_, endings, code_letters) = INTERPRETERS.iter().find(|(names, ..)| names.contains(&family))?;
    let runs_code = |word: &str| match word.strip_prefix('-') {
        Some(long) if long.starts_with('-') => long.starts_with("-eval") || long.starts_with("-print"),
        Some(letters) => letters.is_empty() || letters.contains(|letter| code_letters.contains(letter)),
        None => word.contains([' ', ':', '#', '=', '\n']),
    };
    let script = loop {
        match words.next()? {
            "-m" | "-um" if family == "python" => break words.next(),
            word if family == "python" && word.starts_with("-m") => break word.get(2..),
            word if runs_code(word) => break None,
            word if OPTIONS_WITH_A_VALUE.contains(&word) => drop(words.next()),
            word if word.starts_with('-') || word == "run" => {}
            word if word.starts_with("./") || word.contains("/bin/") => break Some(word),
            word if endings.iter().any(|ending| word.ends_with(ending)) => break Some(word),
            word => break word.rsplit('.').next().filter(|it| family == "java" && it.starts_with(char::is_uppercase)),
        }
    };
    script.filter(|script| is_plain(last_part(script)))
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_named_and_other_arguments_are_not() {
        for (kernel_name, command_line, expected) in [
            ("curl", "curl https://a/b.py", "curl"),
            ("python3.11", "/usr/bin/python3.11 -u -W error /srv/app.py --key k.py", "python3.11 app.py"),
            ("python3", "python3 -m celery worker", "python3 celery"),
            ("python3", "python3 -c secret.py", "python3"),
            ("node", "node -r tracing.js dist/server.js", "node server.js"),
            ("java", "java -Dpassword=a.jar -cp lib/a.jar com.shop.Orders secret", "java Orders"),
            ("java", "java -Xmx1g -jar /opt/orders.jar", "java orders.jar"),
            ("sh", "sh -c secret.sh", "sh"),
            ("bash", "bash -euc secret.sh", "bash"),
            ("python3", "python3 - secret.py", "python3"),
            ("python3", "python3 /venv/bin/gunicorn app", "python3 gunicorn"),
            ("sh", "ssh secret.sh", "sh"),
            ("inventory-recon", "./inventory-reconciler --all", "inventory-reconciler"),
        ] {
            assert_eq!(program_name(kernel_name, command_line.replace(' ', "\0").as_bytes()), expected);
        }
    }
}
