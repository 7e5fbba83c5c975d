//! Serves a listener's connections, each for a bounded time and only so many at once.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::task::JoinHandle;

const MOST_AT_ONCE: usize = 32;
const LONGEST: Duration = Duration::from_secs(20);

/// The oldest makes room for a new one, so that clients which never finish cannot shut the others out.
#[derive(Default)]
pub struct Connections(VecDeque<JoinHandle<()>>);

impl Connections {
    pub async fn serve(&mut self, accepted: io::Result<impl Future<Output: Send> + Send + 'static>) {
        let Ok(conversation) = accepted else {
            // Out of descriptors, most likely. To ask again at once would be a tight loop.
            return tokio::time::sleep(Duration::from_millis(200)).await;
        };
        self.0.retain(|task| !task.is_finished());
        if self.0.len() == MOST_AT_ONCE {
            self.0.pop_front().inspect(JoinHandle::abort);
        }
        self.0.push_back(tokio::spawn(async { drop(tokio::time::timeout(LONGEST, conversation).await) }));
        // One that is ready to be answered gets its turn before the next can push it out.
        tokio::task::yield_now().await;
    }
}
