//! The live view. A source sends updates, keys change the state, and `draw` shows the state and changes nothing.

mod draw;
mod keys;
mod lists;
pub mod source;
mod state;
#[cfg(test)]
mod tests;

use std::io::{IsTerminal, stdin, stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{SyncSender, channel, sync_channel};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use ratatui::crossterm::event::{self, KeyEvent, KeyEventKind};

use self::source::{Link, Order, Update};
use self::state::State;
use crate::invoker::Invoker;
use crate::output::file::OutputFile;
use crate::output::json;
use crate::wall_time::WallTime;

const MOST_WAITING_EVENTS: usize = 16;
const ENDING_SIGNALS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

enum Event {
    Key(KeyEvent),
    Resize,
    Update(Update),
    /// With this exit status.
    End(u8),
}

pub fn check_terminal() -> Result<()> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "the live view needs a terminal; in a script, use `retryscope findings`"
    );
    Ok(())
}

/// Restores the terminal as it is dropped. A panic does that through ratatui's hook.
/// The terminal's own drop would panic if it had been closed, as when SSH is cut off.
struct Screen(ManuallyDrop<ratatui::DefaultTerminal>);

impl Drop for Screen {
    fn drop(&mut self) {
        // It fails only if the terminal has gone.
        let _ = (ratatui::try_restore(), self.0.show_cursor());
    }
}

/// Shows what `source` sends, until the user quits. `source` runs on a thread, and must return once its link is closed.
pub fn show(source: impl FnOnce(&Link) -> Result<()> + Send + 'static) -> Result<u8> {
    // Held in every thread, so that none ends or stops the view with the terminal still taken over.
    ENDING_SIGNALS.into_iter().chain([Signal::SIGTSTP]).collect::<SigSet>().thread_block()?;
    let ((events, received), (orders, ordered)) = (sync_channel(MOST_WAITING_EVENTS), channel());
    let screen = Screen(ManuallyDrop::new(
        ratatui::try_init().context("cannot take over the terminal; use `retryscope findings`")?,
    ));
    listen(&events);
    let link = Link::new(events, ordered);
    let source = std::thread::spawn(move || source(&link));

    let shown = (move || {
        let (mut screen, mut state, mut focus) = (screen, State::default(), None);
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        loop {
            let size = screen.0.size()?;
            state.fit(draw::list_height(size.height, &state));
            screen.0.draw(|frame| draw::screen(frame, &state, has_colour))?;
            let first = received.recv()?;
            for event in [first].into_iter().chain(received.try_iter().take(MOST_WAITING_EVENTS)) {
                match event {
                    Event::Key(key) => match keys::press(&mut state, key) {
                        Some(keys::Effect::Quit) => return anyhow::Ok(0),
                        Some(keys::Effect::Order(order)) => drop(orders.send(order)),
                        None => {}
                    },
                    Event::Update(Update::Report(report)) => state.notice = Some(save(&report)),
                    Event::Update(update) => state.update(update),
                    Event::Resize => {}
                    Event::End(status) => return Ok(status),
                }
            }
            if state.focus() != focus {
                focus = state.focus();
                let _ = orders.send(Order::Focus(focus.clone()));
            }
        }
    })();
    // A source that owns probes or clients clears them up. One that is waiting for a hung daemon has nothing to clear.
    let began = std::time::Instant::now();
    while !source.is_finished() && began.elapsed().as_secs() < 2 {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    if source.is_finished() {
        source.join().ok().context("the view's source failed; please report the lines above as a bug")??;
    }
    shown
}

fn listen(events: &SyncSender<Event>) {
    let (from_keys, from_signals) = (events.clone(), events.clone());
    std::thread::spawn(move || {
        loop {
            let event = match event::read() {
                Ok(event::Event::Key(key)) if key.kind != KeyEventKind::Release => Event::Key(key),
                Ok(_) => Event::Resize,
                Err(_) => Event::End(128 + Signal::SIGHUP as u8),
            };
            if from_keys.send(event).is_err() {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        SigSet::from_iter(ENDING_SIGNALS).wait().map(|signal| from_signals.send(Event::End(128 + signal as u8)).is_ok())
    });
}

/// Says what came of it.
fn save(report: &serde_json::Value) -> String {
    let stamp = WallTime::now().text().replace([':', '-'], "");
    let names = (1..).map(|count| {
        if count == 1 { format!("retryscope-{stamp}.json") } else { format!("retryscope-{stamp}-{count}.json") }
    });
    let name = names.take(100).find(|name| std::fs::symlink_metadata(name).is_err()).unwrap_or_default();
    let written = OutputFile::open(name.as_ref(), Invoker::find().as_ref())
        .and_then(|mut file| json::write_value(report, &mut file));
    written.map_or_else(|error| error.to_string(), |()| format!("Saved {name}"))
}
