//! Perf maps, in which a JIT names its code: a line of `START SIZE NAME` for each piece.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use foldhash::HashMap;
use retry_core::Frame;

use super::ownership::Owner;

/// Of a longer map, only the end is read.
const MOST_BYTES: u64 = 32 << 20;
const FOREIGN_FOLDERS: [&str; 3] = ["/node_modules/", "/lib/python", "/lib64/python"];
const RUNTIME_PACKAGES: [&str; 8] =
    ["java.", "javax.", "jdk.", "sun.", "com.sun.", "System.", "Microsoft.", "dynamicClass"];

/// Code may be moved or freed, so the last word on an address holds.
pub fn names(mut map: &File, addresses: &[u64]) -> HashMap<u64, String> {
    let _ = map.seek(SeekFrom::Start(map.metadata().map_or(0, |found| found.len().saturating_sub(MOST_BYTES))));
    let mut names = HashMap::default();
    for line in BufReader::new(map.take(MOST_BYTES)).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        if let (Some(start), Some(size), Some(name)) = (number(), number(), fields.next()) {
            let covered = addresses.iter().filter(|address| address.wrapping_sub(start) < size);
            names.extend(covered.map(|&address| (address, name.to_owned())));
        }
    }
    names
}

/// A line, where there is one, is that of the function's start.
pub fn frame(name: &str, is_interpreter: bool) -> (Frame, Owner) {
    let python = || name.strip_prefix("py::")?.split_once(':').map(|(function, file)| (function, file, None));
    let node = || {
        let (_, rest) = name
            .split_once(':')
            .filter(|(kind, _)| ["JS", "LazyCompile", "Function", "Eval", "Script"].contains(kind))?;
        let (function, place) = rest.trim_start_matches(['~', '^', '+', '*', '\'']).split_once(' ')?;
        let mut parts = place.rsplitn(3, ':').skip(1);
        let (line, file) = (parts.next()?.parse().ok(), parts.next()?);
        Some((function, file.trim_start_matches("file://").split('?').next()?, line))
    };
    if let Some((function, file, line)) = python().or_else(node) {
        let is_own = file.starts_with(['/', '.']) && !FOREIGN_FOLDERS.iter().any(|folder| file.contains(folder));
        let function = Some(function.to_owned()).filter(|function| !function.is_empty());
        return (Frame { function, file: Some(file.to_owned()), line, ..Frame::default() }, owner(is_own));
    }
    // Java and .NET give `type package.Class.method(types)`. A regular expression is named by its text.
    let name = name.split_once(':').map_or(name, |(kind, _)| if kind.starts_with("RegExp") { kind } else { name });
    let method =
        name.split_once('(').and_then(|(before, _)| before.rsplit(' ').next()).filter(|it| it.contains(['.', ':']));
    let is_own = method.map_or(!is_interpreter, |method| !RUNTIME_PACKAGES.iter().any(|it| method.starts_with(it)));
    (Frame { function: Some(method.unwrap_or(name).to_owned()), ..Frame::default() }, owner(is_own))
}

fn owner(is_own: bool) -> Owner {
    if is_own { Owner::Jitted } else { Owner::Interpreter }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_own_code_is_told_from_the_programs() {
        let own =
            |name| Some(frame(name, true)).filter(|(_, owner)| *owner == Owner::Jitted).map(|it| it.0.to_string());
        assert_eq!(own("JS:*pay file:///srv/pay.mjs?v=1:12:3").unwrap(), "pay (/srv/pay.mjs:12)");
        assert_eq!(own("py::Shop.pay:/srv/pay.py").unwrap(), "Shop.pay (/srv/pay.py)");
        assert_eq!(own("void com.shop.Orders.pay(java.lang.String)").unwrap(), "com.shop.Orders.pay");
        let foreign = [
            "JS:~connect node:net:1:2",
            "JS:^get /srv/node_modules/axios/a.js:1:2",
            "py::connect:/usr/lib/python3.12/socket.py",
            "int sun.nio.ch.Net.connect0(boolean)",
            "Builtin:JSEntry",
            "RegExp:a.b(c)",
            "Interpreter",
        ];
        assert_eq!(foreign.map(own), [const { None }; 7]);
    }
}
