//! Where the view's updates come from. Each source runs on a thread of its own, so a key never waits for it.

pub mod daemon;
pub mod local;
pub mod replay;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use retry_core::Span;
use retry_core::overview::Focus;
use retry_core::reporting::Detail;

use super::Event;
use crate::analysis::live::{LiveEngine, Snapshot, Subject};
use crate::output::json::LiveReport;
use crate::silence::Silence;

const REFRESH_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Order {
    Focus(Option<Focus>),
    Report,
    Silence(Vec<Silence>),
    /// These three are for a recording.
    TogglePause,
    /// By this factor.
    Speed(f64),
    /// By this many seconds.
    Seek(i64),
}

pub enum Update {
    Snapshot(Box<Snapshot>),
    Detail(Focus, Option<Box<Detail>>),
    Report(serde_json::Value),
    Position(Position),
    /// The daemon does not answer, for this reason, and is asked again after this long.
    Gone(String, Duration),
    Notice(String),
}

/// In a recording.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub at: Span,
    pub length: Span,
    pub speed: f64,
    pub is_paused: bool,
}

pub struct Link {
    events: SyncSender<Event>,
    orders: Receiver<Order>,
}

impl Link {
    pub(super) fn new(events: SyncSender<Event>, orders: Receiver<Order>) -> Self {
        Self { events, orders }
    }

    fn send(&self, update: Update) {
        // If the view has gone, `orders` says so.
        let _ = self.events.send(Event::Update(update));
    }

    /// The orders that come within `longest`. None once the view has gone.
    fn orders(&self, longest: Duration) -> Option<Vec<Order>> {
        match self.orders.recv_timeout(longest) {
            Err(RecvTimeoutError::Disconnected) => None,
            first => Some(first.into_iter().chain(self.orders.try_iter()).collect()),
        }
    }
}

/// However a source ends, the view must not outlive it.
impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.events.send(Event::End(0));
    }
}

/// An engine in this process, and what the view wants of it.
struct Feed {
    live: LiveEngine,
    subject: Subject,
    focus: Option<Focus>,
}

impl Feed {
    fn refresh(&self, link: &Link) {
        link.send(Update::Snapshot(Box::new(self.live.snapshot(&self.subject))));
        self.send_detail(link);
    }

    fn send_detail(&self, link: &Link) {
        if let Some(focus) = &self.focus {
            link.send(Update::Detail(focus.clone(), self.live.engine.detail(focus).map(Box::new)));
        }
    }

    fn obey(&mut self, order: Order, link: &Link) {
        match order {
            Order::Focus(focus) => {
                self.focus = focus;
                self.send_detail(link);
            }
            Order::Report => {
                link.send(Update::Report(serde_json::json!(LiveReport::new(&self.subject, self.live.engine.report()))))
            }
            Order::Silence(_) => link.send(Update::Notice("Only a daemon has alerts to silence.".into())),
            _ => {}
        }
    }
}
