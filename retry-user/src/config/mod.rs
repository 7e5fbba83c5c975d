//! The config file. `default.toml` explains every key, and a test holds it to these types.

mod diagnosis;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use retry_core::judge::{IgnoreRule, Kind, Rules, Settings};
use retry_core::{Glob, Limits, Lookalikes, Peers, Selector, Span, Stitching, TargetPattern};
use retry_probes::Probe;
use retry_symbols::functions::Wanted;
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use toml::{Spanned, Table, Value};

use self::diagnosis::Mistake;
use crate::printable::reason;
use crate::text_file;

pub const DEFAULTS: &str = include_str!("default.toml");
/// The daemon reads this if it is there and no other is named.
pub const USUAL_PATH: &str = "/etc/retryscope/config.toml";
const LARGEST: u64 = 1 << 20;
const MOST_OVERRIDES: usize = 1000;
const MOST_IGNORE_RULES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub daemon: Daemon,
    pub metrics: Metrics,
    pub history: History,
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Daemon {
    pub listen: SocketAddr,
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "some_probes", skip_serializing_if = "Option::is_none")]
    pub probes: Option<Vec<Probe>>,
    pub functions: Vec<Wanted>,
    pub log_format: LogFormat,
    pub socket_group: Option<String>,
    pub cgroup: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "enough_series")]
    pub max_series: usize,
    pub hold: Span,
    pub idle: Span,
    #[serde(skip_serializing)]
    pub always: Vec<TargetPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub max_age: Span,
    #[serde(deserialize_with = "enough_room")]
    pub max_size: ByteSize,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 10066).into(),
            socket: "/run/retryscope/retryscope.sock".into(),
            state_dir: "/var/lib/retryscope".into(),
            probes: None,
            functions: Vec::new(),
            log_format: LogFormat::Text,
            socket_group: None,
            cgroup: None,
        }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self { max_series: 2000, hold: Span::seconds(300), idle: Span::seconds(1800), always: Vec::new() }
    }
}

