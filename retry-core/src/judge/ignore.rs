//! Rules that drop findings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Finding, Kind};
use crate::model::report::EpisodeReport;
use crate::model::{ContextKind, Frame};
use crate::thresholds::{Glob, Selector};

/// It matches what it does not name. One that names a site, a test, an operation or an error needs that to be known.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct IgnoreRule {
    /// The services and targets that it is for.
    pub selector: Selector,
    /// The kinds of finding, or none for all.
    pub kinds: Vec<Kind>,
    /// A function, or the end of a file's path with or without its line: of the call site, the loop or the loop's caller.
    pub site: Option<Glob>,
    /// The test's name.
    pub test: Option<Glob>,
    /// The episode's operation.
    pub operation: Option<Glob>,
    /// The episode's most frequent error.
    pub error: Option<Glob>,
    /// Why its author wants it.
    pub reason: Option<String>,
    /// Where it stands in its file.
    pub line: usize,
    /// Its clones share this, so that it holds over several engines.
    has_matched: Arc<AtomicBool>,
}

impl IgnoreRule {
    /// One that names no site, test, operation or error.
    pub fn new(selector: Selector, kinds: Vec<Kind>) -> Self {
        Self { selector, kinds, ..Self::default() }
    }

    pub(crate) fn has_details(&self) -> bool {
        [&self.site, &self.test, &self.operation, &self.error].iter().any(|it| it.is_some())
    }

    /// Whether it, or a clone of it, has dropped a finding.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    /// `targets` are the target's address and the name under which it is shown.
    pub(super) fn drops(&self, kind: Kind, service: &str, targets: [&str; 2], details: &Details) -> bool {
        let fits = |glob: &Option<Glob>, text: Option<&str>| {
            glob.as_ref().is_none_or(|glob| text.is_some_and(|text| glob.matches(text)))
        };
        let Selector { service: services, target } = &self.selector;
        let is_match = (self.kinds.is_empty() || self.kinds.contains(&kind))
            && services.as_ref().is_none_or(|glob| glob.matches_service(service))
            && target.as_ref().is_none_or(|pattern| targets.iter().any(|it| pattern.matches_text(it)))
            && self.site.as_ref().is_none_or(|glob| details.frames.iter().any(|frame| is_at(glob, frame)))
            && fits(&self.test, details.test)
            && fits(&self.operation, details.operation)
            && fits(&self.error, details.error);
        self.has_matched.fetch_or(is_match, Ordering::Relaxed);
        is_match
    }
}

/// What is known of a finding about an episode.
#[derive(Default)]
pub(super) struct Details<'a> {
    frames: Vec<&'a Frame>,
    test: Option<&'a str>,
    operation: Option<&'a str>,
    error: Option<&'a str>,
}

impl<'a> Details<'a> {
    pub fn of(finding: &'a Finding, operation: Option<&'a str>, episode: Option<&'a EpisodeReport>) -> Self {
        let of_loop = finding.retried_by.iter().flat_map(|it| [&it.frame].into_iter().chain(&it.called_from));
        Self {
            frames: finding.call_site.as_deref().into_iter().chain(of_loop).collect(),
            test: finding.context.as_ref().filter(|it| it.kind == ContextKind::Test).map(|it| &*it.name),
            operation: episode.map(|it| &*it.operation).or(operation),
            error: episode.map(|it| &*it.error),
        }
    }
}

fn is_at(glob: &Glob, frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    let mut ends = [file].into_iter().chain(file.match_indices('/').map(|(at, _)| &file[at + 1..]));
    let is_end = |end: &str| glob.matches(end) || frame.line.is_some_and(|line| glob.matches(&format!("{end}:{line}")));
    frame.function.as_deref().is_some_and(|name| glob.matches(name)) || (!file.is_empty() && ends.any(is_end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_a_function_or_whole_parts_at_the_end_of_a_path() {
        let frame = Frame { function: Some("pay".into()), line: Some(41), ..Frame::script("/app/src/shop.py") };
        let is_it = |pattern: &str| is_at(&pattern.to_owned().into(), &frame);
        assert!(["pay", "shop.py", "src/shop.py:41", "src/*", "/app/src/shop.py"].into_iter().all(is_it));
        assert!(!["pa", "hop.py", "shop.py:4", "src"].into_iter().any(is_it));
    }
}
