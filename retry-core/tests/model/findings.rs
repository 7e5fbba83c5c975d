//! The findings on an episode.

use retry_core::findings::Severity::{Critical, Info, Warning};
use retry_core::findings::{Kind, Rules, Severity};
use retry_core::{Attempt, Exit, Failure, Span};

use super::episodes::{Chain, episodes, gaps, last, waits};
use super::{History, Life};

/// `no_backoff` and `leak` forgive some noise, so they are modelled only where there is none: see `steady`.
pub fn findings(chain: &Chain, history: &History, rules: &Rules) -> Vec<(Kind, Severity)> {
    let attempts = chain.len() as u64;
    let tight = tight_loop(chain, rules);
    let is_permanent = |attempt: &&&Attempt| match attempt.failure {
        Some(Failure::Http(status)) => rules.permanent_error.http_statuses.contains(&status),
        failure => failure == Some(EACCES),
    };
    let is_invited = |attempt: &&&Attempt| attempt.retry_after.is_some() && is_permanent(attempt);
    let is_content = |pair: &&[&Attempt]| {
        let earlier = history.author(pair[0]);
        earlier != history.author(pair[1]) && earlier.died.is_some_and(|(_, exit)| exit == Exit::Code(0))
    };
    let is_excused =
        last(chain).failure.is_none() || chain.windows(2).filter(is_content).count() > (chain.len() - 1) / 2;
    let permanent = chain.iter().filter(|it| is_permanent(it) && !is_invited(it) && !is_excused).count() as u64;
    let is_early =
        |(failed, gap): (&&Attempt, Span)| failed.retry_after > Some(gap + rules.ignores_retry_after.tolerance);
    let crashed = history.lives.iter().any(|life| blamed(life, history, rules).is_some_and(|first| first == *chain[0]));
    let all = [
        (Kind::TightLoop, tight),
        (Kind::Unbounded, unbounded(chain, rules)),
        (Kind::PermanentError, (permanent >= rules.permanent_error.attempts).then_some(Warning)),
        (Kind::IgnoresRetryAfter, chain.iter().zip(gaps(chain)).any(is_early).then_some(Warning)),
        (Kind::CrashAfterRetry, crashed.then_some(Warning)),
        (Kind::NoDelay, (attempts >= rules.no_delay.attempts && !has_waits(chain) && tight.is_none()).then_some(Info)),
    ];
    all.into_iter().filter_map(|(kind, severity)| Some((kind, severity?))).collect()
}

/// For a loop that waits as long each time, and leaves as many descriptors open.
pub fn steady(attempts: u64, wait: Span, leaked: u32, rules: &Rules) -> Vec<Kind> {
    let all = [
        (Kind::Leak, leaked > 0 && attempts >= rules.leak.attempts),
        (Kind::NoBackoff, wait >= Span::millis(20) && attempts >= rules.no_backoff.attempts),
    ];
    all.into_iter().filter_map(|(kind, holds)| holds.then_some(kind)).collect()
}

pub const EACCES: Failure = Failure::Errno(13);
pub const SEGFAULT: Exit = Exit::Signal(11);

/// A loop that stalls now and then has none.
fn has_waits(chain: &Chain) -> bool {
    waits(chain).len() * 4 > gaps(chain).len()
}

fn tight_loop(chain: &Chain, rules: &Rules) -> Option<Severity> {
    let rule = &rules.tight_loop;
    let severity = |stretch: &[&Attempt]| {
        let waited = gaps(&stretch.to_vec()).into_iter().fold(Span::ZERO, |sum, gap| sum + gap);
        let rate = rule.waits as f64 / (stretch[rule.waits].end - stretch[0].end).as_seconds();
        (waited < rule.total_wait && rate >= rule.rate).then_some(if rate >= rule.critical_rate {
            Critical
        } else {
            Warning
        })
    };
    chain.windows(rule.waits + 1).filter_map(severity).max()
}

/// An ordinary reconnect, whose waits have grown or are long anyway, is only noted.
fn unbounded(chain: &Chain, rules: &Rules) -> Option<Severity> {
    let (rule, waits) = (&rules.unbounded, waits(chain));
    let mut latest: Vec<_> = waits.iter().rev().take(9).copied().collect();
    let mut ends: Vec<_> =
        (0..waits.len()).filter(|&at| at < 32 || at + 32 >= waits.len()).map(|at| waits[at]).collect();
    latest.sort();
    ends.sort();
    let is_ordinary = has_waits(chain) && {
        let lately = latest[latest.len() / 2];
        let top = lately.max(ends.iter().rev().nth(7).copied().unwrap_or_default());
        lately >= rule.long_wait || (top >= rule.grown_wait - rule.grown_wait / 20 && top * 2 >= waits[0] * 3)
    };
    (chain.len() as u64 >= rule.attempts || last(chain).end - chain[0].start >= rule.duration)
        .then_some(if is_ordinary { Info } else { Warning })
}

/// The first attempt of the episode in which a process last retried, if it crashed right after that.
fn blamed(life: &Life, history: &History, rules: &Rules) -> Option<Attempt> {
    let (died, _) = life.died.filter(|&(_, exit)| exit == SEGFAULT)?;
    let attempts = history.attempts.iter().filter(|attempt| attempt.end < died).cloned().collect();
    let so_far = History { attempts, lives: history.lives.clone() };
    let retried = episodes(&so_far).into_iter().filter_map(|chain| {
        let retry = chain.iter().filter(|attempt| history.author(attempt) == life).skip(1).last()?;
        Some((retry.end, chain[0]))
    });
    let (end, first) = retried.max_by_key(|&(end, _)| end)?;
    (died - end <= rules.crash_after_retry.within).then(|| first.clone())
}
