//! What a loop shows of its program's habits: how hard it would press in an outage, and which errors it retries.

use crate::Address;
use crate::findings::inconsistent_policy::{Choice, Policies};
use crate::load::Loads;
use crate::lookalike::Nature;
use crate::publisher::Scene;
use crate::report::Outcome;
use crate::stitch::Loop;

/// A call that met a fault shows what its program would do in an outage, even if it did not retry.
pub(crate) fn note_policy(loads: &mut Loads, open: &Loop, may_go_on: bool, scene: &Scene) {
    let episode = &open.episode;
    let Some(load) = loads.get_mut(&scene.settings.shown(&open.target)) else { return };
    let is_one_call = episode.nature() == Nature::Retries || (episode.attempts == 1 && !episode.fails_over());
    let outcome = scene.outcome(open, may_go_on);
    if is_one_call && episode.error().is_fault() && (episode.attempts > 1 || outcome == Outcome::GaveUp) {
        // A chain of like calls is no worse than the load that it was seen to add.
        let added = episode.clues.comparison.added_load.filter(|&added| added >= 1.0 && episode.is_like_usual_calls());
        let attempts = added.map_or(episode.attempts, |added| episode.attempts.min(added.ceil() as u64));
        let (attempts, gave_up) =
            episode.clues.attempts_per_call.map_or((attempts, outcome == Outcome::GaveUp), |each| (each, true));
        load.callers.called(&open.service, attempts, gave_up);
    }
}

/// Whether a program retries an error at a peer or a function, once that is plain.
pub(crate) fn note_choice(policies: &mut Policies, open: &Loop, may_go_on: bool, scene: &Scene) {
    let episode = &open.episode;
    let retries = episode.nature() == Nature::Retries;
    let gives_up = episode.attempts == 1 && !episode.fails_over() && scene.outcome(open, may_go_on) == Outcome::GaveUp;
    if (retries || gives_up)
        && !episode.is_inferred()
        && matches!(open.target.address, Address::Peer(_) | Address::Function(_))
    {
        let choice = Choice { target: scene.settings.shown(&open.target), retries, at: episode.last.end };
        policies.met(&open.service, episode.error(), choice, &episode.sites, scene.sites);
    }
}
