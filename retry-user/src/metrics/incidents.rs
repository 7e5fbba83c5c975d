//! The series of incidents, from which one alert can be made for each.

use std::cmp::Reverse;
use std::sync::Arc;

use retry_core::Frame;
use retry_core::incidents::Incident;
use retry_core::judge::Severity;
use retry_core::model::shares;

use super::labels;
use crate::output::incident;
use crate::silence::{self, Silence};

/// The first four are an incident's identity. The others change while it goes on, so they are a series of their own.
pub struct IncidentLabels {
    pub id: Arc<str>,
    pub severity: Severity,
    pub service: Arc<str>,
    pub target: Arc<str>,
    pub details: [(&'static str, Arc<str>); 5],
}

/// Services take turns, each with its worst and then its oldest, so that alerts do not flap.
pub fn of<'a>(incidents: impl Iterator<Item = &'a Incident>, silences: &[Silence]) -> Vec<IncidentLabels> {
    let covering = silence::covering(silences);
    let labels = |it: &Incident| IncidentLabels {
        id: it.id.as_str().into(),
        severity: silence::alerting_severity(it, &covering),
        service: labels::service(it.root.name()),
        target: labels::target(&it.root.target),
        details: [
            ("error", it.root.error.clone()),
            ("operation", it.root.operation.clone()),
            ("amplification", Some(incident::amplification(it))),
            ("layer", it.worst_layer().map(|layer| layer.service.clone())),
            ("line", it.call_site().map(Frame::short)),
        ]
        .map(|(name, value)| (name, labels::service(value.as_deref().unwrap_or("unknown")))),
    };
    let mut all: Vec<_> = incidents.map(|it| (it.first_service(), labels(it))).collect();
    all.sort_by_key(|(_, it)| Reverse(it.severity));
    shares::in_turns(all, |&(service, _)| service).into_iter().map(|(_, it)| it).collect()
}
