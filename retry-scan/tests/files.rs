//! Which files are read, and what is said of all of them together.

use std::fs;
use std::path::Path;

use retry_scan::{MOST_BYTES, MOST_DEPTH, MOST_NODES, Reason, Scan};

const LOOP: &str =
    "def pay():\n    while True:\n        try:\n            return post()\n        except OSError:\n            pass\n";

fn scan<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Scan {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    retry_scan::scan(&[folder.path().to_owned()])
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn ignored_vendored_and_generated_code_is_left_out() {
    let (generated, minified) =
        (format!("# Generated. DO NOT EDIT.\n{LOOP}"), "function f(){g().catch(()=>f())}".repeat(99));
    let scan = scan(&[
        ("own.py", LOOP),
        (".gitignore", "built/\n"),
        ("built/a.py", LOOP),
        (".venv/b.py", LOOP),
        ("src/vendor/c.py", LOOP),
        ("d_pb2.py", LOOP),
        ("e.py", &generated),
        ("f.js", &minified),
        ("g.txt", LOOP),
    ]);
    assert_eq!(scan.pieces.iter().map(|it| name(&it.file)).collect::<Vec<_>>(), ["own.py"]);
    assert_eq!((scan.files, scan.lines, scan.passed_over.len()), (1, 6, 0));
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_others_are_read() {
    let scan = scan(&[
        ("broken.py", b"def (:\n".to_vec()),
        ("deep.py", format!("x = {}1{}", "[".repeat(MOST_DEPTH * 20), "]".repeat(MOST_DEPTH * 20)).into()),
        ("good.py", LOOP.into()),
        ("huge.py", vec![b'\n'; MOST_BYTES as usize + 1]),
        ("latin.py", b"# caf\xe9\n".to_vec()),
        ("long.py", format!("{LOOP}def long():\n{}", "    step()\n".repeat(MOST_NODES + 1)).into()),
        ("partly.py", format!("{LOOP}def other():\n    x = = 1\n").into()),
    ]);
    assert_eq!(
        scan.passed_over.iter().map(|(path, reason)| (name(path), *reason)).collect::<Vec<_>>(),
        [
            ("broken.py", Reason::DoesNotParse),
            ("deep.py", Reason::TooDeep),
            ("huge.py", Reason::TooLong),
            ("latin.py", Reason::NotText),
            ("long.py", Reason::HasLongFunction),
            ("partly.py", Reason::ParsesInPart),
        ]
    );
    assert_eq!(scan.pieces.iter().map(|it| name(&it.file)).collect::<Vec<_>>(), ["good.py", "long.py", "partly.py"]);
}

#[test]
fn a_file_that_is_named_is_read_once_or_is_said_not_to_be() {
    let folder = tempfile::tempdir().unwrap();
    let files =
        [("a.py", LOOP), ("b.cpp", ""), ("c.py", "# DO NOT EDIT")].map(|(name, text)| (folder.path().join(name), text));
    files.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
    let again = folder.path().join("..").join(folder.path().file_name().unwrap()).join("a.py");
    let scan = retry_scan::scan(&files.into_iter().map(|it| it.0).chain([again]).collect::<Vec<_>>());
    let reasons: Vec<_> = scan.passed_over.iter().map(|it| it.1).collect();
    assert_eq!((scan.pieces.len(), reasons), (1, vec![Reason::OtherLanguage, Reason::Generated]));
}

#[test]
fn the_deepest_code_that_is_allowed_is_read() {
    let depth = MOST_DEPTH / 2 - 10;
    let scan =
        scan(&[("deep.c", format!("void f() {{ {} g(); {} }}", "while (h()) {".repeat(depth), "}".repeat(depth)))]);
    assert_eq!((scan.files, scan.passed_over.len()), (1, 0));
}

#[test]
fn a_wrapper_is_known_in_other_files() {
    let wrapper = LOOP.replace("pay()", "keep_going(work)").replace("post()", "work()");
    let scan = scan(&[("a.py", "keep_going(lambda: post())\nelsewhere(lambda: post())\n"), ("b.py", &wrapper)]);
    let found: Vec<_> = scan.pieces.iter().map(|it| (name(&it.file), it.line, it.library.as_deref(), it.cap)).collect();
    assert_eq!(found, [("a.py", 1, Some("keep_going"), None), ("b.py", 2, None, Some(false))]);
}

#[test]
fn a_comment_accepts_only_the_code_that_it_stands_at() {
    let above = LOOP.replace("    while", "    # retryscope: accept, since it\n    # must get through\n    while");
    let beside = LOOP.replace("True:", "True:  # retryscope: accept");
    let quoted = LOOP.replace("    while", "    print('retryscope: accept')\n    # retryscope: acceptable?\n    while");
    let scan = scan(&[("a.py", [above, beside, quoted, LOOP.into()].concat())]);
    assert_eq!(scan.pieces.iter().map(|it| it.is_accepted).collect::<Vec<_>>(), [true, true, false, false]);
}

#[test]
fn an_error_that_most_loops_retry_stands_out_where_one_does_not() {
    let retried = LOOP.replace("OSError", "(OSError, TimeoutError)");
    let raised = format!("{LOOP}        except TimeoutError:\n            raise\n");
    let found = |files: &[(&str, &String)]| -> Vec<_> {
        let describe =
            |it: retry_scan::Outlier| (name(&it.piece.file).to_owned(), it.piece.line, it.error, it.retried, it.places);
        scan(files).outliers.into_iter().map(describe).collect()
    };
    assert_eq!(
        found(&[("a.py", &retried), ("b.py", &retried), ("c.py", &raised)]),
        [("c.py".into(), 7, "TimeoutError".into(), 2, 3)]
    );
    assert_eq!(
        found(&[("a.py", &raised), ("b.py", &retried), ("c.py", &raised)]),
        [("b.py".into(), 5, "TimeoutError".into(), 1, 3)]
    );
    assert_eq!(found(&[("a.py", &retried), ("c.py", &raised)]), []);
}

#[test]
fn an_excerpt_has_no_string_and_no_comment() {
    let scan = scan(&[("a.py", LOOP.replace("post()", "post('key', f'{é}')  # why"))]);
    assert_eq!(scan.pieces[0].excerpt[..3], ["while True:", "    try:", "        return post(\"…\", \"…\")"]);
}
