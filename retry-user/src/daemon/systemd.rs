//! Tells systemd that the daemon is ready, and then that it is alive. Without systemd this does nothing.

use std::sync::Arc;

use sd_notify::NotifyState;

use super::shared::Shared;

pub async fn notify(shared: Arc<Shared>) {
    let tell = |states: &[NotifyState]| {
        let _ = sd_notify::notify(states).inspect_err(|error| ::log::debug!("cannot notify systemd: {error}"));
    };
    tell(&[NotifyState::Ready, NotifyState::Status(&format!("watching {}", shared.watching))]);
    let Some(patience) = sd_notify::watchdog_enabled() else { return };
    loop {
        tokio::time::sleep(patience / 4).await;
        // A restart would not mend a probe that is down, so only an engine thread that is stuck counts.
        if shared.is_reading() {
            tell(&[NotifyState::Watchdog]);
        }
    }
}
