//! The thread that opens a sample's files and hands both to the reader, a process that it starts when there is work.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use clap::ValueEnum;
use retry_core::model::{Cache, Origin, Runtime};
use retry_core::{Frame, SiteId, Trace};
use retry_ebpf::samples::{CHAIN, Image, Mapping, Sample, sample_flag};
use retry_symbols::command_line;
use retry_symbols::stacks::question::{self, Code, MOST_FILES, Question, Stack};
use retry_symbols::{Identity, Opened};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::thread::CapabilitySet;

use super::{Answer, Audience, Job, files, python};
use crate::host::{self, Namespaces};

/// The reader's memory goes back once it has been idle for this long.
const IDLE: Duration = Duration::from_secs(10);
const MOST_CRASH_COUNTS: usize = 256;
/// In a daemon, work may go on for this long at a stretch, and beyond that takes one part in so many of the time.
const LONGEST_STRETCH: Duration = Duration::from_secs(2);
const PARTS: u32 = 50;

struct Reader {
    process: Child,
    socket: Option<OwnedFd>,
}

struct Worker {
    audience: Audience,
    mount_namespace: Option<u32>,
    began: SystemTime,
    reader: Option<Reader>,
    /// How many fresh readers have died on each program.
    crash_counts: Cache<Option<Identity>, u32, MOST_CRASH_COUNTS>,
}

