//! Which containers are the command's. One is if the command has asked a daemon to start it, and it was not running when
//! the command first spoke of it.

use std::collections::BTreeMap;

use retry_core::Time;
use serde::{Deserialize, Serialize};

const MOST_CONTAINERS: usize = 4096;
/// Docker's own short form of an id.
const SHORT_ID: usize = 12;

/// A container that a command has started, or that started while the command was using a container daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    /// The first 12 digits of its id, or else the name that the command used.
    pub id: String,
    /// Why it was not watched. None if it was.
    pub problem: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Status {
    Watched,
    NotAskedFor,
    AlreadyRunning,
    NotFound,
    Failed(String),
}

impl Status {
    fn problem(&self) -> Option<&str> {
        Some(match self {
            Self::Watched => return None,
            Self::NotAskedFor => "the command was not seen to start it by its id",
            Self::AlreadyRunning => "it was running before the command asked for it",
            Self::NotFound => "no cgroup of it was found here, so it did not start, or it ran elsewhere or too briefly",
            Self::Failed(error) => error,
        })
    }
}

#[derive(Default)]
pub struct Ownership {
    /// By short id or name: when the command first spoke of it, and whether it has asked to have it started. Podman sets a
    /// container up as soon as a client attaches to it, which comes before the start.
    named: BTreeMap<String, (Time, bool)>,
    /// By short id.
    found: BTreeMap<String, Status>,
}

fn is_id(text: &str) -> bool {
    text.len() >= SHORT_ID && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn short(id: &str) -> &str {
    if is_id(id) { &id[..SHORT_ID] } else { id }
}

/// The container that a request of Docker's API, or of Podman's own, is about, and whether it asks to have that started.
pub fn subject_of(head: &[u8]) -> Option<(&str, bool)> {
    let path = head.strip_prefix(b"POST ")?.split(|byte| b" ?".contains(byte)).next()?;
    let (container, action) = str::from_utf8(path).ok()?.split_once("/containers/")?.1.split_once('/')?;
    Some((container, action == "start"))
}

impl Ownership {
    pub fn note(&mut self, container: &str, is_start: bool, at: Time) {
        if self.named.len() < MOST_CONTAINERS {
            self.named.entry(short(container).into()).or_insert((at, false)).1 |= is_start;
        }
    }

    pub fn is_asked_for(&self, id: &str) -> bool {
        self.named.get(short(id)).is_some_and(|&(_, is_started)| is_started)
    }

    /// Whether it has been judged since the command asked for it.
    pub fn is_settled(&self, id: &str) -> bool {
        self.found.get(short(id)).is_some_and(|status| *status != Status::NotAskedFor)
    }

    /// Takes a container's cgroup, whose oldest process had started by `running_since`. If it is the command's, it has
    /// `watch` start to observe it.
    pub fn found(&mut self, id: &str, running_since: Option<Time>, watch: impl FnOnce() -> anyhow::Result<()>) {
        // That someone has restarted it since does not make it the command's.
        let was_running = self.found.get(short(id)) == Some(&Status::AlreadyRunning);
        let status = match self.named.get(short(id)).filter(|_| self.is_asked_for(id)) {
            None => Status::NotAskedFor,
            Some(&(named_at, _)) if was_running || running_since.is_some_and(|since| since < named_at) => {
                Status::AlreadyRunning
            }
            Some(_) => watch().map_or_else(|error| Status::Failed(format!("{error:#}")), |()| Status::Watched),
        };
        if self.found.len() < MOST_CONTAINERS || self.is_asked_for(id) {
            self.found.insert(short(id).into(), status);
        }
    }

    /// Those that were not watched come first.
    pub fn containers(&self) -> Vec<Container> {
        // A name may stand for any container that was found.
        let missing = self.named.keys().filter(|it| {
            self.is_asked_for(it) && !self.found.contains_key(*it) && (is_id(it) || self.found.is_empty())
        });
        let missing = missing.map(|id| (id.clone(), if is_id(id) { Status::NotFound } else { Status::NotAskedFor }));
        let mut all: Vec<_> = missing
            .chain(self.found.clone())
            .map(|(id, status)| Container { id, problem: status.problem().map(Into::into) })
            .collect();
        all.sort_by_key(|container| container.problem.is_none());
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_names_its_container() {
        for (line, expected) in [
            ("POST /v1.41/containers/0123456789abcdef/start HTTP/1.1\r\n", Some(("0123456789abcdef", true))),
            ("POST /v4.3.1/libpod/containers/db/start?detachKeys= HTTP/1.1\r\n", Some(("db", true))),
            ("POST /containers/create?name=/containers/db/start HTTP/1.1\r\n", None),
            ("POST /containers/db/restart HTTP/1.1\r\n", Some(("db", false))),
            ("GET /containers/db/start HTTP/1.1\r\n", None),
        ] {
            assert_eq!(subject_of(line.as_bytes()), expected, "{line}");
        }
    }

    #[test]
    fn only_what_started_at_the_commands_request_is_touched() {
        let (mut ownership, mut watched) = (Ownership::default(), Vec::new());
        ["b", "e"].iter().for_each(|digit| ownership.note(&digit.repeat(64), false, Time(10)));
        ["a", "b", "c", "d"].iter().for_each(|digit| ownership.note(&digit.repeat(20), true, Time(20)));
        for (digit, since) in [("a", None), ("b", Some(11)), ("c", Some(9)), ("c", None), ("e", Some(11))] {
            ownership.found(&digit.repeat(64), since.map(Time), || {
                watched.push(digit);
                Ok(())
            });
        }
        assert_eq!(watched, ["a", "b"]);
        let all = ownership.containers();
        assert_eq!(
            all.iter().map(|it| (&it.id[11..], it.problem.as_deref())).collect::<Vec<_>>(),
            [
                ("d", Status::NotFound.problem()),
                ("c", Status::AlreadyRunning.problem()),
                ("e", Status::NotAskedFor.problem()),
                ("a", None),
                ("b", None)
            ]
        );
    }
}
