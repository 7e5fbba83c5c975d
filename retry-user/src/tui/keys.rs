//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::source::Order;
use super::state::{Mode, State, Tab};
use crate::silence::{self, Silence};
use crate::wall_time::WallTime;

const LONGEST_FILTER: usize = 80;
const LONGEST_REASON: usize = 200;

/// For the help screen.
pub const HELP: [(&str, &str); 11] = [
    ("↑ ↓  k j", "Select a row"),
    ("PgUp PgDn  g G", "By a page, or the first or last"),
    ("Tab ← →  h l  0-3", "Incidents, findings, episodes or targets"),
    ("Enter  Esc", "Open the row; go back, or clear the filter"),
    ("/", "Filter by service, process, target or error"),
    ("s  r", "Sort by the next column; reverse"),
    ("Space  p", "Pause"),
    ("m", "Silence the finding or the incident"),
    ("w", "Save the report as JSON in this folder"),
    ("+ -  [ ]  { }", "In a recording: speed; seek 5 s; seek 1 min"),
    ("q  Ctrl-C", "Quit"),
];

#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Order(Order),
}

pub fn press(state: &mut State, key: KeyEvent) -> Option<Effect> {
    use KeyCode::*;
    state.notice = None;
    let (page, order) = (state.page.max(1) as isize, |order| Some(Effect::Order(order)));
    let code = match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
        (true, Char('c')) => return Some(Effect::Quit),
        (true, Char('d' | 'f')) => PageDown,
        (true, Char('u' | 'b')) => PageUp,
        (true, Char('h')) => Backspace,
        (true, _) => return None,
        (false, code) => code,
    };
    match (state.mode, code) {
        (Mode::Filtering, Char(_) | Backspace | Enter | Esc) => edit_filter(state, code),
        (Mode::Silencing, _) => return edit_silence(state, code),
        (_, Char('q')) => return Some(Effect::Quit),
        (Mode::Help, _) | (Mode::Zoomed, Esc | Enter) => state.mode = Mode::List,
        (_, Char('?') | F(1)) => state.mode = Mode::Help,
        (_, Char('/')) => state.mode = Mode::Filtering,
        (_, Esc) => edit_filter(state, Esc),
        (_, Enter) if !state.list().order.is_empty() => {
            state.step(0);
            state.mode = Mode::Zoomed;
        }
        (_, Up | Char('k')) => state.step(-1),
        (_, Down | Char('j')) => state.step(1),
        (_, PageUp) => state.step(-page),
        (_, PageDown) => state.step(page),
        (_, Home | Char('g')) => state.step(isize::MIN),
        (_, End | Char('G')) => state.step(isize::MAX),
        (_, Tab | Right | Char('l')) => switch(state, state.tab as usize + 1),
        (_, BackTab | Left | Char('h')) => switch(state, state.tab as usize + 3),
        (_, Char(digit @ '0'..='3')) => switch(state, digit as usize - '0' as usize + 3),
        (_, Char('m')) => begin_silence(state),
        (_, Char(key @ ('s' | 'r'))) => {
            let list = state.list_mut();
            (list.sort, list.is_reversed) =
                if key == 's' { (list.sort + 1, false) } else { (list.sort, !list.is_reversed) };
            state.arrange();
        }
        (_, Char('w')) => return order(Order::Report),
        (_, Char(' ' | 'p')) if state.position.is_some() => return order(Order::TogglePause),
        (_, Char(' ' | 'p')) => state.is_frozen ^= true,
        (_, Char('+' | '=')) => return order(Order::Speed(2.0)),
        (_, Char('-')) => return order(Order::Speed(0.5)),
        (_, Char('[')) => return order(Order::Seek(-5)),
        (_, Char(']')) => return order(Order::Seek(5)),
        (_, Char('{')) => return order(Order::Seek(-60)),
        (_, Char('}')) => return order(Order::Seek(60)),
        _ => {}
    }
    None
}

fn switch(state: &mut State, place: usize) {
    (state.tab, state.mode) = (Tab::ALL[place % Tab::ALL.len()], Mode::List);
}

fn edit_filter(state: &mut State, code: KeyCode) {
    match code {
        KeyCode::Char(character) if state.filter.len() < LONGEST_FILTER => state.filter.push(character),
        KeyCode::Backspace => drop(state.filter.pop()),
        KeyCode::Enter => state.mode = Mode::List,
        KeyCode::Esc => (state.filter, state.mode) = (String::new(), Mode::List),
        _ => {}
    }
    state.arrange();
}

fn begin_silence(state: &mut State) {
    state.silencing = (state.silences_for_selection(), "1h ".to_owned());
    match state.silencing.0.is_empty() {
        true => state.notice = Some("Select a finding, or an incident that has a warning.".into()),
        false => state.mode = Mode::Silencing,
    }
}

/// What is typed is a length, and then the reason.
fn edit_silence(state: &mut State, code: KeyCode) -> Option<Effect> {
    let (wanted, typed) = &mut state.silencing;
    match code {
        KeyCode::Char(character) if typed.len() < LONGEST_REASON => typed.push(character),
        KeyCode::Backspace => drop(typed.pop()),
        KeyCode::Esc => state.mode = Mode::List,
        KeyCode::Enter => {
            let parts = typed
                .trim()
                .split_once(' ')
                .and_then(|(length, why)| Some((humantime::parse_duration(length).ok()?, why)));
            let Some((length, reason)) = parts else {
                state.notice = Some("Type how long and why, such as: 2h the fix is being deployed".into());
                return None;
            };
            let (until, user) = (WallTime::now().plus(length), silence::user());
            let whole = |it: Silence| Silence { until, user: user.clone(), reason: reason.trim().to_owned(), ..it };
            state.mode = Mode::List;
            return Some(Effect::Order(Order::Silence(wanted.drain(..).map(whole).collect())));
        }
        _ => {}
    }
    None
}
