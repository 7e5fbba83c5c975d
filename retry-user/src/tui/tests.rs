//! Each screen as text, and what keys do.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;
use retry_core::Span;
use retry_core::judge::Settings;

use super::source::Update;
use super::state::State;
use super::{draw, keys};
use crate::analysis::live::{LiveEngine, Subject};
use crate::store::recording::Playback;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Each screen, and the keys that lead to it.
const SCREENS: [(&str, &str); 9] = [
    ("incidents", ""),
    ("findings", "1"),
    ("finding-of-a-loop", "1/tight\n\n"),
    ("episodes", "2"),
    ("episode", "2/orders\n\n"),
    ("targets", "3"),
    ("target", "3\n"),
    ("no-match", "/zebra"),
    ("help", "?"),
];

struct View {
    live: LiveEngine,
    state: State,
}

impl View {
    /// This far into a recording of a collapse, a tight loop and a backoff.
    fn at(seconds: u64) -> Self {
        let (beginning, playback) = Playback::open(format!("{FIXTURES}/incident.recording").as_ref()).unwrap();
        let mut live = LiveEngine::new(Settings::default(), beginning.at);
        playback.take_while(|it| it.at() - beginning.at < Span::seconds(seconds)).for_each(|it| live.handle(&it));
        let subject =
            Subject { host: "staging-7".into(), watching: "this host".into(), probes: beginning.probes, problem: None };
        let mut state = State::default();
        state.update(Update::Snapshot(Box::new(live.snapshot(&subject))));
        Self { live, state }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            keys::press(&mut self.state, if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) }.into());
        }
        if let Some(focus) = self.state.focus() {
            self.state.update(Update::Detail(focus.clone(), self.live.engine.detail(&focus).map(Box::new)));
        }
        self
    }

    fn buffer(&mut self, width: u16, height: u16, has_colour: bool) -> Buffer {
        self.state.fit(draw::list_height(height, &self.state));
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw::screen(frame, &self.state, has_colour)).unwrap().buffer.clone()
    }

    fn text(&mut self, width: u16, height: u16) -> String {
        let buffer = self.buffer(width, height, true);
        let line = |cells: &[ratatui::buffer::Cell]| {
            cells.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
        };
        buffer.content.chunks(width.into()).map(line).collect()
    }

    fn assert_golden(&mut self, name: &str) {
        let text = self.text(80, 24) + "\n" + &self.text(200, 60);
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, text);
        });
    }
}

#[test]
fn each_screen_at_two_sizes() {
    SCREENS.iter().for_each(|(name, keys)| View::at(20).press(keys).assert_golden(name));
    View::at(3).assert_golden("quiet");
    let mut view = View::at(20);
    view.state.update(Update::Gone("connection refused".into(), std::time::Duration::from_secs(2)));
    view.press("").assert_golden("gone");
}

#[test]
fn the_header_names_the_failing_target_that_is_a_root() {
    let mut view = View::at(3);
    let row = view.state.snapshot.overview.targets[0].clone();
    let down = |target: &str, fault: &str, down_ms| {
        let mut row = row.clone();
        (row.target, row.load.fault, row.down_ms) = (target.into(), Some(fault.into()), Some(down_ms));
        row
    };
    view.state.snapshot.overview.targets = vec![down("db", "ECONNREFUSED", 8000.0), down("web", "HTTP 500", 9000.0)];
    let mut incident = retry_core::incidents::Incident::default();
    (incident.open, incident.root.target) = (true, "db".into());
    view.state.snapshot.incidents = vec![incident];
    assert!(view.press("").text(120, 24).contains("no retry bugs  db failing for 8 s, and 1 more"));
}

#[test]
fn no_size_is_too_small() {
    for (_, keys) in SCREENS {
        let mut view = View::at(20);
        view.press(keys);
        for width in (0..16).chain([29, 50, 1000]) {
            for height in (0..16).chain([33]) {
                assert_eq!(view.buffer(width, height, true).content.len(), usize::from(width * height));
            }
        }
    }
}

#[test]
fn without_colour_nothing_is_coloured() {
    let mut view = View::at(20);
    let is_plain =
        |buffer: Buffer| buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset));
    assert_eq!([true, false].map(|has_colour| is_plain(view.press("").buffer(120, 40, has_colour))), [false, true]);
}

#[test]
fn the_selection_stays_on_its_row_while_rows_move() {
    let mut view = View::at(12);
    let (chosen, place) = (view.press("2jjj").state.focus(), view.state.list().selected);
    view.state.update(Update::Snapshot(Box::new(View::at(13).state.snapshot)));
    assert!(view.state.focus() == chosen && view.state.list().selected != place);
    assert!(view.press("ssr").state.focus() == chosen && view.text(80, 24).contains('▸'));
}

#[test]
fn a_paused_view_stays_as_it_was() {
    let mut view = View::at(12);
    let before = view.press(" ").text(80, 24);
    view.state.update(Update::Snapshot(Box::new(View::at(20).state.snapshot)));
    assert!(view.text(80, 24) == before && before.contains("PAUSED"));
}

#[test]
fn control_characters_and_wide_names_disturb_nothing() {
    let mut view = View::at(20);
    let plain = view.press("2").buffer(200, 60, true);
    for row in &mut view.state.snapshot.overview.episodes {
        (row.process.service, row.process.name) = ("\x1b[2J\n\u{202e}".into(), "字".repeat(99));
    }
    let odd = view.buffer(200, 60, true);
    assert!(odd.content.iter().all(|cell| !cell.symbol().contains(|it: char| it.is_control() || it == '\u{202e}')));
    assert!((120..200).all(|x| odd[(x, 5)] == plain[(x, 5)]), "the later columns are where they were");
}

#[test]
fn lost_events_are_shown_only_when_there_are_any() {
    let mut view = View::at(3);
    assert!(!view.text(80, 24).contains("LOST"));
    view.state.snapshot.lost_events = 1234;
    assert!(view.text(80, 24).contains("1,234 events LOST"));
}

#[test]
fn a_probe_that_samples_says_so() {
    let mut view = View::at(3);
    assert!(!view.text(80, 24).contains("sampled"));
    view.state.snapshot.samples_syscalls = true;
    assert!(view.text(80, 24).contains("✓ syscalls (sampled)"));
}

#[test]
fn an_opened_row_that_goes_is_not_swapped_for_another() {
    let mut view = View::at(20);
    view.press("2\n").state.update(Update::Snapshot(Box::new(View::at(10).state.snapshot)));
    assert!(view.text(80, 24).contains("no longer there") && view.text(80, 24).contains("state▾"));
}

#[test]
fn a_cramped_stack_folds_all_but_the_programs_own_frames() {
    let frame =
        |(name, own): (&str, bool)| retry_core::Frame { function: Some(name.into()), own, ..Default::default() };
    let stack = [("a", false), ("b", false), ("c", false), ("pay\x1b", true), ("main", true)].map(frame);
    let lines =
        |height| super::draw::stack::lines(&stack, height).iter().skip(1).map(ToString::to_string).collect::<String>();
    assert_eq!([lines(6), lines(5)], [r"  a  b  c  pay\u{1b}  main", r"  … 2 more  c  pay\u{1b}  main"]);
}
