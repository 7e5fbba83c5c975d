//! A demo's clients in the live view.

use std::time::{Duration, Instant};

use anyhow::Result;
use retry_core::Settings;

use super::Show;
use crate::monitor::Subject;
use crate::stage::clients::Role;
use crate::stage::{Stage, queue, server};
use crate::top::{self, source};

/// A view that is forgotten must not keep its clients busy for ever.
const CLIENTS_LAST: Duration = Duration::from_secs(600);

pub fn run(show: Show) -> Result<u8> {
    top::check_terminal()?;
    let (mut stage, roles) = match show {
        Show::Loops => (Stage::set(server::serve)?, &[Role::Billing, Role::Inventory, Role::Checkout][..]),
        Show::Storm => (Stage::set(queue::serve)?, &[Role::Eager][..]),
    };
    stage.watch.check_not_blind()?;
    let mut clients = roles.iter().map(|&role| stage.start(role)).collect::<Result<Vec<_>>>()?;
    let subject =
        Subject { host: "demo".into(), ..Subject::on_this_host("clients on loopback".into(), stage.watch.probes()) };
    let began = Instant::now();
    top::show(move |link| {
        let result = source::local::feed(link, subject, Settings::default(), |_| {
            if began.elapsed() > CLIENTS_LAST {
                stage.watch.kill_all();
            }
            stage.watch.poll()
        });
        stage.watch.kill_all();
        clients.iter_mut().try_for_each(|client| client.wait().map(drop))?;
        result
    })
}
