//! Each file in `cases` is a row of small programs, with `----` between them, in the language that it is named for.
//!
//! A comment states the truth on each line that must be reported: `=> MECHANISM CAP DELAY`, where `?` is unknown.
//! Nothing else may be reported. The programs are fragments, so they are kept as text, which no linter reads.

use retry_scan::Piece;

fn described(piece: &Piece) -> String {
    let has = |part: Option<bool>| part.map_or("?", |has| if has { "yes" } else { "no" });
    let reconnect = if piece.is_reconnect { " reconnect" } else { "" };
    format!("{}: {} {} {}{reconnect}", piece.line, piece.mechanism, has(piece.cap), has(piece.delay))
}

fn check(extension: &str, programs: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut wrong) = (folder.path().join(format!("case.{extension}")), Vec::new());
    for program in programs.split("----\n") {
        let truth = |(line, text): (u32, &str)| {
            let (_, truth) = text.rsplit_once("# => ").or(text.rsplit_once("// => "))?;
            Some(format!("{line}: {truth}"))
        };
        let wanted: Vec<_> = (1..).zip(program.lines()).filter_map(truth).collect();
        for (form, text) in [
            ("plain", program.to_owned()),
            ("Windows", format!("\u{feff}{}", program.replace('\n', "\r\n"))),
            ("old Mac", program.replace('\n', "\r")),
        ] {
            std::fs::write(&path, text).unwrap();
            let scan = retry_scan::scan(std::slice::from_ref(&path));
            let found: Vec<_> = scan.pieces.iter().map(described).collect();
            let shown = format!("{:?}", scan.pieces);
            if found != wanted || !scan.passed_over.is_empty() || shown.contains("secret") || shown.contains("=> loop")
            {
                wrong.push(format!("{program}as {form} text: {found:?} {:?}\n", scan.passed_over));
                break;
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn c() {
    check("c", include_str!("cases/c.txt"));
}

#[test]
fn go() {
    check("go", include_str!("cases/go.txt"));
}

#[test]
fn java() {
    check("java", include_str!("cases/java.txt"));
}

#[test]
fn javascript() {
    check("js", include_str!("cases/javascript.txt"));
    check("ts", include_str!("cases/javascript.txt"));
}

#[test]
fn typescript() {
    check("ts", include_str!("cases/typescript.txt"));
}

#[test]
fn python() {
    check("py", include_str!("cases/python.txt"));
}

#[test]
fn rust() {
    check("rs", include_str!("cases/rust.txt"));
}
