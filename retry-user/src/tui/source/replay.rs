//! A recording, played at any speed. To go back, it is played again from the start.

use std::fs::File;
use std::io::BufReader;
use std::iter::Peekable;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::judge::Settings;
use retry_core::{Span, Time};

use super::{Feed, Link, Order, Position, Update};
use crate::analysis::live::{LiveEngine, Subject};
use crate::store::recording::Playback;

const STEP: Duration = Duration::from_millis(500);
const SPEEDS: (f64, f64) = (0.25, 256.0);

pub struct Player {
    /// Kept open, so that it can be played again even if it is moved or deleted.
    file: File,
    settings: Settings,
    began: Time,
    rest: Peekable<Playback<BufReader<File>>>,
    feed: Feed,
    position: Position,
}

impl Player {
    pub fn open(path: PathBuf, settings: Settings) -> Result<Self> {
        let (beginning, mut whole) = Playback::open(&path)?;
        let length = whole.by_ref().map(|event| event.at()).max().unwrap_or_default() - beginning.at;
        let subject = Subject {
            host: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            watching: beginning.program,
            probes: beginning.probes,
            problem: whole
                .ending
                .is_none()
                .then(|| "the recording is cut off or damaged; this is the part that is whole".into()),
        };
        Ok(Self {
            rest: Playback::open(&path)?.1.peekable(),
            feed: Feed { live: LiveEngine::new(settings.clone(), beginning.at), subject, focus: None },
            position: Position { at: Span::ZERO, length, speed: 1.0, is_paused: false },
            began: beginning.at,
            file: File::open(&path)?,
            settings,
        })
    }

    pub fn feed(mut self, link: &Link) -> Result<()> {
        let (mut stepped_at, mut has_changed) = (Instant::now(), true);
        loop {
            if has_changed {
                link.send(Update::Position(self.position));
                self.feed.refresh(link);
            }
            let Some(orders) = link.orders(STEP.saturating_sub(stepped_at.elapsed())) else { return Ok(()) };
            let (mut to, is_playing) =
                (self.position.at, !self.position.is_paused && self.position.at < self.position.length);
            has_changed = orders.iter().any(|order| !matches!(order, Order::Focus(_) | Order::Report));
            if stepped_at.elapsed() >= STEP {
                stepped_at = Instant::now();
                to += if is_playing { STEP.mul_f64(self.position.speed).into() } else { Span::ZERO };
                has_changed |= is_playing;
            }
            for order in orders {
                match order {
                    Order::TogglePause => self.position.is_paused ^= true,
                    Order::Speed(factor) => {
                        self.position.speed = (self.position.speed * factor).clamp(SPEEDS.0, SPEEDS.1)
                    }
                    Order::Seek(seconds @ 0..) => to += Span::seconds(seconds.unsigned_abs()),
                    Order::Seek(seconds) => to = to - Span::seconds(seconds.unsigned_abs()),
                    order => self.feed.obey(order, link),
                }
            }
            self.go_to(to.min(self.position.length))?;
        }
    }

    fn go_to(&mut self, to: Span) -> Result<()> {
        if to < self.position.at {
            self.rest = Playback::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()).as_ref())?.1.peekable();
            self.feed.live = LiveEngine::new(self.settings.clone(), self.began);
        }
        while let Some(event) = self.rest.next_if(|next| next.at() <= self.began + to) {
            self.feed.live.handle(&event);
        }
        if to == self.position.length && to != self.position.at {
            self.feed.live.review();
        }
        self.position.at = to;
        Ok(())
    }
}
