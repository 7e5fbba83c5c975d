//! Names and paths, from the kernel's bytes.

use std::fmt::Write;

/// Bytes that are not UTF-8 are spelled out, so that two such names stay two.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The path that `name` has under the folder whose names `chain` holds, innermost first. `..` is taken at its word.
pub fn path(name: &[u8], chain: &[u8], is_cut: bool) -> String {
    let mut parts: Vec<&[u8]> = chain.rsplit(|&byte| byte == 0).filter(|part| !part.is_empty()).collect();
    for part in name.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}/{}", if is_cut { "…" } else { "" }, text(&parts.join(&b'/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_absolute_and_plain() {
        assert_eq!(path(b"/run//./db.sock", b"", false), "/run/db.sock");
        assert_eq!(path(b"", b"a.lock\0app\0srv\0", false), "/srv/app/a.lock");
        assert_eq!(path(b"../b.lock", b"app\0srv\0", false), "/srv/b.lock");
        assert_eq!(path(b"caf\xe9", b"deep\0", true), "…/deep/caf\\xe9");
        assert_eq!(path(b"..", b"", false), "/");
    }
}
