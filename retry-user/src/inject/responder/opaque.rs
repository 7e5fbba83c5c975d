//! Any other protocol, TLS too. An attempt begins with the connection, and then whenever the client speaks after its peer has.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use retry_core::inject::Fault;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::{PART, Visit, reset};

/// A client that has said nothing by then is waiting to be greeted.
const SPEAKS_WITHIN: Duration = Duration::from_millis(20);
/// What a client sends into silence after this long is another attempt.
const PAUSE: Duration = Duration::from_millis(100);
const MOST_WITHHELD: usize = 1 << 20;

pub async fn serve(client: &mut TcpStream, visit: &mut Visit) -> io::Result<()> {
    let (mut withheld, mut has_turn) = (Vec::new(), false);
    if visit.is_doomed() {
        if timeout(SPEAKS_WITHIN, client.read_buf(&mut withheld)).await.is_ok_and(|read| !matches!(read, Ok(1..))) {
            return Ok(());
        }
        has_turn = true;
        if !outlast_faults(client, &mut withheld, visit).await? {
            return Ok(());
        }
    }
    let mut peer = visit.reach_peer().await?;
    peer.write_all(&withheld).await?;
    let ((mut requests, mut replies), (mut answers, mut onward)) = (client.split(), peer.split());
    let may_begin = AtomicBool::new(!has_turn);
    let pass_back = async {
        let mut part = vec![0; PART];
        while let len @ 1.. = answers.read(&mut part).await? {
            may_begin.store(true, Ordering::Relaxed);
            replies.write_all(&part[..len]).await?;
        }
        Ok(())
    };
    let pass_on = async {
        loop {
            let mut part = Vec::with_capacity(PART);
            if requests.read_buf(&mut part).await? == 0 {
                onward.shutdown().await?;
                return std::future::pending().await;
            }
            if may_begin.swap(false, Ordering::Relaxed) && !outlast_faults(&mut requests, &mut part, visit).await? {
                return Ok(());
            }
            onward.write_all(&part).await?;
        }
    };
    tokio::select! {
        ended = pass_back => ended,
        ended = pass_on => ended,
    }
}

/// Takes turns until one is to be served, and says whether the client is still there. A client that asks again on a silent
/// connection gets all its answers in the end, as from a peer that had stalled.
async fn outlast_faults(
    client: &mut (impl AsyncRead + Unpin),
    withheld: &mut Vec<u8>,
    visit: &mut Visit,
) -> io::Result<bool> {
    while let Some(fault) = visit.take_turn() {
        if fault != Fault::Silence {
            reset()?;
        }
        let closes = async {
            loop {
                let since = Instant::now();
                if withheld.len() >= MOST_WITHHELD {
                    std::future::pending::<()>().await;
                }
                match client.read_buf(withheld).await {
                    Ok(1..) if since.elapsed() < PAUSE => {}
                    read => return !matches!(read, Ok(1..)) || says_goodbye(client, withheld).await,
                }
            }
        };
        if visit.hold(closes).await {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A client's last words, such as a TLS alert, are no attempt.
async fn says_goodbye(client: &mut (impl AsyncRead + Unpin), withheld: &mut Vec<u8>) -> bool {
    let closes =
        async { while withheld.len() < MOST_WITHHELD && matches!(client.read_buf(withheld).await, Ok(1..)) {} };
    timeout(SPEAKS_WITHIN, closes).await.is_ok()
}
