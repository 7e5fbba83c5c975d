//! A process's program, with the script for an interpreter. No other argument is ever kept: any may be a secret.

/// The kernel cuts a process's name to this.
const LONGEST_KERNEL_NAME: usize = 15;

/// Each interpreter, the endings of its scripts, and the letters of the options with which it runs code and no script.
const INTERPRETERS: &[(&[&str], &[&str], &str)] = &[
    (&["python", "pypy"], &[".py", ".pyz"], "c"),
    (&["node", "nodejs", "bun", "deno"], &[".js", ".mjs", ".cjs", ".ts"], "ep"),
    (&["java"], &[".jar", ".war"], ""),
    (&["ruby"], &[".rb"], "e"),
    (&["perl"], &[".pl"], "eE"),
    (&["php"], &[".php"], "r"),
    (&["dotnet"], &[".dll"], ""),
    (&["sh", "bash", "dash", "ash", "zsh"], &[".sh", ".bash"], "cs"),
];
const OPTIONS_WITH_A_VALUE: [&str; 11] =
    ["-cp", "-classpath", "--class-path", "--module-path", "--add-opens", "-W", "-X", "-I", "-o", "-r", "--require"];

pub fn name(kernel_name: &str, command_line: impl FnOnce() -> Option<Vec<u8>>) -> String {
    let family = kernel_name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let interpreter = INTERPRETERS.iter().find(|(names, ..)| names.contains(&family));
    if interpreter.is_none() && kernel_name.len() < LONGEST_KERNEL_NAME {
        return kernel_name.to_owned();
    }
    let command_line = command_line().unwrap_or_default();
    let mut words = command_line.split(|&byte| byte == 0).map(|word| str::from_utf8(word).unwrap_or_default());
    // It may have gone on to run another program, or written a title over its arguments.
    let Some(program) = words.next().map(last_part).filter(|it| it.starts_with(kernel_name) && is_plain(it)) else {
        return kernel_name.to_owned();
    };
    let script = interpreter.and_then(|&(_, endings, code_letters)| {
        let runs_code = |word: &str| match word.strip_prefix('-') {
            Some(long) if long.starts_with('-') => long.starts_with("-eval") || long.starts_with("-print"),
            Some(letters) => letters.is_empty() || letters.contains(|letter| code_letters.contains(letter)),
            None => word.contains([' ', ':', '#', '=', '\n']),
        };
        while let Some(word) = words.next() {
            match word {
                "-m" | "-um" if family == "python" => return words.next(),
                _ if family == "python" && word.starts_with("-m") => return word.get(2..),
                _ if runs_code(word) => return None,
                _ if OPTIONS_WITH_A_VALUE.contains(&word) => drop(words.next()),
                _ if word.starts_with('-') || word == "run" => {}
                _ if family == "python" && word.contains("/bin/") => return Some(last_part(word)),
                _ if endings.iter().any(|ending| word.ends_with(ending)) => return Some(last_part(word)),
                _ => {
                    return word
                        .rsplit('.')
                        .next()
                        .filter(|class| family == "java" && class.starts_with(char::is_uppercase));
                }
            }
        }
        None
    });
    script.filter(|script| is_plain(script)).map_or_else(|| program.to_owned(), |script| format!("{program} {script}"))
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
            assert_eq!(name(kernel_name, || Some(command_line.replace(' ', "\0").into())), expected);
        }
    }
}
