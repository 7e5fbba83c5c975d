//! A run as a row of windows. A window is the body of one test, or the whole run of a command that has no tests. Tests take
//! turns, so whatever happens in a window is its own.

use std::sync::Arc;

use foldhash::HashMap;
use retry_core::inject::End;
use retry_core::{Span, Time};
use retry_probes::host;
use tokio::sync::watch;

use super::ledger::{Aim, Ledger};
use super::router::Router;

const MOST_WINDOWS: usize = 100_000;
/// How long a test has to end once its faults have been stopped.
const GRACE: Span = Span::seconds(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Test {
    /// Its runner's own name for it, made safe to show.
    pub name: Arc<str>,
    /// Its file or package, where the name does not say.
    pub scope: Arc<str>,
}

/// How much the responder may do to connections beyond passing them on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RelayMode {
    /// It reads inside TLS, and closes idle HTTP/1 connections as a test begins, so that it has a connect to refuse.
    Full,
    #[default]
    Plain,
}

#[derive(Clone, Debug, Default)]
pub struct Orders {
    pub aim: Option<Aim>,
    /// How long the first request of each kind is delayed, to see whether others come meanwhile.
    pub delay: Span,
}

/// What one run is to do.
#[derive(Default)]
pub struct Script {
    /// It holds between windows too, since a test may use the connections of its fixtures.
    pub relay_mode: RelayMode,
    /// None stands for the whole command.
    pub orders: HashMap<Option<Test>, Orders>,
    /// Tests that have no orders run too: all of them, or those of these names.
    pub others: Option<Vec<String>>,
}

impl Script {
    /// No fault, and every test.
    pub fn whole() -> Self {
        Self { orders: [(None, Orders::default())].into_iter().collect(), others: Some(Vec::new()), ..Self::default() }
    }
}

pub struct Window {
    pub test: Option<Test>,
    pub began: Time,
    pub ended: Time,
    /// None if it was ended from outside.
    pub has_passed: Option<bool>,
    /// Why it was given up on.
    pub end: Option<End>,
    pub relay_mode: RelayMode,
    pub delay: Span,
    pub ledger: Ledger,
}

pub struct Windows {
    script: Script,
    router: Option<Router>,
    open: Option<Window>,
    closed: Vec<Window>,
    given_up_at: Option<Time>,
    /// Sets the open window apart from earlier ones.
    pub serial: u64,
    /// Changes when requests that are held in silence are to be let go.
    pub releases: watch::Sender<()>,
    /// Changes when idle HTTP/1 connections are to be closed.
    pub close_idle: watch::Sender<()>,
}

impl Windows {
    /// Without a router nothing is diverted.
    pub fn new(script: Script, router: Option<Router>) -> Self {
        let (releases, close_idle) = Default::default();
        let mut windows =
            Self { script, router, open: None, closed: Vec::new(), given_up_at: None, serial: 0, releases, close_idle };
        if windows.script.orders.contains_key(&None) {
            windows.begin(None);
        }
        windows.with_open(|_| {});
        windows
    }

    pub fn relay_mode(&self) -> RelayMode {
        self.script.relay_mode
    }

    pub fn wants(&self, test: &Test) -> bool {
        let is_named = |names: &Vec<String>| names.is_empty() || names.iter().any(|name| **name == *test.name);
        self.script.others.as_ref().is_some_and(is_named) || self.script.orders.contains_key(&Some(test.clone()))
    }

    /// Says whether idle connections have been told to close.
    pub fn begin(&mut self, test: Option<Test>) -> bool {
        let Orders { aim, delay } = self.script.orders.get_mut(&test).map(std::mem::take).unwrap_or_default();
        let (relay_mode, began, ledger) = (self.relay_mode(), host::now(), Ledger::new(aim));
        self.router.iter_mut().for_each(Router::reset);
        // The command has turned out to have tests, if this takes its window's place.
        self.open = Some(Window { test, began, ended: began, has_passed: None, end: None, relay_mode, delay, ledger });
        (self.serial, self.given_up_at) = (self.serial + 1, None);
        self.with_open(|_| {});
        relay_mode == RelayMode::Full && self.close_idle.send(()).is_ok()
    }

    pub fn end(&mut self, has_passed: Option<bool>) {
        self.with_open(|_| {});
        if let Some(window) = self.open.take().filter(|it| it.test.as_ref().is_none_or(|test| self.wants(test)))
            && self.closed.len() < MOST_WINDOWS
        {
            self.closed.push(Window { ended: host::now(), has_passed, ..window });
        }
        self.with_open(|_| {});
        self.releases.send_replace(());
    }

    /// Acts on the open window, and keeps the kernel's part of the faults in step with it.
    pub fn with_open<T>(&mut self, act: impl FnOnce(&mut Window) -> T) -> Option<T> {
        if let Some((router, window)) = self.router.as_mut().zip(self.open.as_mut()) {
            router.read(&mut window.ledger);
        }
        let result = self.open.as_mut().map(act);
        if let Some(router) = &mut self.router {
            router.follow(self.open.as_ref().map(|window| &window.ledger));
        }
        result
    }

    /// Whether the run should go on. A test that has shown all that it will is let off its faults, so that it can end.
    pub fn goes_on(&mut self, now: Time) -> bool {
        let look = |window: &mut Window| {
            let ledger = &mut window.ledger;
            let end = ledger.aim.as_ref()?.patience.end(&ledger.progress, ledger.is_spent(), window.began, now);
            window.end = window.end.or(end);
            ledger.has_ceased |= window.end.is_some();
            window.end.map(|_| window.test.is_some())
        };
        match self.with_open(look).flatten() {
            None => true,
            Some(false) => false,
            Some(true) => {
                self.releases.send_replace(());
                now - *self.given_up_at.get_or_insert(now) < GRACE
            }
        }
    }

    /// For the line that counts along: `, 3 tests, 41 failed`
    pub fn describe(&self) -> String {
        let tests = self.closed.iter().filter(|window| window.test.is_some()).count() as u64;
        let tests = Some(format!(", {}", retry_core::wording::counted(tests, "test"))).filter(|_| tests > 0);
        let ledger = self.open.as_ref().map(|window| &window.ledger).filter(|ledger| ledger.aim.is_some());
        tests.unwrap_or_default() + &ledger.map(|it| format!(", {} failed", it.progress.failed)).unwrap_or_default()
    }

    /// `exit_code` is None if the command was ended. Nothing is diverted after this.
    pub fn finish(&mut self, exit_code: Option<u8>) -> Vec<Window> {
        let is_test = self.open.as_ref().is_some_and(|window| window.test.is_some());
        self.end(exit_code.map(|code| code == 0 && !is_test));
        self.router = None;
        std::mem::take(&mut self.closed)
    }
}
