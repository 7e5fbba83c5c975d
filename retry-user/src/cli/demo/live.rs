//! A demo's clients in the live view.

use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::judge::Settings;

use super::Show;
use crate::analysis::live::Subject;
use crate::demo::clients::Role;
use crate::demo::{Testbed, queue, server};
use crate::tui::{self, source};

/// A view that is forgotten must not keep its clients busy for ever.
const CLIENTS_LAST: Duration = Duration::from_secs(600);

pub fn run(show: Show) -> Result<u8> {
    tui::check_terminal()?;
    let (mut testbed, roles) = match show {
        Show::Loops => (Testbed::new(server::serve)?, &[Role::Billing, Role::Inventory, Role::Checkout][..]),
        Show::Storm => (Testbed::new(queue::serve)?, &[Role::Eager][..]),
    };
    testbed.session.check_not_blind()?;
    let mut clients = roles.iter().map(|&role| testbed.start(role)).collect::<Result<Vec<_>>>()?;
    let subject = Subject {
        host: "demo".into(),
        ..Subject::on_this_host("clients on loopback".into(), testbed.session.statuses())
    };
    let began = Instant::now();
    tui::show(move |link| {
        let result = source::local::feed(link, subject, Settings::default(), |_| {
            if began.elapsed() > CLIENTS_LAST {
                testbed.session.kill_all();
            }
            testbed.session.poll()
        });
        testbed.session.kill_all();
        clients.iter_mut().try_for_each(|client| client.wait().map(drop))?;
        result
    })
}
