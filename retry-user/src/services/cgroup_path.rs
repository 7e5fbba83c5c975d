//! What a process's cgroup paths say of who owns it.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Unit(String),
    /// Paths hold only ids.
    Container {
        id: String,
        pod: Option<String>,
    },
    Nobody,
}

/// `list` is `/proc/PID/cgroup`. On a v1 host only the older hierarchies have anything to say.
pub fn owner(list: &str) -> Owner {
    let paths = || list.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2));
    paths().find_map(container).or_else(|| paths().find_map(unit)).unwrap_or(Owner::Nobody)
}

fn container(path: &str) -> Option<Owner> {
    let id = path.rsplit('/').find_map(retry_probes::cgroup::container_id)?;
    let pod = path.match_indices("pod").find_map(|(at, _)| {
        let uid = path[at + 3..].split(['/', '.']).next()?;
        let is_uid = uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
        is_uid.then(|| uid.replace('_', "-"))
    });
    Some(Owner::Container { id: id.to_owned(), pod })
}

fn unit(path: &str) -> Option<Owner> {
    let name = path
        .rsplit('/')
        .find(|part| part.ends_with(".service") || part.ends_with(".scope"))?
        .strip_suffix(".service")?;
    // A user's manager holds all that the user runs, and systemd-run makes its names up.
    let suffix = name.strip_prefix("run-").and_then(|rest| rest.strip_prefix(['u', 'r', 'p']));
    let is_made_up = suffix.is_some_and(|rest| {
        rest.contains(char::is_numeric) && rest.chars().all(|it| it.is_ascii_hexdigit() || "-i".contains(it))
    });
    if name.starts_with("user@") || is_made_up {
        return None;
    }
    // Instances are replicas, and their names are often ids.
    Some(Owner::Unit(format!("{}.service", name.find('@').map_or(name, |at| &name[..=at]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_named_and_logins_are_not() {
        for (list, expected) in [
            ("0::/system.slice/billing.service", Some("billing.service")),
            ("0::/system.slice/system-worker.slice/worker@17.service/main", Some("worker@.service")),
            ("0::/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service", Some("sync.service")),
            ("1:name=systemd:/system.slice/old.service\n0::/", Some("old.service")),
            ("0::/user.slice/user-1000.slice/user@1000.service/app.slice/tmux-1.scope", None),
            ("0::/system.slice/run-u42.service", None),
            ("0::/run-backup2.service", Some("run-backup2.service")),
            ("0::/", None),
        ] {
            assert_eq!(owner(list), expected.map_or(Owner::Nobody, |unit| Owner::Unit(unit.into())), "{list}");
        }
    }

    #[test]
    fn each_runtime_gives_its_ids() {
        let (id, uid) = ("ab12".repeat(16), "0f3c9a52-1111-2222-3333-5d1e7c0b9a44");
        let slice =
            format!("kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (path, pod) in [
            (format!("system.slice/docker-{id}.scope"), None),
            (format!("docker/{id}/system.slice/inner.service"), None),
            (format!("{slice}/cri-containerd-{id}.scope"), Some(uid)),
            (format!("{slice}/crio-{id}.scope/container"), Some(uid)),
            (format!("../../kubepods/besteffort/pod{uid}/{id}"), Some(uid)),
        ] {
            assert_eq!(owner(&format!("0::/{path}")), Owner::Container { id: id.clone(), pod: pod.map(str::to_owned) });
        }
    }
}
