//! Finds the frame that retries, among the stacks of an episode's attempts and of its wait.

use super::sites::Sites;
use crate::model::{Evidence, Frame, Origin, Retrier, SiteId, Trace};

/// Libraries whose one job is to retry, beside those that say so in their names.
const RETRYING: [&str; 5] = ["backoff", "backon", "failsafe", "stamina", "tenacity"];
/// They wait on behalf of any task.
const SCHEDULERS: [&str; 7] = ["anyio", "async-std", "eventlet", "gevent", "mio", "tokio", "trio"];

type Site = (Trace, Origin);

/// None if it is not known, or is the call site itself.
pub(crate) fn find<'a>(sites: impl Iterator<Item = &'a Site> + Clone, wait: Option<&Trace>) -> Option<Retrier> {
    let first = &sites.clone().next()?.0.stack;
    let by = |evidence, place: &dyn Fn(&Site) -> Option<usize>| {
        sites
            .clone()
            .find_map(|site| Some((&site.0, place(site).filter(|&at| may_retry(site.0.stack.get(at)))?, evidence)))
    };
    let (trace, place, evidence) = by(Evidence::Shown, &|(trace, _)| that_also_waits(&trace.stack, &wait?.stack))
        .or_else(|| by(Evidence::Shown, &|(trace, _)| that_recurs(&trace.stack, first)))
        .or_else(|| by(Evidence::Likely, &|(trace, _)| of_retry_library(&trace.stack)))
        .or_else(|| by(Evidence::Likely, &|(_, origin)| origin.in_loop))?;
    let frame = &trace.stack[place];
    if frame.own && trace.call_site.as_deref().is_some_and(|site| is_same_function(site, frame)) {
        return None;
    }
    let called_from = trace.stack[place..].iter().find(|outer| outer.own && !is_same_function(outer, frame));
    let library = frame.package().filter(|_| !frame.own).map(|package| match package {
        "urllib3" => "urllib3 `Retry`".to_owned(),
        // It has no retries of its own, and the code that sends again has left the stack.
        "axios" => "an interceptor of axios".to_owned(),
        _ => package.to_owned(),
    });
    Some(Retrier { library, frame: frame.clone(), called_from: called_from.cloned(), evidence })
}

impl Retrier {
    /// What one stack says of who retries. None if it does not say, or that is the call site itself.
    pub fn of(site: &(Trace, Origin)) -> Option<Self> {
        find([site].into_iter(), None)
    }
}

/// Whether an exception has passed through the function that retries, and so has cut its work short.
pub(crate) fn is_among(frames: &[Frame], sites: &Sites, ids: &[SiteId], wait: SiteId) -> bool {
    let retrier = find(sites.known(ids), sites.trace(&[wait]));
    let frame = retrier.as_ref().map(|it| &it.frame).or_else(|| sites.trace(ids)?.call_site.as_deref());
    // Before 3.11 only a hook knows a Python method's class.
    let name = |frame: &Frame| frame.function.as_deref().and_then(|it| it.rsplit('.').next()).map(str::to_owned);
    frame.is_some_and(|frame| frames.iter().any(|other| other.file == frame.file && name(other) == name(frame)))
}

fn is_same_function(one: &Frame, other: &Frame) -> bool {
    one.function.is_some() && (&one.function, &one.file) == (&other.function, &other.file)
}

fn may_retry(frame: Option<&Frame>) -> bool {
    frame.is_some_and(|frame| frame.own || frame.package().is_some_and(|package| !SCHEDULERS.contains(&package)))
}

fn is_made_to_retry(frame: &Frame) -> bool {
    frame.package().is_some_and(|package| package.contains("retry") || RETRYING.contains(&package))
}

/// None if the stack passes through two such libraries, since either may only be passing the call on.
fn of_retry_library(stack: &[Frame]) -> Option<usize> {
    let at = stack.iter().position(is_made_to_retry)?;
    let is_same = |other: &Frame| other.package() == stack[at].package();
    stack.iter().filter(|frame| is_made_to_retry(frame)).all(is_same).then_some(at)
}

