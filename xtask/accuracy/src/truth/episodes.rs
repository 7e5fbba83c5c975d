//! The rules about one episode.

use retry_core::{Failure, Span};

use super::{Attempts, Margin, Rule};

pub fn rules(episode: &Attempts, margin: Margin) -> [Rule; 7] {
    let (first, last) = (&episode[0].attempt, &episode[episode.len() - 1].attempt);
    let (count, seconds) = (episode.len() as f64, (last.end - first.start).as_seconds());
    let waits: Vec<_> = episode[1..].iter().map(|retry| retry.purpose.wait).collect();
    let last_wait = waits[waits.len() - 1];

    let is_unbounded = margin.reaches(count, 100.0) || margin.reaches(seconds, 900.0);
    // Those who write a policy pick round numbers, so these two are met exactly.
    let is_reconnect = last_wait >= Span::seconds(5) || (last_wait >= Span::seconds(1) && last_wait > waits[0]);
    let is_fixed = last_wait > Span::ZERO && waits.iter().all(|&wait| wait == last_wait);
    let has_no_wait = waits.windows(2).any(|pair| pair == [Span::ZERO; 2]);
    // A note may give way to a warning that says more of the same loop.
    let is_outranked = margin.pick(is_tight(episode, Margin::Lenient) || Margin::Lenient.reaches(count, 100.0), false);
    [
        Rule::warning("tight_loop", is_tight(episode, margin)),
        Rule::warning("unbounded", is_unbounded && !is_reconnect),
        Rule::note("unbounded", is_unbounded),
        Rule::warning("permanent_error", is_permanent(episode, margin)),
        Rule::warning("ignores_retry_after", ignores_retry_after(episode, margin)),
        Rule::note("no_delay", has_no_wait && !is_outranked),
        Rule::note("no_backoff", is_fixed && margin.reaches(count, 10.0) && !is_outranked),
    ]
}

fn is_tight(episode: &Attempts, margin: Margin) -> bool {
    let waits = margin.pick(25, 15);
    episode.windows(waits + 1).any(|run| {
        let mean_wait = run[1..].iter().map(|retry| retry.purpose.wait.as_seconds()).sum::<f64>() / waits as f64;
        let rate = waits as f64 / (run[waits].attempt.start - run[0].attempt.start).as_seconds();
        margin.is_under(mean_wait * 20.0, 0.5) && margin.reaches(rate, 2.0)
    })
}

fn is_permanent(episode: &Attempts, margin: Margin) -> bool {
    let denials = episode.iter().filter(|attempt| attempt.attempt.failure == Some(Failure::Http(401))).count();
    // Until a loop has recovered, nobody can know that it will.
    let is_excused = margin.pick(episode[episode.len() - 1].attempt.failure.is_none(), false);
    margin.reaches(denials as f64, 5.0) && !is_excused
}

fn ignores_retry_after(episode: &Attempts, margin: Margin) -> bool {
    episode.windows(2).any(|pair| {
        let (failed, gap) = (&pair[0].attempt, pair[1].attempt.start - pair[0].attempt.end);
        // To wait exactly as long as was asked is right, so there is no margin above.
        failed.retry_after.is_some_and(|asked| gap.as_seconds() < asked.as_seconds() * margin.pick(0.75, 1.0))
    })
}
