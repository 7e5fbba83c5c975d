//! Follows the containers that a command starts through a daemon. They are not its descendants, so the probes are attached to
//! each one's cgroup as that appears. A thread of its own does so, since it races the container's program.

mod added;
mod ownership;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use foldhash::HashSet;
use nix::poll::PollTimeout;
use nix::unistd::Pid;
use retry_core::{Span, Time};
use retry_ebpf::containers::ContainerRequest;
use retry_ebpf::wire::Peer;
use zerocopy::FromBytes;

use self::added::AddedCgroups;
pub use self::ownership::Container;
use self::ownership::Ownership;
use crate::cgroup::{self, Hierarchy};
use crate::host;
use crate::load::take_map;
use crate::threads::{StopSignal, ThreadGuard, locked};

/// A runtime takes some tens of milliseconds from making a cgroup to running the program in it.
const SEARCH_EVERY_MS: u16 = 2;
/// That is kept up for this long after a request. Later, a daemon may still restart a container by itself.
const START_TAKES_AT_MOST: Span = Span::seconds(20);
const LATER_SEARCH_EVERY_MS: u16 = 100;
const MOST_DAEMONS: usize = 16;
/// Of containers in a report, which has to fit in one entry of a recording.
const MOST_LISTED: usize = 200;

/// The thread ends with this.
pub struct Containers {
    state: Arc<Mutex<State>>,
    _thread: ThreadGuard,
}

struct State {
    hierarchy: Hierarchy,
    added: AddedCgroups,
    ownership: Ownership,
    /// The sockets on which the command has spoken of containers. Until there is one, nothing is searched for.
    daemons: Vec<Peer>,
    /// The containers that it has asked for and that have yet to be found, with when it asked.
    awaited: Vec<(String, Time)>,
    /// The inodes of the containers' cgroups at the last search.
    known: HashSet<u64>,
}

impl Containers {
    pub fn follow(ebpf: Arc<Mutex<Ebpf>>) -> Result<Self> {
        let (scope, hierarchy) = (take_map(&mut locked(&ebpf), "SCOPE")?, Hierarchy::find()?);
        let requests = take_map(&mut locked(&ebpf), "CONTAINER_REQUESTS")?;
        let state = Arc::new(Mutex::new(State {
            known: hierarchy.containers().into_iter().map(|it| it.inode).collect(),
            hierarchy,
            added: AddedCgroups::new(ebpf, scope),
            ownership: Ownership::default(),
            daemons: Vec::new(),
            awaited: Vec::new(),
        }));
        let shared = state.clone();
        let thread = ThreadGuard::spawn("containers", move |stop| follow(&shared, requests, &stop))?;
        Ok(Self { state, _thread: thread })
    }

    pub fn add_cgroup(&self, path: &Path) -> Result<()> {
        locked(&self.state).added.add(path)
    }

    pub fn list(&self) -> Vec<Container> {
        locked(&self.state).ownership.containers().into_iter().take(MOST_LISTED).collect()
    }

    pub fn daemons(&self) -> Vec<Peer> {
        locked(&self.state).daemons.clone()
    }

    pub fn members(&self) -> Vec<Pid> {
        let paths: Vec<PathBuf> = locked(&self.state).added.paths().map(Path::to_owned).collect();
        paths.iter().flat_map(|path| cgroup::members(path)).collect()
    }
}

fn follow(state: &Mutex<State>, mut requests: RingBuf<MapData>, stop: &StopSignal) {
    let mut pause = PollTimeout::NONE;
    while stop.wait_for(requests.as_fd(), pause) {
        let mut state = locked(state);
        while let Some(Ok(request)) = requests.next().map(|it| ContainerRequest::read_from_bytes(&it).map_err(drop)) {
            state.take(&request);
        }
        state.search();
        pause = if state.awaited.is_empty() { LATER_SEARCH_EVERY_MS } else { SEARCH_EVERY_MS }.into();
    }
}

impl State {
    fn take(&mut self, request: &ContainerRequest) {
        if self.daemons.len() < MOST_DAEMONS && !self.daemons.contains(&request.peer) {
            self.daemons.push(request.peer);
        }
        let Some((container, is_start)) = ownership::subject_of(&request.head) else { return };
        self.ownership.note(container, is_start, Time(request.at));
        if is_start {
            self.awaited.truncate(MOST_LISTED);
            self.awaited.insert(0, (container.into(), Time(request.at)));
        }
    }

    fn search(&mut self) {
        let present = self.hierarchy.containers();
        for found in &present {
            let is_new = !self.known.contains(&found.inode);
            if is_new || (self.ownership.is_asked_for(&found.id) && !self.ownership.is_settled(&found.id)) {
                let running_since = cgroup::members(&found.path).into_iter().filter_map(host::started_by).min();
                // A daemon that is the command's own descendant may keep its containers below it.
                let is_watched = self.hierarchy.is_of_a_run(&found.path);
                let watch = || if is_watched { Ok(()) } else { self.added.add(&found.path) };
                self.ownership.found(&found.id, running_since, watch);
                self.awaited.retain(|(asked, _)| !found.id.starts_with(asked));
            }
        }
        self.known = present.into_iter().map(|it| it.inode).collect();
        self.awaited.retain(|(_, at)| host::now() - *at < START_TAKES_AT_MOST);
    }
}