/// The innermost function that is on both stacks, and was reached in the same way. Stacks may be cut at either end.
fn that_also_waits(attempt: &[Frame], wait: &[Frame]) -> Option<usize> {
    let is_shared = |here: &[Frame], there: &[Frame]| {
        let mut callers = here.iter().zip(there).skip(1);
        is_same_function(&here[0], &there[0]) && callers.all(|(a, b)| (&a.function, a.line) == (&b.function, b.line))
    };
    (0..attempt.len()).find(|&at| (0..wait.len()).any(|other| is_shared(&attempt[at..], &wait[other..])))
}

/// The outermost function that is on a retry's stack more often than on an earlier attempt's.
fn that_recurs(retry: &[Frame], earlier: &[Frame]) -> Option<usize> {
    let times = |stack: &[Frame], frame| stack.iter().filter(|other| is_same_function(other, frame)).count();
    retry.iter().rposition(|frame| (1..times(retry, frame)).contains(&times(earlier, frame)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is `function:line`, with `package/` before it in a library.
    fn site(frames: &str) -> Site {
        let frame = |text: &str| {
            let ((package, function), line) = text
                .split_once(':')
                .map(|(name, line)| (name.split_once('/').unwrap_or(("", name)), line.parse().ok()))
                .unwrap();
            let file = if package.is_empty() { "/app.py".into() } else { format!("/site-packages/{package}/a.py") };
            Frame { function: Some(function.into()), line, own: package.is_empty(), ..Frame::script(&file) }
        };
        let stack: Vec<_> = frames.split(' ').map(frame).collect();
        let call_site = stack.iter().find(|frame| frame.own).cloned().map(Into::into);
        (Trace { call_site, stack: stack.into() }, Origin::default())
    }

    fn found(attempts: &[Site], wait: Option<&str>) -> Option<String> {
        let Retrier { library, frame, called_from, evidence } =
            find(attempts.iter(), wait.map(|it| site(it).0).as_ref())?;
        let line = |frame: Frame| frame.line.unwrap().to_string();
        Some(format!(
            "{} from {}, {}",
            library.unwrap_or(line(frame)),
            called_from.map_or("?".into(), line),
            evidence.name()
        ))
    }

    #[test]
    fn the_function_that_both_sleeps_and_attempts_is_the_one_that_retries() {
        let helped = [site("requests/get:1 ask:5 again:12 pay:41 main:90")];
        assert_eq!(found(&helped, Some("pause:20 again:14 pay:41 main:90")).unwrap(), "12 from 41, shown");
        assert_eq!(found(&helped, Some("pay:43 main:90")).unwrap(), "41 from 90, shown");
        assert_eq!(found(&helped, Some("ask:7 again:12 pay:41 main:90")), None, "the call site says it all");
        assert_eq!(found(&helped, None), None);
        let library = [site("botocore/send:3 botocore/call:7 pay:41")];
        assert_eq!(found(&library, Some("botocore/call:9 pay:41")).unwrap(), "botocore from 41, shown");
        assert_eq!(found(&[site("ask:5 trio/run:7 main:9")], Some("trio/run:8 main:9")), None);
    }

    #[test]
    fn a_function_that_calls_itself_again_retries_and_one_that_only_connects_does_not() {
        let first = site("urllib3/send:1 urllib3/open:2 requests/get:3 pay:41");
        let again = site("urllib3/send:1 urllib3/open:2 urllib3/open:8 requests/get:3 pay:41");
        assert_eq!(found(&[first.clone(), again], None).unwrap(), "urllib3 `Retry` from 41, shown");
        assert_eq!(found(&[first, site("urllib3/dial:7 urllib3/open:4 requests/get:3 pay:41")], None), None);
    }

    #[test]
    fn without_such_evidence_a_retrying_library_comes_before_a_loop_in_the_source() {
        let looped = |frames| (site(frames).0, Origin { in_loop: Some(1), ..Origin::default() });
        assert_eq!(found(&[looped("ask:5 all:8 tenacity/call:3 pay:41")], None).unwrap(), "tenacity from 41, likely");
        assert_eq!(found(&[site("ask:5 retrying/call:2 backoff/call:3 pay:41")], None), None);
        assert_eq!(found(&[looped("ask:5 all:8 pay:41")], None).unwrap(), "8 from 41, likely");
    }
}