impl Default for History {
    fn default() -> Self {
        Self { max_age: Span::seconds(30 * 86_400), max_size: ByteSize::mib(64) }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    daemon: Daemon,
    metrics: Metrics,
    history: History,
    findings: Rules,
    stitching: Stitching,
    lookalikes: Lookalikes,
    limits: Limits,
    #[serde(skip_serializing)]
    names: BTreeMap<Peers, Spanned<String>>,
    #[serde(skip_serializing)]
    r#override: Vec<Spanned<Override>>,
    #[serde(skip_serializing)]
    ignore: Vec<Spanned<Ignore>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Override {
    service: Option<Glob>,
    target: Option<TargetPattern>,
    /// Only checked here. Read like this, it would have the defaults where it should have the file's own values.
    #[serde(rename = "findings")]
    _findings: Rules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ignore {
    service: Option<Glob>,
    target: Option<TargetPattern>,
    #[serde(default, deserialize_with = "one_or_more")]
    kind: Vec<Kind>,
    site: Option<Glob>,
    test: Option<Glob>,
    operation: Option<Glob>,
    error: Option<Glob>,
    reason: Option<String>,
}

fn some_probes<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Probe>>, D::Error> {
    let probes = Vec::deserialize(input)?;
    if probes.contains(&Probe::Tls) && !probes.contains(&Probe::Sockets) {
        return Err(Error::custom(r#""tls" needs "sockets" too"#));
    }
    let probes = Some(probes).filter(|probes| probes.iter().any(|&it| it != Probe::Processes));
    probes.map(Some).ok_or_else(|| Error::custom(r#"expected "sockets", "syscalls" or both"#))
}

fn enough_series<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    let count = Some(usize::deserialize(input)?).filter(|count| (200..=100_000).contains(count));
    count.ok_or_else(|| Error::custom("expected a whole number from 200 to 100000"))
}

fn enough_room<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let size = ByteSize::deserialize(input).ok().filter(|&size| size >= ByteSize::kib(64));
    size.ok_or_else(|| Error::custom(r#"expected a size of "64 KiB" or more, such as "100 MB""#))
}

fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Kind>, D::Error> {
    let names = match Value::deserialize(input)? {
        Value::Array(names) if !names.is_empty() => names,
        name => vec![name],
    };
    let kind = |name: &Value| match name.as_str() {
        Some(name) => Kind::deserialize(name.into_deserializer()),
        None => Err(Error::custom(r#"expected a kind of finding, such as "unbounded", or a list of them"#)),
    };
    names.iter().map(kind).collect()
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::of_bytes(&read_bytes(path)?).map_err(|mistake| anyhow!("{}:{mistake}", path.display()))
    }

    /// An error starts with the number of its line.
    pub fn of_bytes(bytes: &[u8]) -> Result<Self, String> {
        let text =
            text_file::decode(bytes).map_err(|line| format!("{line}: this is not UTF-8; save the file as UTF-8"))?;
        Self::parse(&text).map_err(|mistake| mistake.explain(&text))
    }

    pub fn read_or_default(path: Option<&Path>) -> Result<Self> {
        path.map_or_else(|| Ok(Self::default()), Self::read)
    }

    /// For its clients. It may still be running with settings from before a mistake.
    pub fn of_usual_daemon() -> Daemon {
        let Ok(bytes) = read_bytes(USUAL_PATH.as_ref()) else { return Daemon::default() };
        let config = Self::of_bytes(&bytes).inspect_err(|mistake| {
            log::warn!("looking for the daemon in its default places, because of {USUAL_PATH}:{mistake}")
        });
        config.unwrap_or_default().daemon
    }

    fn parse(text: &str) -> Result<Self, Mistake> {
        let (file, raw): (File, Table) = (toml::from_str(text)?, toml::from_str(text)?);
        let File { daemon, metrics, history, findings, stitching, lookalikes, limits, names, r#override, ignore } =
            file;
        let mut plain = Settings::default();
        (plain.stitching, plain.lookalikes, plain.findings, plain.limits) = (stitching, lookalikes, findings, limits);
        let mut settings = plain.clone();
        for (peers, name) in names {
            let is_fit = |it: char| it.is_alphanumeric() || "-_.".contains(it);
            if name.get_ref().is_empty() || name.get_ref() == "other" || !name.get_ref().chars().all(is_fit) {
                return Err(Mistake::at(
                    name.span(),
                    "a name is letters, digits, `-`, `_` and `.`, and is not `other`",
                ));
            }
            settings.names.insert(peers, name.into_inner().into());
        }
        for (place, entry) in r#override.into_iter().enumerate() {
            let (span, Override { service, target, .. }) = (entry.span(), entry.into_inner());
            if place == MOST_OVERRIDES {
                return Err(Mistake::at(span, "there may be at most 1,000 overrides; use `*` to have one match more"));
            }
            if service.is_none() && target.is_none() {
                return Err(Mistake::at(span, "give it a `service` or a `target`"));
            }
            let own = raw.get("findings").cloned().unwrap_or(Table::new().into());
            let mut overridden = plain.clone();
            overridden.findings = merged(own, &raw["override"][place]["findings"]).try_into()?;
            settings.overrides.push((Selector { service, target }, overridden));
        }
        let (mut line, mut counted_to) = (1, 0);
        for entry in ignore {
            let (span, Ignore { service, target, kind, site, test, operation, error, reason }) =
                (entry.span(), entry.into_inner());
            if settings.ignore_rules.len() == MOST_IGNORE_RULES {
                return Err(Mistake::at(
                    span,
                    "there may be at most 10,000 ignore rules; use `*` to have one match more",
                ));
            }
            if [&service, &site, &test, &operation, &error].iter().all(|it| it.is_none())
                && target.is_none()
                && kind.is_empty()
            {
                return Err(Mistake::at(
                    span,
                    "this would ignore everything; give it a `service`, `target`, `kind`, `site`, `test`, `operation` or `error`",
                ));
            }
            line += text.get(counted_to..span.start).unwrap_or_default().matches('\n').count();
            counted_to = span.start;
            let mut rule = IgnoreRule::new(Selector { service, target }, kind);
            (rule.site, rule.test, rule.operation, rule.error) = (site, test, operation, error);
            (rule.reason, rule.line) = (reason, line);
            settings.ignore_rules.push(rule);
        }
        Ok(Self { daemon, metrics, history, settings })
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let bytes = text_file::read(path, LARGEST).map_err(|error| {
        anyhow!("cannot read {name}: {}; `retryscope config defaults` prints one to start from", reason(&error))
    })?;
    bytes.ok_or_else(|| anyhow!("{name} is over 1 MiB, which no config file is; check its name"))
}

fn merged(base: Value, changes: &Value) -> Value {
    let (Value::Table(mut base), Value::Table(changes)) = (base, changes) else { return changes.clone() };
    for (key, change) in changes {
        let value = base.remove(key).map_or_else(|| change.clone(), |old| merged(old, change));
        base.insert(key.clone(), value);
    }
    base.into()
}

#[cfg(test)]
mod tests;
