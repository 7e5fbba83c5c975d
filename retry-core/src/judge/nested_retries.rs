//! Layers of retries that multiply.
//!
//! Through services on this host, each attempt is followed to the call that it becomes, by the TCP sequence number of its
//! request, and from there to that call's own attempts. Within one actor, layers show as equal groups of attempts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Fact, Finder, Reading, Scene, Severity, Verdict};
use crate::classify::{Classification, rounds};
use crate::context::sites::Sites;
use crate::link::{Loop, LoopId};
use crate::model::{CallId, Context, Evidence, Failure, Frame, SiteId, Span, Target, Time};
use crate::thresholds::check;

/// Of loops, and of requests that were read. A hash table for any more would be twice as large.
const MOST_KEPT: usize = 28_672;
const MOST_BRANCHES: usize = 128;
const MOST_LAYERS: usize = 8;
/// The latest calls that reached a target. Their usual number of attempts is the one that is told.
const CALLS_COMPARED: usize = 128;
const KEPT_FOR: Span = Span::seconds(60);

/// When it is raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// One call becomes this many attempts.
    #[serde(deserialize_with = "check::count")]
    pub attempts: u64,
    /// It clears once no call has done so for this long.
    #[serde(deserialize_with = "check::time")]
    pub calm: Span,
}

impl Default for Rule {
    fn default() -> Self {
        Self { attempts: 9, calm: Span::seconds(60) }
    }
}

/// One loop, with the calls that its attempts became.
#[derive(Clone)]
struct Node {
    service: Arc<str>,
    target: Target,
    attempts: u64,
    /// None if its attempts may not be one call's.
    evidence: Option<Evidence>,
    /// Its attempts come in groups of this many.
    round: Option<u64>,
    context: Option<Context>,
    /// The latest of its sites. Few of them are looked at, so it may have none.
    site: SiteId,
    call: Option<CallId>,
    /// It was only counted against that call, and may be another's.
    is_counted: bool,
    children: Vec<CallId>,
    span: [Time; 2],
}

/// One request, with the loop that sent it and the loops that it caused.
#[derive(Clone, Default)]
struct Branch {
    parent: Option<LoopId>,
    loops: Vec<LoopId>,
    at: Time,
}

/// All that one service tried at one target, for one call.
struct Layer<'a> {
    first: &'a Node,
    site: Option<&'a Arc<Frame>>,
    loops: u64,
    attempts: u64,
    evidence: Evidence,
    is_counted: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Check {
    nodes: HashMap<LoopId, Node>,
    branches: HashMap<CallId, Branch>,
    /// By sequence number: requests that were read, and those whose senders gave up before that.
    read: HashMap<u32, CallId>,
    unread: HashMap<u32, LoopId>,
    changed: BTreeSet<LoopId>,
    /// By the deepest target: when a call last got there, and the latest calls.
    totals: BTreeMap<Target, (Time, VecDeque<Total>)>,
}

/// One call's attempts on the deepest target.
#[derive(Clone)]
struct Total {
    root: LoopId,
    attempts: u64,
    /// Who makes them, if other services multiply them. A service's own layers are part of its policy.
    innermost: Option<Arc<str>>,
}

impl Check {
    fn usual_on(&self, target: &Target) -> Option<&Total> {
        let totals = &self.totals.get(target)?.1;
        let alike = |total: &Total| totals.iter().filter(|it| it.attempts == total.attempts).count();
        totals.iter().max_by_key(|total| (alike(total), total.attempts))
    }

    /// The service whose attempts there other services multiply, and how many a call usually becomes.
    pub fn attempts_on(&self, target: &Target) -> Option<(&str, u64)> {
        self.usual_on(target).and_then(|total| Some((total.innermost.as_deref()?, total.attempts)))
    }

