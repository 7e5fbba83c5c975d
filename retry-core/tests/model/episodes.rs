//! What an episode is.

use retry_core::{Attempt, Exit, Failure, Request, Span};

use super::History;

pub type Chain<'a> = Vec<&'a Attempt>;

pub fn episodes(history: &History) -> Vec<Chain<'_>> {
    // The chain that was added to last comes last.
    let mut chains: Vec<Chain> = Vec::new();
    for attempt in &history.attempts {
        let has_rival = chains.iter().any(|chain| asks_again(attempt, chain) && ran_beside(chain, attempt, history));
        let repeated = (0..chains.len())
            .filter(|&at| asks_again(attempt, &chains[at]) && same_actor(&chains[at], attempt, history))
            .filter(|&at| !is_of_earlier_outage(&chains[at], attempt, history))
            .filter(|&at| !has_rival || history.author(last(&chains[at])) == history.author(attempt))
            .max_by_key(|&at| (closeness(attempt, &chains[at], history), at));
        let mut chain = repeated.map(|at| chains.remove(at)).unwrap_or_default();
        if is_login_challenge(&chain) && attempt.failure != chain[0].failure {
            chain.clear();
        }
        if !chain.is_empty() || attempt.failure.is_some() {
            chain.push(attempt);
            chains.push(chain);
        }
    }
    chains.retain(|chain| is_episode(chain, history));
    chains
}

/// A retry repeats a failed attempt: same target, and the same request where that can be seen.
fn asks_again(attempt: &Attempt, chain: &Chain) -> bool {
    let last = last(chain);
    let same_request = match (asked(chain), &attempt.request) {
        (Some(asked), Some(request)) => asked == request,
        // A refusal may be of any request, but a connection that merely opened answers none.
        (Some(_), None) => attempt.failure.is_some(),
        (None, _) => true,
    };
    last.failure.is_some()
        && last.target == attempt.target
        && same_request
        && attempt.start - last.end <= remembered_for(chain)
}

fn same_actor(chain: &Chain, next: &Attempt, history: &History) -> bool {
    let (last, later) = (last(chain), history.author(next));
    let earlier = history.author(last);
    if earlier == later {
        // System calls belong to their thread. Exchanges belong to the process, unless they overlap.
        return if next.target.is_local() { last.tid == next.tid } else { last.end <= next.start };
    }
    // A shell loop: one short process has gone before the next is started.
    let Some((died, exit)) = earlier.died else { return false };
    let has_retried = chain.iter().filter(|attempt| history.author(attempt) == earlier).count() > 1;
    let did_without = exit == Exit::Code(0) && (has_retried || next.target.is_local());
    died <= later.born && died - earlier.born <= Span::seconds(180) && !did_without
}

/// A refusal is no retry of a request that was not sent again while the target was serving its process.
fn is_of_earlier_outage(chain: &Chain, next: &Attempt, history: &History) -> bool {
    let (last, author) = (last(chain), history.author(next));
    let was_served = |other: &Attempt| {
        (other.failure, &other.target) == (None, &next.target)
            && history.author(other) == author
            && other.end - last.end > Span::seconds(5)
    };
    let mut before = history.attempts.iter().take_while(|&other| !std::ptr::eq(other, next));
    last.request.is_some() && next.request.is_none() && history.author(last) == author && before.any(was_served)
}

/// A shell that starts a run beside another is not waiting to see how they end.
fn ran_beside(chain: &Chain, next: &Attempt, history: &History) -> bool {
    let (earlier, later) = (history.author(last(chain)), history.author(next));
    let has_retried = chain.iter().filter(|attempt| history.author(attempt) == earlier).count() > 1;
    earlier != later
        && earlier.died.is_some_and(|(died, exit)| {
            let may_go_on = died - earlier.born <= Span::seconds(180) && !(exit == Exit::Code(0) && has_retried);
            later.born < died && died < next.end && may_go_on
        })
}

/// A loop has ended once it is silent for four times its longest wait. One that has not yet waited gets longer.
fn remembered_for(chain: &Chain) -> Span {
    let longest = gaps(chain).into_iter().chain(last(chain).retry_after).max().unwrap_or_default();
    let shortest = if chain.len() < 3 && waits(chain).is_empty() { 90 } else { 15 };
    (longest * 4).clamp(Span::seconds(shortest), Span::seconds(600))
}

/// Of several loops that it might continue, an attempt takes its own process's, the surest match, then its own thread's.
fn closeness(attempt: &Attempt, chain: &Chain, history: &History) -> (bool, bool, bool) {
    let is_own = history.author(last(chain)) == history.author(attempt);
    (is_own, asked(chain) == attempt.request.as_ref(), is_own && last(chain).tid == attempt.tid)
}

fn is_login_challenge(chain: &Chain) -> bool {
    matches!(chain[..], [Attempt { failure: Some(Failure::Http(401 | 407)), .. }])
}

/// One local repeat with no sleep is everyday housekeeping, such as trying a lock before waiting for it.
fn is_episode(chain: &Chain, history: &History) -> bool {
    match chain[..] {
        [first, second] if first.target.is_local() => {
            history.author(first) != history.author(second) || has_slept(first, second)
        }
        _ => chain.len() >= 2,
    }
}

pub fn last<'a>(chain: &Chain<'a>) -> &'a Attempt {
    chain[chain.len() - 1]
}

pub fn gaps(chain: &Chain) -> Vec<Span> {
    chain.windows(2).map(|pair| pair[1].start - pair[0].end).collect()
}

/// A gap is a wait if the thread slept in it, or if it is long.
pub fn waits(chain: &Chain) -> Vec<Span> {
    let is_wait = |pair: &&[&Attempt]| has_slept(pair[0], pair[1]) || pair[1].start - pair[0].end >= Span::millis(20);
    chain.windows(2).filter(is_wait).map(|pair| pair[1].start - pair[0].end).collect()
}

fn has_slept(before: &Attempt, after: &Attempt) -> bool {
    before.tid == after.tid && after.pauses.slept > before.pauses.slept && after.start > before.end
}

fn asked<'a>(chain: &Chain<'a>) -> Option<&'a Request> {
    chain.iter().find_map(|attempt| attempt.request.as_ref())
}
