//! The output that the manual shows is output that the program gives.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeStream};

use crate::harness::Lab;
use crate::recordings::FIXTURES;

pub const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The language and the text of each block of code in a file.
pub fn blocks(file: &str) -> Vec<(String, String)> {
    let page = std::fs::read_to_string(format!("{TOP}/{file}")).unwrap();
    let events: Vec<_> = TextMergeStream::new(Parser::new(&page)).collect();
    let block = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
            Some((language.to_string(), text.to_string()))
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// The `text` blocks of a page.
pub fn samples(page: &str) -> Vec<String> {
    let blocks = blocks(&format!("docs/{page}.md")).into_iter();
    let samples: Vec<_> = blocks.filter(|(language, _)| language == "text").map(|(_, text)| text).collect();
    assert!(!samples.is_empty());
    samples
}

pub fn assert_like_sample(page: &str, output: &str) {
    assert_like(&samples(page).concat(), output);
}

/// For a live run, whose figures vary. A sample may leave lines out with `…`.
pub fn assert_like(sample: &str, output: &str) {
    let words = |text: &str| {
        let is_figure = |word: &&str| {
            // A busy machine makes fixed waits irregular.
            let goes_with_one = ["µs", "ms", "s", "fixed", "irregular", "about"];
            word.contains(|it: char| it.is_ascii_digit()) || goes_with_one.contains(&word.trim_matches([',', '.']))
        };
        text.split_whitespace().filter(|word| !is_figure(word)).collect::<Vec<_>>().join(" ")
    };
    for part in sample.split('…') {
        assert!(words(output).contains(&words(part)), "the manual shows:\n{part}\nand the program:\n{output}");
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
