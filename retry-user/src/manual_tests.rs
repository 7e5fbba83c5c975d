//! The manual against the program. What it shows of the program's output is checked where that is made.

use std::fs;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use pulldown_cmark::{CodeBlockKind, Event, Tag, TextMergeStream};
use retry_core::judge::Kind;

use crate::Arguments;
use crate::config::Config;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn texts(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(format!("{TOP}/{folder}")).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [".", "docs", "docs/guides", "docs/internals", "examples"].map(|folder| texts(folder, "md")).concat()
}

/// The text that comes first in each element that `is_wanted`.
fn contents(page: &str, is_wanted: impl Fn(&Tag) -> bool) -> Vec<String> {
    let events: Vec<_> = TextMergeStream::new(pulldown_cmark::Parser::new(page)).collect();
    let content = |pair: &[Event]| match pair {
        [Event::Start(tag), Event::Text(text)] if is_wanted(tag) => Some(text.to_string()),
        _ => None,
    };
    events.windows(2).filter_map(content).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let is_wanted = |tag: &Tag| matches!(tag, Tag::CodeBlock(CodeBlockKind::Fenced(it)) if **it == *language);
    pages().iter().flat_map(|(_, page)| contents(page, is_wanted)).collect()
}

fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &String| {
        heading.to_lowercase().replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    contents(page, |tag| matches!(tag, Tag::Heading { .. })).iter().map(anchor).collect()
}

#[test]
fn each_command_parses_and_each_config_is_valid() {
    assert_eq!(blocks(""), [""; 0], "each block names its language, or it would go unchecked");
    let (scripts, configs) = (blocks("sh").concat(), blocks("toml"));
    let lines =
        scripts.lines().map(|line| line.trim_start_matches("sudo ").trim_start_matches(r#"-E env "PATH=$PATH" "#));
    let commands: Vec<_> = lines.filter_map(|line| line.strip_prefix("retryscope ")).collect();
    assert!(commands.len() > 10 && configs.len() > 1);
    for command in commands {
        let words = command.split(['#', '>']).next().unwrap();
        let error = Arguments::try_parse_from(shlex::split(&format!("retryscope {words}")).unwrap()).err();
        assert_eq!(error.map(|it| it.kind()).filter(|&kind| kind != ErrorKind::DisplayVersion), None, "{command}");
    }
    configs.iter().for_each(|config| assert_eq!(Config::of_bytes(config.as_bytes()).err(), None));
}

#[test]
fn each_command_and_flag_is_in_the_manual() {
    let manual: String = pages().into_iter().map(|(_, page)| page).collect();
    for command in Arguments::command().get_subcommands().filter(|command| !command.is_hide_set()) {
        let flags = command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?)));
        for words in flags.chain([format!("retryscope {}", command.get_name())]) {
            assert!(manual.contains(&words), "{words}");
        }
    }
}

#[test]
fn each_link_leads_somewhere() {
    let links = |(path, page): (PathBuf, String)| -> Vec<(_, String)> {
        let link = |event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some((path.clone(), dest_url.into()))
            }
            _ => None,
        };
        pulldown_cmark::Parser::new(&page).filter_map(link).collect()
    };
    let runbooks = fs::read_to_string(format!("{TOP}/dashboards/alerts.rules.yml")).unwrap();
    let alerts = runbooks.matches("- alert:").count();
    let runbooks = runbooks.lines().filter_map(|line| line.trim().strip_prefix("runbook: "));
    assert_eq!(runbooks.clone().count(), alerts, "each alert has a runbook");
    for (from, link) in
        pages().into_iter().flat_map(links).chain(runbooks.map(|it| (format!("{TOP}/README.md").into(), it.into())))
    {
        let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
        let page = fs::read_to_string(if file.is_empty() { from.clone() } else { from.with_file_name(file) });
        let has_anchor = |page: String| anchor.is_empty() || anchors(&page).iter().any(|it| it == anchor);
        assert!(page.is_ok_and(has_anchor), "{link} in {}", from.display());
    }
}

#[test]
fn each_finding_quotes_a_worked_example() {
    let page = fs::read_to_string(format!("{TOP}/docs/findings.md")).unwrap();
    let examples: String = texts("retry-core/tests/golden", "snap").into_iter().map(|(_, text)| text).collect();
    for kind in Kind::ALL {
        let section = page.split("\n## ").find(|section| section.starts_with(kind.name())).unwrap_or_default();
        let quote = section.lines().filter_map(|line| line.strip_prefix("> ")).collect::<Vec<_>>().join(" ");
        assert!(examples.contains(&format!("    {quote}\n")) && !quote.is_empty(), "{kind}: {quote}");
    }
}
