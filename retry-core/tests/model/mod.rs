//! What an episode is, said as plainly as possible. The engine is held to this.
//!
//! Left out, and tested by themselves: threads that show a rhythm of their own, bodies that were not seen, failovers,
//! failures that keep a healthy pace, and how the time for which a loop is remembered follows its waits.

use retry_core::{Attempt, Failure, Pid, Request, Span, Time};

/// A child of one shell.
#[derive(Debug)]
pub struct Life {
    pub pid: Pid,
    pub born: Time,
    /// It failed, as a program does that could not do its job.
    pub died: Option<Time>,
}

type Chain<'a> = Vec<&'a Attempt>;

/// `attempts` are in the order in which they ended.
pub fn episodes<'a>(attempts: &'a [Attempt], lives: &[Life]) -> Vec<Chain<'a>> {
    // The chain that was added to last comes last.
    let mut chains: Vec<Chain> = Vec::new();
    for attempt in attempts {
        let repeated = (0..chains.len())
            .filter(|&at| repeats(attempt, &chains[at], lives))
            .max_by_key(|&at| (closeness(attempt, &chains[at]), at));
        let mut chain = repeated.map(|at| chains.remove(at)).unwrap_or_default();
        if is_login_challenge(&chain) && attempt.failure != chain[0].failure {
            chain.clear();
        }
        if !chain.is_empty() || attempt.failure.is_some() {
            chain.push(attempt);
            chains.push(chain);
        }
    }
    chains.retain(is_episode);
    chains
}

/// A retry repeats a failed attempt: same actor, same target, and the same request where that can be seen.
fn repeats(attempt: &Attempt, chain: &Chain, lives: &[Life]) -> bool {
    let last = chain[chain.len() - 1];
    let same_request = match (asked(chain), &attempt.request) {
        (Some(asked), Some(request)) => asked == request,
        // A refusal may be of any request, but a connection that merely opened answers none.
        (Some(_), None) => attempt.failure.is_some(),
        (None, _) => true,
    };
    last.failure.is_some()
        && last.target == attempt.target
        && same_request
        && same_actor(last, attempt, lives)
        && attempt.start - last.end < Span::seconds(600)
}

fn same_actor(last: &Attempt, next: &Attempt, lives: &[Life]) -> bool {
    if last.pid == next.pid {
        // System calls belong to their thread. Exchanges belong to the process, unless they overlap.
        return if next.target.is_local() { last.tid == next.tid } else { last.end <= next.start };
    }
    // A shell loop: one short process has gone before the next is started.
    let life = |pid| lives.iter().find(|life| life.pid == pid).unwrap();
    let (earlier, later) = (life(last.pid), life(next.pid));
    earlier.died.is_some_and(|died| died <= later.born && died - earlier.born <= Span::seconds(180))
}

/// Of several loops that it might continue, an attempt takes its own process's, the surest match, then its own thread's.
fn closeness(attempt: &Attempt, chain: &Chain) -> (bool, bool, bool) {
    let last = chain[chain.len() - 1];
    (last.pid == attempt.pid, asked(chain) == attempt.request.as_ref(), last.tid == attempt.tid)
}

fn asked<'a>(chain: &Chain<'a>) -> Option<&'a Request> {
    chain.iter().find_map(|attempt| attempt.request.as_ref())
}

fn is_login_challenge(chain: &Chain) -> bool {
    matches!(chain[..], [Attempt { failure: Some(Failure::Http(401 | 407)), .. }])
}

/// One local repeat is everyday housekeeping, such as trying a lock before waiting for it.
fn is_episode(chain: &Chain) -> bool {
    let is_one_local_process = chain[0].target.is_local() && chain.iter().all(|attempt| attempt.pid == chain[0].pid);
    chain.len() >= if is_one_local_process { 3 } else { 2 }
}
