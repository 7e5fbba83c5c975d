//! A daemon, over its socket.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use retry_core::overview::Focus;

use super::{Link, Order, REFRESH_EVERY, Update};
use crate::control::{Listing, Question, ask};
use crate::printable::reason;
use crate::random::chance;
use crate::silence::{Silence, SilenceOrder};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub fn feed(link: &Link, socket: &Path, notice: Option<&str>) {
    notice.inspect(|&notice| link.send(Update::Notice(notice.into())));
    let (mut focus, mut due, mut backoff) = (None, Instant::now(), FIRST_WAIT);
    while let Some(orders) = link.orders(due.saturating_duration_since(Instant::now())) {
        let mut has_moved = false;
        for order in orders {
            match order {
                Order::Focus(new) => (focus, has_moved) = (new, true),
                Order::Report => link.send(ask(socket, &Question::Report).map_or_else(
                    |error| Update::Notice(format!("Nothing was saved: {}", reason(&error))),
                    Update::Report,
                )),
                Order::Silence(silences) => {
                    let add = |it| ask::<Listing<Silence>>(socket, &Question::Silence(SilenceOrder::Add(it))).map(drop);
                    link.send(Update::Notice(match silences.into_iter().try_for_each(add) {
                        Ok(()) => "Silenced. `retryscope silence` lists and ends silences.".into(),
                        Err(error) => format!("It is not silenced: {}", reason(&error)),
                    }));
                }
                _ => {}
            }
        }
        let is_due = Instant::now() >= due;
        if !is_due && (!has_moved || backoff > FIRST_WAIT) {
            continue;
        }
        match refresh(link, socket, is_due, focus.as_ref()) {
            Ok(()) if is_due => (due, backoff) = (Instant::now() + REFRESH_EVERY, FIRST_WAIT),
            Ok(()) => {}
            Err(error) => {
                let wait = backoff.mul_f64(0.75 + chance() / 2.0);
                (due, backoff) = (Instant::now() + wait, (backoff * 2).min(LONGEST_WAIT));
                link.send(Update::Gone(reason(&error), wait));
            }
        }
    }
}

fn refresh(link: &Link, socket: &Path, everything: bool, focus: Option<&Focus>) -> io::Result<()> {
    if everything {
        link.send(Update::Snapshot(ask(socket, &Question::Snapshot)?));
    }
    if let Some(focus) = focus {
        link.send(Update::Detail(focus.clone(), ask(socket, &Question::Detail(focus.clone()))?));
    }
    Ok(())
}
