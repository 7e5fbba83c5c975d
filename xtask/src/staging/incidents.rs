//! The incidents, as a table.

use anyhow::{Result, ensure};

use super::services::Service::{
    self, Catalog, Checkout, Edge, Gateway, Kafka, Orders, Postgres, Rabbit, Redis, Shop, Stock,
};

pub struct Incident {
    pub name: &'static str,
    /// Without one, the incident lasts as long as `--healthy` says.
    pub fault: Option<Fault>,
    /// How the users behave during the fault.
    pub users: Users,
    pub policies: &'static [Policy],
    pub expected: Expected,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// The stock service answers 503.
    Unavailable,
    /// The stock service does not answer.
    Hanging,
    /// The service is stopped, so connections to it are refused.
    Down(Service),
    /// A job meets this fault, and loops. No user feels it.
    Job(&'static str),
}

impl Fault {
    pub fn service(self) -> Option<Service> {
        match self {
            Self::Unavailable | Self::Hanging => Some(Stock),
            Self::Down(service) => Some(service),
            Self::Job(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Users {
    pub visits_per_s: u32,
    /// When they hang up.
    pub patience_ms: u32,
}

impl Users {
    pub const ORDINARY: Self = Self { visits_per_s: 16, patience_ms: 15_000 };
    const TRIPLED: Self = Self { visits_per_s: 3 * Self::ORDINARY.visits_per_s, ..Self::ORDINARY };
    const IMPATIENT: Self = Self { patience_ms: 500, ..Self::ORDINARY };
}

/// How a service retries its upstream after a 5xx, an error or a time-out. Each wait is twice the last, give or take
/// half. The edge never waits.
pub struct Policy {
    pub service: Service,
    pub attempts: usize,
    pub first_wait_ms: u32,
}

/// Any warning that this does not ask for is false, but for a storm that the logs bear out.
#[derive(Clone, Copy)]
pub enum Expected {
    NoWarning,
    /// A `nested_retries` warning on the failing service, with the true attempts for one call.
    NestedRetries,
    /// The daemon counts the retries on this service within 10% of the logs.
    RetriesOn(Service),
    /// An `abandoned_call` finding of any severity.
    AbandonedCall,
    /// A `no_delay` note that names a line that holds this text.
    Line(&'static str),
    /// A warning of each of these kinds, on a target that ends so.
    Warnings(&'static [&'static str], &'static str),
    /// An `outage` note on the service that is down, whose clients' libraries reconnect by themselves.
    Outage,
}

const fn retry(service: Service, attempts: usize, first_wait_ms: u32) -> Policy {
    Policy { service, attempts, first_wait_ms }
}

const fn without_retries(name: &'static str, fault: Option<Fault>, users: Users) -> Incident {
    Incident { name, fault, users, policies: &[], expected: Expected::NoWarning }
}

const fn with_retries(name: &'static str, policies: &'static [Policy], expected: Expected) -> Incident {
    Incident { name, fault: Some(Fault::Unavailable), users: Users::ORDINARY, policies, expected }
}

const fn of_job(name: &'static str, kinds: &'static [&'static str], target: &'static str) -> Incident {
    Incident {
        expected: Expected::Warnings(kinds, target),
        ..without_retries(name, Some(Fault::Job(name)), Users::ORDINARY)
    }
}

pub const INCIDENTS: &[Incident] = &[
    without_retries("healthy", None, Users::ORDINARY),
    without_retries("stock-503", Some(Fault::Unavailable), Users::ORDINARY),
    without_retries("stock-down", Some(Fault::Down(Stock)), Users::ORDINARY),
    without_retries("stock-hangs", Some(Fault::Hanging), Users::ORDINARY),
    without_retries("redis-down", Some(Fault::Down(Redis)), Users::ORDINARY),
    without_retries("postgres-down", Some(Fault::Down(Postgres)), Users::ORDINARY),
    without_retries("surge-503", Some(Fault::Unavailable), Users::TRIPLED),
    without_retries("surge-down", Some(Fault::Down(Stock)), Users::TRIPLED),
    with_retries(
        "nested-event-loops",
        &[retry(Edge, 2, 0), retry(Gateway, 3, 100), retry(Catalog, 3, 40)],
        Expected::NestedRetries,
    ),
    with_retries(
        "nested-threads",
        &[retry(Shop, 2, 200), retry(Checkout, 3, 100), retry(Orders, 3, 40)],
        Expected::NestedRetries,
    ),
    with_retries("backoff-gunicorn", &[retry(Shop, 3, 100)], Expected::RetriesOn(Checkout)),
    with_retries("backoff-asyncio", &[retry(Catalog, 3, 100)], Expected::RetriesOn(Stock)),
    with_retries("backoff-node", &[retry(Gateway, 3, 100)], Expected::RetriesOn(Catalog)),
    with_retries("backoff-go", &[retry(Checkout, 3, 100)], Expected::RetriesOn(Orders)),
    with_retries("backoff-jvm", &[retry(Orders, 3, 100)], Expected::RetriesOn(Stock)),
    with_retries("line-gunicorn", &[retry(Shop, 3, 0)], Expected::Line("requests.request(")),
    with_retries("line-asyncio", &[retry(Catalog, 3, 0)], Expected::Line("self.session.get(")),
    Incident {
        users: Users::IMPATIENT,
        ..with_retries("abandoned", &[retry(Gateway, 4, 400)], Expected::AbandonedCall)
    },
    of_job("https", &["tight_loop", "unbounded"], "127.0.0.1:8443"),
    of_job("password-tls", &["permanent_error"], "127.0.0.1:5432"),
    of_job("password-unix", &["permanent_error"], "/run/.s.PGSQL.5432"),
    of_job("poison", &["poison_message"], "127.0.0.1:5672"),
    Incident { expected: Expected::Outage, ..without_retries("kafka-down", Some(Fault::Down(Kafka)), Users::ORDINARY) },
    Incident {
        expected: Expected::Outage,
        ..without_retries("rabbit-down", Some(Fault::Down(Rabbit)), Users::ORDINARY)
    },
];

/// Those whose names hold one of `filters`, or all if there are none.
pub fn matching(filters: &[String]) -> Result<Vec<&'static Incident>> {
    let names: Vec<_> = INCIDENTS.iter().map(|incident| incident.name).collect();
    for filter in filters {
        let is_known = names.iter().any(|name| name.contains(filter));
        ensure!(is_known, "no incident's name holds `{filter}`; they are {}", names.join(", "));
    }
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    Ok(INCIDENTS.iter().filter(|incident| is_chosen(incident.name)).collect())
}
