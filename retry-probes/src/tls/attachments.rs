//! The uprobes that are in place: on a file for one process, or for all that use it.

use std::fs;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use foldhash::HashMap;
use retry_ebpf::wire::tls_call;
use retry_symbols::Identity;

use super::files::Library;
use super::points::Point;
use crate::threads::locked;

/// Each takes about a dozen descriptors.
const MOST_ATTACHED: usize = 56;

/// A process's id in our own namespace, or None for every process.
pub type Whom = Option<NonZeroU32>;

pub struct Attachments {
    ebpf: Arc<Mutex<Ebpf>>,
    links: HashMap<(Whom, Identity), Vec<UProbeLink>>,
    made: u32,
}

impl Attachments {
    pub fn new(ebpf: Arc<Mutex<Ebpf>>) -> Self {
        Self { ebpf, links: HashMap::default(), made: 0 }
    }

    pub fn add(&mut self, whom: Whom, library: &Library) -> Result<()> {
        let key = (whom, library.file.identity);
        if !self.links.contains_key(&key) && self.links.len() < MOST_ATTACHED {
            self.made = self.made.wrapping_add(1);
            let name = fs::read_link(library.file.path()).unwrap_or_default();
            let links = library.points.iter().map(|point| self.attach(whom, library, point)).collect::<Result<_>>();
            self.links.insert(key, links.with_context(|| format!("cannot probe TLS in {name:?}"))?);
            log::debug!("probing TLS in {name:?} for {}", whom.map_or("all".into(), |pid| pid.to_string()));
        }
        Ok(())
    }

    /// Takes out those that are not wanted. They go on working until they are dropped, which takes the kernel a while.
    pub fn remove(&mut self, is_wanted: impl Fn(Whom, Identity) -> bool) -> Vec<UProbeLink> {
        self.links.extract_if(|&(whom, file), _| !is_wanted(whom, file)).flat_map(|(_, links)| links).collect()
    }

    fn attach(&self, whom: Whom, library: &Library, point: &Point) -> Result<UProbeLink> {
        let mut ebpf = locked(&self.ebpf);
        let program: &mut UProbe = crate::load::program_mut(&mut ebpf, point.program)?;
        let cookie = Some(point.kind | u64::from(self.made) << tls_call::BITS);
        let link = program.attach(
            UProbeAttachPoint { location: point.offset.into(), cookie },
            library.file.path(),
            whom.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess),
        )?;
        Ok(program.take_link(link)?)
    }
}