    fn attempted(&mut self, open: &Loop, class: Classification, target: &Target, sent: u32, rule: &Rule) {
        let (episode, call) = (&open.episode, open.parent.as_ref().map(|parent| parent.call));
        let child = self.read.remove(&sent);
        let is_layer = call.is_some() || sent != 0 || episode.attempts >= rule.attempts;
        if !is_layer || (self.nodes.len() >= MOST_KEPT && !self.nodes.contains_key(&open.id)) {
            return;
        }
        let is_whole = episode.attempts == episode.delays.first_gaps().len() as u64 + 1;
        let is_one_call = rounds::attempts_per_call(episode).is_none()
            && !episode.is_broken()
            && !episode.is_mostly(episode.grounds.perhaps_by_chance);
        let before = self.nodes.remove(&open.id);
        let may_have_rounds = is_whole
            && episode.attempts >= rule.attempts
            && !(episode.grounds.serves && class.evidence() == Evidence::Assumed);
        let node = Node {
            service: open.actor.service.clone(),
            target: target.clone(),
            attempts: episode.attempts,
            evidence: match class {
                _ if episode.attempts == 1 => Some(Evidence::Shown),
                Classification::Retries(evidence) if is_one_call => Some(evidence),
                _ => None,
            },
            round: may_have_rounds.then(|| rounds::size(episode)).flatten(),
            context: open.context().cloned(),
            site: episode.sites.last().copied().unwrap_or_default(),
            call,
            is_counted: open.parent.as_ref().is_some_and(|parent| !parent.tie.is_sure()),
            children: before.map(|before| before.children).unwrap_or_default(),
            span: [episode.start, episode.last.end],
        };
        self.nodes.insert(open.id, node);
        if let Some(branch) = call.and_then(|call| self.branches.get_mut(&call)) {
            branch.at = episode.last.end;
            if !branch.loops.contains(&open.id) && branch.loops.len() < MOST_BRANCHES {
                branch.loops.push(open.id);
            }
        }
        match child {
            Some(child) => self.join(open.id, child),
            None if sent != 0 && episode.last.failure == Some(Failure::Timeout) && self.unread.len() < MOST_KEPT => {
                self.unread.insert(sent, open.id);
            }
            None => {}
        }
        self.changed.insert(open.id);
    }

    fn join(&mut self, parent: LoopId, child: CallId) {
        if let Some((node, branch)) = self.nodes.get_mut(&parent).zip(self.branches.get_mut(&child))
            && node.children.len() < MOST_BRANCHES
        {
            node.children.push(child);
            branch.parent = Some(parent);
        }
    }

    /// A loop whose attempts may be several calls, as a poller's are, is no layer, and the layers below it stand alone.
    fn root_of(&self, id: LoopId) -> LoopId {
        let is_layer = |id: &LoopId| self.nodes.get(id).is_none_or(|node| node.evidence.is_some());
        let parent = |id: &LoopId| self.branches.get(&self.nodes.get(id)?.call?)?.parent.filter(is_layer);
        std::iter::successors(Some(id), parent).take(MOST_LAYERS).last().unwrap_or(id)
    }

    /// These loops as one layer, and the layers below it that end in the most attempts.
    fn layers<'a>(&'a self, loops: &[&'a Node], depth: usize, sites: &'a Sites) -> Option<Vec<Layer<'a>>> {
        let evidence = loops.iter().map(|node| node.evidence).min()??;
        let attempts = loops.iter().fold(0, |sum: u64, node| sum.saturating_add(node.attempts));
        let mut below = BTreeMap::<_, Vec<_>>::new();
        let branches = loops.iter().flat_map(|node| &node.children).filter_map(|call| self.branches.get(call));
        for node in
            branches.filter(|_| depth < MOST_LAYERS).flat_map(|it| &it.loops).filter_map(|id| self.nodes.get(id))
        {
            below.entry((&node.service, &node.target)).or_default().push(node);
        }
        let deeper = below.values().filter_map(|loops| self.layers(loops, depth + 1, sites));
        let heaviest = deeper.max_by_key(|layers| layers.last().map(|layer| layer.attempts));
        let is_counted = loops.iter().any(|node| node.is_counted);
        let site =
            sites.trace(&loops.iter().map(|node| node.site).collect::<Vec<_>>()).and_then(|it| it.call_site.as_ref());
        let own = Layer { site, first: loops[0], loops: loops.len() as u64, attempts, evidence, is_counted };
        Some([own].into_iter().chain(heaviest.into_iter().flatten()).collect())
    }

    /// The deepest target, a call's attempts there, and the reading.
    fn judge(&self, root: LoopId, scene: &Scene) -> Option<(Target, Total, Reading)> {
        let all = self.layers(&[self.nodes.get(&root)?], 1, scene.sites)?;
        // Whoever only passed the call on has no share in it.
        let layers = &all[all.iter().position(|layer| layer.attempts > 1)?..];
        let (top, last) = (layers.first()?, layers.last()?);
        // An event loop's attempts may be credited to the wrong call, which spoils a call's sum but not a layer's share.
        let product = || layers.iter().fold(1, |product: u64, layer| product.saturating_mul(layer.each()));
        let attempts = if layers[1..].iter().any(|layer| layer.is_counted) { product() } else { last.attempts };
        let target = &last.first.target;
        let rule = &scene.settings.of(&last.first.service, target).findings.nested_retries;
        let retrying = |layer: &Layer| usize::from(layer.each() > 1) + usize::from(layer.round().is_some());
        if attempts < rule.attempts || layers.iter().map(retrying).sum::<usize>() < 2 {
            return None;
        }
        let shares = layers.iter().enumerate().map(|(depth, layer)| {
            let made = layer
                .round()
                .map_or(layer.each().to_string(), |size| format!("{} rounds of {size}", layer.each() / size));
            let place = if layers.len() > 1 { format!(" on {}", layer.first.target.address) } else { String::new() };
            let then = if depth > 0 { "for each of those " } else { "" };
            // The finding's own call site is that of the last layer.
            let site = layer.site.filter(|site| depth + 1 < layers.len() && site.line.is_some());
            let site = site.map(|site| format!(", at {}", site.short())).unwrap_or_default();
            format!("{then}{} made {made}{place}{site}", layer.first.service)
        });
        let verdict = Verdict {
            severity: Severity::Warning,
            sentence: format!("One call became {attempts} attempts: {}.", shares.collect::<Vec<_>>().join("; ")),
            advice: "Retry in one layer only, and have the others pass the failure on.",
        };
        // Which failure a counted retry repeats may be a guess, but that it is a retry is not.
        let evidence = layers.iter().map(|layer| layer.evidence).min()?.max(Evidence::Likely);
        let (lasted, context) = (scene.now - top.first.span[0], top.first.context.clone());
        let total = Total { root, attempts, innermost: (layers.len() > 1).then(|| last.first.service.clone()) };
        let reading = Reading::new(verdict, lasted, rule.calm, evidence);
        Some((
            target.clone(),
            total,
            Reading { context, call_site: last.site.filter(|site| !site.is_script()).cloned(), ..reading },
        ))
    }
}