pub fn run(audience: Audience, jobs: &Receiver<Job>, answers: &Sender<(SiteId, Answer)>) {
    let opening = CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE | CapabilitySet::CHECKPOINT_RESTORE;
    if audience == Audience::Daemon
        && let Err(error) = host::keep_only(opening | CapabilitySet::SETUID | CapabilitySet::SETGID)
    {
        return log::warn!("going on without call sites: {error:#}");
    }
    let mount_namespace = Namespaces::own().ok().map(|own| own.mount);
    let mut worker =
        Worker { audience, mount_namespace, began: SystemTime::now(), reader: None, crash_counts: Cache::default() };
    let mut rested_at = Instant::now();
    loop {
        let job = match jobs.recv_timeout(if worker.reader.is_some() { IDLE } else { Duration::MAX }) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => {
                worker.reader = None;
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let began = Instant::now();
        let _ = answers.send(match job {
            Job::Sampled(sample, image) => (SiteId(sample.id), worker.locate(&sample, &image)),
            Job::Noted(site, frames) => (site, worker.describe(frames)),
        });
        rested_at = rested_at.max(began) + began.elapsed() * PARTS;
        if audience == Audience::Daemon {
            std::thread::sleep(rested_at.saturating_duration_since(Instant::now() + LONGEST_STRETCH * PARTS));
        }
    }
}

impl Worker {
    fn describe(&mut self, frames: Vec<Frame>) -> Answer {
        let question = Question {
            stack: Stack::Interpreted { frames, python: None },
            is_returning: false,
            code: Vec::new(),
            perf_map: None,
            is_interpreter: true,
            script: None,
            wants_lines: false,
            scripts_as_of: Some(self.began),
        };
        self.ask(question, &[]).unwrap_or_default()
    }

    fn locate(&mut self, sample: &Sample, image: &Image) -> Answer {
        let mappings = image.mappings.get(..image.count as usize).unwrap_or_default();
        let (trace, mut origin) = self.read(sample, image, mappings);
        origin.runtime = mappings.iter().find_map(|mapping| runtime(image, mapping));
        (trace, origin)
    }

    fn read(&mut self, sample: &Sample, image: &Image, mappings: &[Mapping]) -> Answer {
        let program = mappings.first().map(|program| files::seen_path(image, program)).unwrap_or_default();
        let is_interpreter = command_line::is_interpreter(&program.file_name().unwrap_or_default().to_string_lossy());
        // The last word may have been cut.
        let arguments = &image.arguments[..image.arguments.iter().rposition(|&byte| byte == 0).unwrap_or(0)];
        let script = command_line::script(arguments);
        let mut opened: Vec<_> = files::perf_map(image, self.mount_namespace).into_iter().collect();
        let unread = Trace {
            call_site: script.filter(|_| is_interpreter).map(|it| Frame::script(it).into()),
            ..Trace::default()
        };
        let (unread, is_python) = ((unread, Origin::default()), sample.flags & sample_flag::PYTHON != 0);
        if is_interpreter && opened.is_empty() && !is_python {
            return unread;
        }

        let (perf_map, words) = ((!opened.is_empty()).then_some(0), words(sample));
        let is_used = |mapping: &Mapping| match is_python {
            true => runtime(image, mapping) == Some(Runtime::Python),
            false => words.iter().any(|word| (mapping.start..=mapping.end).contains(word)),
        };
        let used = mappings.iter().enumerate().filter(|&(place, mapping)| place == 0 || is_used(mapping));
        let code = used.take(MOST_FILES - 1).map(|(place, mapping)| Code {
            start: mapping.start,
            end: mapping.end,
            offset: mapping.first_page.wrapping_mul(rustix::param::page_size() as u64),
            path: files::seen_path(image, mapping).to_string_lossy().into_owned(),
            is_program: place == 0,
            file: files::open(image, mapping).map(|file| {
                opened.push(file);
                opened.len() - 1
            }),
        });
        let question = Question {
            stack: stack(sample),
            is_returning: sample.flags & sample_flag::RETURNING != 0,
            code: code.collect(),
            perf_map,
            is_interpreter,
            script: script.map(str::to_owned),
            wants_lines: !is_python,
            scripts_as_of: Some(self.began).filter(|_| self.mount_namespace == Some(image.mount_namespace)),
        };
        self.ask(question, &opened).unwrap_or(unread)
    }

    /// A reader may die of what earlier programs have left in its memory, of debug information, or of any other part.
    fn ask(&mut self, mut question: Question, files: &[Opened]) -> Option<Answer> {
        let program = match question.code.first() {
            Some(program) => Some(files[program.file?].identity),
            None => None,
        };
        let descriptors: Vec<_> = files.iter().map(|opened| opened.file().as_fd()).collect();
        loop {
            let (crashes, is_fresh) = (self.crash_counts.get(&program).copied().unwrap_or(0), self.reader.is_none());
            if crashes > 1 {
                return None;
            }
            question.wants_lines &= crashes == 0;
            let reader = self.reader.take().or_else(|| Reader::start(self.audience))?;
            let socket = reader.socket.as_ref()?;
            let sent = question::send(socket, &question, &descriptors);
            if let Some((answer, _)) = sent.ok().and_then(|()| question::receive(socket)) {
                self.reader = Some(reader);
                return Some(answer);
            }
            let path = question.code.first().map_or("a script", |program| &program.path);
            log::debug!("{} was too much for the reader of call sites", path.escape_debug());
            self.crash_counts.insert(program, crashes + u32::from(is_fresh));
        }
    }
}

fn runtime(image: &Image, mapping: &Mapping) -> Option<Runtime> {
    let path = files::seen_path(image, mapping);
    let name = path.file_name()?.to_str()?;
    match name.strip_prefix("lib").unwrap_or(name).split(|it: char| !it.is_ascii_alphabetic()).next()? {
        "python" => Some(Runtime::Python),
        "node" | "nodejs" => Some(Runtime::Node),
        "jvm" => Some(Runtime::Jvm),
        _ => None,
    }
}

fn words(sample: &Sample) -> Vec<u64> {
    let bytes = sample.stack.get(..sample.len as usize).unwrap_or_default();
    let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
    words.chain([sample.registers.instruction, sample.registers.link]).collect()
}

fn stack(sample: &Sample) -> Stack {
    let (registers, instruction) = (&sample.registers, sample.registers.instruction);
    if sample.flags & sample_flag::GO != 0 {
        let chain = |skipped| words(sample).into_iter().skip(skipped).take(CHAIN).take_while(|&it| it != 0).collect();
        return Stack::Go { instruction, running: chain(0), waiting: chain(CHAIN) };
    }
    let bytes = sample.stack.get(..sample.len as usize).unwrap_or_default().to_vec();
    if sample.flags & sample_flag::PYTHON != 0 {
        return Stack::Interpreted { frames: python::frames(&bytes), python: Some(sample.base as u8) };
    }
    Stack::Raw {
        instruction,
        stack: registers.stack,
        frame: registers.frame,
        link: registers.link,
        base: sample.base,
        bytes,
    }
}

impl Reader {
    fn start(audience: Audience) -> Option<Self> {
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).ok()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("retryscope").args(["read-stacks", audience.to_possible_value()?.get_name()]);
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let process =
            command.spawn().inspect_err(|error| log::debug!("cannot start the reader of call sites: {error}"));
        Some(Self { process: process.ok()?, socket: Some(ours) })
    }
}

impl Drop for Reader {
    /// It ends when its socket does.
    fn drop(&mut self) {
        self.socket = None;
        let _ = self.process.wait();
    }
}
