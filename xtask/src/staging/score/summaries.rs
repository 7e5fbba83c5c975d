//! Holds the daemon's incidents, policies and notifications against what was done to the stack.

use serde_json::Value;

use crate::staging::incidents::{Expected, Fault, Incident};
use crate::staging::services::Service;

pub struct Summaries {
    pub incidents: Vec<Value>,
    pub policies: Vec<Value>,
    pub notifications: Vec<Value>,
}

pub fn mistakes(incident: &Incident, found: &Summaries) -> Vec<String> {
    let root = match (incident.fault.and_then(Fault::service), incident.expected) {
        (Some(service), _) => Some((Some(format!("{}.service", service.name())), service.address())),
        (_, Expected::Warnings(_, target)) => Some((None, target)),
        _ => None,
    };
    let is_root = |found: &Value| {
        root.as_ref().is_some_and(|(service, target)| match service {
            Some(service) => found["service"] == **service,
            None => found["target"].as_str().is_some_and(|it| it.ends_with(target)),
        })
    };
    let roots: Vec<_> = found.incidents.iter().map(|it| &it["root"]).collect();
    let mut mistakes = Vec::new();
    if roots.len() != usize::from(root.is_some()) || !roots.iter().all(|it| is_root(it)) {
        let names: Vec<_> = roots.iter().map(|it| format!("{} at {}", it["service"], it["target"])).collect();
        mistakes.push(format!("the incidents' roots are [{}]", names.join(", ")));
    }
    let pages = usize::from(found.incidents.iter().any(|it| it["severity"] != "info"));
    if found.notifications.len() != pages {
        mistakes.push(format!("{} notifications, and not {pages}", found.notifications.len()));
    }
    mistakes.extend(Service::ALL.into_iter().filter_map(|service| wrong_policy(incident, service, &found.policies)));
    mistakes
}

/// Every service on the way to `stock` meets its 503s, and so must have a policy.
fn wrong_policy(incident: &Incident, service: Service, policies: &[Value]) -> Option<String> {
    let (name, target) = (format!("{}.service", service.name()), service.upstream()?.address());
    let attempts = incident.policies.iter().find(|it| it.service == service).map_or(1, |it| it.attempts);
    match policies.iter().find(|it| it["service"] == *name && it["target"] == target) {
        Some(policy) => (policy["attempts"] != attempts)
            .then(|| format!("{name} makes {attempts} attempts, and not {}", policy["attempts"])),
        None => matches!(incident.fault, Some(Fault::Unavailable)).then(|| format!("{name} has no policy")),
    }
}