impl Layer<'_> {
    /// The attempts of one of its loops.
    fn each(&self) -> u64 {
        self.attempts.saturating_add(self.loops / 2) / self.loops
    }

    fn round(&self) -> Option<u64> {
        self.first.round.filter(|&size| self.each() >= 2 * size && self.each().is_multiple_of(size))
    }
}

impl Finder for Check {
    type Tracker = ();

    fn observe(&mut self, fact: &Fact, scene: &Scene) {
        match *fact {
            Fact::Read(request) if request.name.is_some() && self.branches.len() < MOST_KEPT => {
                self.branches.insert(request.call, Branch { at: request.at, ..Branch::default() });
                match self.unread.remove(&request.sequence) {
                    Some(parent) => self.join(parent, request.call),
                    None if request.sequence != 0 => _ = self.read.insert(request.sequence, request.call),
                    None => {}
                }
            }
            Fact::Attempted { open, class, target, caller, .. } => {
                self.attempted(open, class, target, caller.sequence, &scene.rules_of(open).nested_retries);
            }
            Fact::Forget(time) => self.totals.retain(|_, (at, _)| *at >= time),
            _ => {}
        }
    }

    fn readings(&mut self, scene: &Scene) -> Vec<(Target, Reading)> {
        let changed = std::mem::take(&mut self.changed);
        let roots: BTreeSet<_> = changed.into_iter().map(|id| self.root_of(id)).collect();
        let judged: Vec<_> = roots.into_iter().filter_map(|root| self.judge(root, scene)).collect();
        for (target, total, _) in &judged {
            let (_, mut totals) = self.totals.remove(target).unwrap_or_default();
            // A loop passes for the outermost until the attempt that caused it has ended.
            totals.retain(|it| it.root != total.root && self.root_of(it.root) == it.root);
            totals.truncate(CALLS_COMPARED - 1);
            totals.push_front(total.clone());
            if self.totals.len() < scene.settings.limits.loads {
                self.totals.insert(target.clone(), (scene.now, totals));
            }
        }
        // Busy servers keep theirs for less, so that there is always room for new ones.
        let kept_for = if self.nodes.len().max(self.branches.len()) > MOST_KEPT / 2 { KEPT_FOR / 20 } else { KEPT_FOR };
        self.nodes.retain(|_, node| scene.now - node.span[1] <= kept_for);
        self.branches.retain(|_, branch| scene.now - branch.at <= kept_for);
        self.read.retain(|_, call| self.branches.contains_key(call));
        self.unread.retain(|_, id| self.nodes.contains_key(id));
        let usual = judged
            .into_iter()
            .filter(|(target, total, _)| self.usual_on(target).is_some_and(|it| it.attempts == total.attempts));
        usual.map(|(target, _, reading)| (target, reading)).collect()
    }
}
