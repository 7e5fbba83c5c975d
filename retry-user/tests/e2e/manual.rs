//! The output that the manual shows is output that the program gives.

use crate::harness::Lab;
use crate::recordings::FIXTURES;

/// The `text` blocks of a page.
pub fn samples(page: &str) -> Vec<String> {
    let page = std::fs::read_to_string(format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let samples: Vec<_> =
        page.split("```text\n").skip(1).map(|it| it.split("```").next().unwrap().to_owned()).collect();
    assert!(!samples.is_empty());
    samples
}

/// For a live run, whose figures vary. A sample may leave lines out with `…`.
pub fn assert_like_sample(page: &str, output: &str) {
    let words = |text: &str| {
        let is_figure = |word: &&str| {
            // A busy machine makes fixed waits irregular.
            let goes_with_one = ["µs", "ms", "s", "fixed", "irregular", "about"];
            word.contains(|it: char| it.is_ascii_digit()) || goes_with_one.contains(&word.trim_matches([',', '.']))
        };
        text.split_whitespace().filter(|word| !is_figure(word)).collect::<Vec<_>>().join(" ")
    };
    for part in samples(page).concat().split('…') {
        assert!(words(output).contains(&words(part)), "{page} shows:\n{part}\nand the program:\n{output}");
    }
}

#[test]
fn reports_in_the_manual_are_those_of_a_recording() {
    let report = Lab::unprivileged().retryscope(&["replay", &format!("{FIXTURES}/incident.recording")]).stdout;
    for sample in [samples("commands"), samples("storms")].concat() {
        assert!(report.contains(&sample), "{sample}\nis not in:\n{report}");
    }
}

#[test]
fn completions_and_man_pages_have_the_public_commands() {
    let lab = Lab::unprivileged();
    let run = lab
        .shell("$RETRYSCOPE completions bash >script && bash -n script && $RETRYSCOPE man-pages . && ls && cat script");
    assert!(run.stdout.contains("retryscope-inject.1") && run.stdout.contains("--fail-on"), "{}", run.stderr);
    assert!(!run.stdout.contains("read-stacks"));
}
