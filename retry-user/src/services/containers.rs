//! Names for containers' ids, from the kubelet's log folders, and Docker's and Podman's metadata. Replicas get one name.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;

use foldhash::HashMap;
use retry_core::model::Cache;
use retry_core::{Span, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MOST_REMEMBERED: usize = 4096;
const MOST_LISTED: usize = 10_000;
const LARGEST_METADATA: u64 = 4 << 20;
const LOOK_AGAIN_AFTER: Span = Span::seconds(1);

pub struct Containers {
    root: PathBuf,
    /// By id, with when it was looked up.
    known: Cache<String, (Option<String>, Time), MOST_REMEMBERED>,
}

/// The file also holds the container's environment, which is never kept.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerMetadata {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    labels: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct PodmanEntry {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

impl Containers {
    pub fn under(root: PathBuf) -> Self {
        Self { root, known: Cache::default() }
    }

    pub fn name(&mut self, id: &str, pod: Option<&str>, now: Time) -> Option<String> {
        if let Some((name, _)) = self.known.get(id).filter(|(name, at)| name.is_some() || now - *at < LOOK_AGAIN_AFTER)
        {
            return name.clone();
        }
        let name = self.by_container_log(id).or_else(|| self.by_docker(id)).or_else(|| self.by_pod_logs(pod?));
        let name = name.or_else(|| self.by_podman(id));
        self.known.insert(id.to_owned(), (name.clone(), now));
        name
    }

    fn list(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.take(MOST_LISTED).filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// `POD_NAMESPACE_CONTAINER-ID.log`
    fn by_container_log(&self, id: &str) -> Option<String> {
        let ending = format!("-{id}.log");
        self.list("var/log/containers").find_map(|file| {
            let (pod, rest) = file.strip_suffix(&ending)?.split_once('_')?;
            let (namespace, container) = rest.split_once('_')?;
            Some(format!("{namespace}/{}/{container}", workload(pod)))
        })
    }

    /// `NAMESPACE_POD_UID/CONTAINER`, which tells the container only if the pod has just one.
    fn by_pod_logs(&self, uid: &str) -> Option<String> {
        self.list("var/log/pods").find_map(|folder| {
            let (namespace, pod) = folder.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
            let containers: Vec<_> = self.list(&format!("var/log/pods/{folder}")).collect();
            let container = if let [only] = &containers[..] { format!("/{only}") } else { String::new() };
            Some(format!("{namespace}/{}{container}", workload(pod)))
        })
    }

    /// Each storage driver has its own lists.
    fn by_podman(&self, id: &str) -> Option<String> {
        const STORAGE: &str = "var/lib/containers/storage";
        let folders = self.list(STORAGE).filter(|name| name.ends_with("-containers"));
        let lists =
            folders.flat_map(|it| ["", "volatile-"].map(|kind| format!("{STORAGE}/{it}/{kind}containers.json")));
        let mut all = lists.filter_map(|path| self.read::<Vec<PodmanEntry>>(&path)).flatten();
        Some(without(all.find(|entry| entry.id == id)?.names.first()?, is_number).into())
    }

    fn read<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let file = File::open(self.root.join(path)).ok()?;
        serde_json::from_reader(BufReader::new(file.take(LARGEST_METADATA))).ok()
    }

    fn by_docker(&self, id: &str) -> Option<String> {
        let DockerMetadata { name, config } = self.read(&format!("var/lib/docker/containers/{id}/config.v2.json"))?;
        let label = |key: &str| config.labels.as_ref()?.get(key).map(String::as_str);
        let kubernetes = || {
            let (namespace, pod) = (label("io.kubernetes.pod.namespace")?, label("io.kubernetes.pod.name")?);
            Some(format!("{namespace}/{}/{}", workload(pod), label("io.kubernetes.container.name")?))
        };
        let compose =
            || Some(format!("{}/{}", label("com.docker.compose.project")?, label("com.docker.compose.service")?));
        let swarm = || label("com.docker.swarm.service.name").map(str::to_owned);
        kubernetes()
            .or_else(compose)
            .or_else(swarm)
            .or_else(|| Some(without(name.trim_start_matches('/'), is_number).into()))
    }
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn without(name: &str, is_suffix: impl Fn(&str) -> bool) -> &str {
    name.rsplit_once(['-', '_']).filter(|(_, last)| is_suffix(last)).map_or(name, |(rest, _)| rest)
}

/// A pod's name without what its controller added: `-7d9f8b6c5d-x2x9k`, `-29311440-x2x9k`, `-x2x9k` or `-0`.
fn workload(pod: &str) -> &str {
    // Kubernetes makes its suffixes without vowels, so that they spell nothing.
    let is_made_up = |word: &str| word.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
    match without(pod, |last| last.len() == 5 && is_made_up(last)) {
        rest if rest == pod => without(pod, is_number),
        rest => without(rest, |last| is_number(last) || ((6..=10).contains(&last.len()) && is_made_up(last))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_have_one_name() {
        let pods = [
            "orders-api-7d9f8b6c5d-x2x9k",
            "orders-api-29311440-x2x9k",
            "orders-api-x2x9k",
            "orders-api-12",
            "orders-api",
        ];
        assert_eq!(pods.map(workload), ["orders-api"; 5]);
        assert_eq!(workload("redis-cache"), "redis-cache");
    }

    #[test]
    fn ids_are_named_from_what_runtimes_leave_on_disk() {
        let mut containers = Containers::under(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/host").into());
        let mut name = |digit: &str, pod| containers.name(&digit.repeat(64), pod, Time(0));
        assert_eq!(name("a", None).as_deref(), Some("shop/orders-api/istio-proxy"));
        assert_eq!(name("b", Some("0f3c9a52-1111-2222-3333-5d1e7c0b9a44")).as_deref(), Some("data/postgres/db"));
        assert_eq!(name("c", None).as_deref(), Some("shop/worker"));
        assert_eq!(name("d", None).as_deref(), Some("cache"));
        assert_eq!(name("e", None), None);
        assert_eq!(name("f", None).as_deref(), Some("shop-mailer"));
    }
}
