//! Turns stack samples into frames. What it parses comes from observed programs, so run it in a process of its own, with
//! no privileges and with a limit on memory. It is given its files open.

pub mod interpreted;
mod jit;
mod module;
mod ownership;
pub mod question;
mod redact;
mod source;
mod unwind;

use std::fs::File;
use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;
use nix::unistd::alarm;
use retry_core::model::Origin;
use retry_core::{Frame, Trace};

use self::module::Module;
use self::ownership::Owner;
use self::question::{Code, Question, Stack};
use self::source::Sources;
use crate::binary::Identity;

const SECONDS_FOR_ONE: u32 = 10;
const MOST_MODULES: usize = 512;
const MOST_FRAMES: usize = 48;
const LONGEST_TEXT: usize = 300;

/// Code with what is known of its file.
struct Loaded<'a> {
    code: &'a Code,
    module: Option<Rc<Module>>,
}

/// Answers questions on stdin, a socket, until it closes. One that takes too long ends the process, by SIGALRM.
///
/// Source files and separate debug files are opened only if it `may_open_files`.
pub fn serve(may_open_files: bool) -> Result<()> {
    let mut modules: HashMap<(Identity, bool), Option<Rc<Module>>> = HashMap::default();
    let mut sources = may_open_files.then(Sources::default);
    while modules.len() < MOST_MODULES
        && let Some((question, files)) = question::receive::<Question>(std::io::stdin())
    {
        alarm::set(SECONDS_FOR_ONE);
        let files: Vec<_> = files.into_iter().map(File::from).collect();
        let load = |code: &Code| {
            let file = files.get(code.file?)?;
            let wants_lines = question.wants_lines && ownership::of_binary(code, &question) == Owner::Program;
            let beside = may_open_files.then_some(code.path.as_ref());
            let key = (Identity::of(&file.metadata().ok()?), wants_lines);
            modules.entry(key).or_insert_with(|| Module::read(file, wants_lines, beside).map(Rc::new)).clone()
        };
        let loaded = question.code.iter().map(load).zip(&question.code).map(|(module, code)| Loaded { code, module });
        let perf_map = question.perf_map.and_then(|place| files.get(place));
        let answer = answer(&question, &loaded.collect::<Vec<_>>(), perf_map, sources.as_mut());
        alarm::cancel();
        question::send(std::io::stdin(), &answer, &[])?;
    }
    Ok(())
}

fn answer(
    question: &Question,
    loaded: &[Loaded],
    perf_map: Option<&File>,
    sources: Option<&mut Sources>,
) -> (Trace, Origin) {
    let mut origin = Origin::default();
    let (frames, chosen) = match &question.stack {
        Stack::Interpreted { frames, python } => {
            let is_borne_out =
                |minor| loaded.iter().any(|it| it.module.as_ref().and_then(|it| it.python()) == Some(minor));
            let mut frames = if python.is_none_or(is_borne_out) { frames.clone() } else { Vec::new() };
            let chosen = interpreted::choose(&mut frames);
            origin.test = interpreted::python_test(&frames).map(Into::into);
            (frames, chosen)
        }
        _ => {
            let (frames, chosen) = native_frames(question, loaded, perf_map);
            origin.test = ownership::go_test(&frames).map(Into::into);
            (frames, chosen)
        }
    };
    // The frames around the call site matter most.
    let skipped = chosen.unwrap_or(0).saturating_sub(MOST_FRAMES * 3 / 4);
    let stack: Vec<_> = frames.into_iter().skip(skipped).take(MOST_FRAMES).map(bounded).collect();
    let mut call_site = chosen.map(|place| stack[place - skipped].clone());
    if let Some(sources) = sources {
        let as_of = |frame: &Frame| match loaded.iter().find(|it| frame.binary.as_ref() == Some(&it.code.path)) {
            Some(binary) => binary.module.as_ref()?.built,
            None => question.scripts_as_of,
        };
        let mut read = |frame: &Frame| Some((sources.read(frame.file.as_deref()?, as_of(frame)?)?, frame.line?));
        call_site.iter_mut().for_each(|site| site.source = read(site).and_then(|(source, line)| source.line(line)));
        origin.in_loop = stack
            .iter()
            .position(|frame| frame.own && read(frame).is_some_and(|(source, line)| source.is_in_loop(line)));
    }
    let call_site = call_site.or_else(|| question.script.as_deref().map(Frame::script));
    (Trace { call_site: call_site.map(Into::into), stack: stack.into() }, origin)
}

/// With the call site's place among them.
fn native_frames(question: &Question, loaded: &[Loaded], perf_map: Option<&File>) -> (Vec<Frame>, Option<usize>) {
    // The address after a call, or after a system call, may be the first of the next line.
    let calls = |returns: &[u64]| returns.iter().map(|address| address.wrapping_sub(1)).collect::<Vec<_>>();
    let (instruction, returns, waiting) = match &question.stack {
        Stack::Go { instruction, running, waiting } => (*instruction, running.clone(), &waiting[..]),
        raw @ Stack::Raw { instruction, .. } => (*instruction, unwind::returns(raw, loaded), &[][..]),
        Stack::Interpreted { .. } => return (Vec::new(), None),
    };
    let addresses = [vec![instruction.wrapping_sub((!question.is_returning).into())], calls(&returns), calls(waiting)];
    let jitted = perf_map.map(|file| jit::names(file, &addresses.concat())).unwrap_or_default();
    let describe = |address| match jitted.get(&address) {
        Some(name) => vec![jit::frame(name, question.is_interpreter)],
        None => frames_at(address, question, loaded),
    };
    let [innermost, callers, waiting] = addresses.map(|part| part.into_iter().flat_map(describe).collect());
    let mut frames = ownership::stack(innermost, callers, waiting, question.is_returning);
    let chosen = ownership::choose(&mut frames, question.is_interpreter);
    (frames.into_iter().map(|(frame, _)| frame).collect(), chosen)
}

/// One for each function that has been inlined there, innermost first.
fn frames_at(address: u64, question: &Question, loaded: &[Loaded]) -> Vec<(Frame, Owner)> {
    let Some(Loaded { code, module }) = loaded.iter().find(|it| (it.code.start..it.code.end).contains(&address)) else {
        return Vec::new();
    };
    let linked = module.as_ref().and_then(|module| module.linked_address(address - code.start + code.offset));
    let (mut frames, is_go) = module.as_ref().zip(linked).map(|(module, at)| module.frames(at)).unwrap_or_default();
    frames.resize_with(frames.len().max(1), Frame::default);
    let build_id = module.as_ref().and_then(|module| module.build_id.clone());
    let describe = |frame| {
        let frame = Frame { binary: Some(code.path.clone()), build_id: build_id.clone(), offset: linked, ..frame };
        let is_linked_in = |name| module.as_ref().is_some_and(|module| module.has_dependency(name));
        let owner = ownership::of_binary(code, question).min(ownership::of_code(&frame, is_go, is_linked_in));
        (frame, owner)
    };
    frames.into_iter().map(describe).collect()
}

fn bounded(mut frame: Frame) -> Frame {
    for text in [&mut frame.function, &mut frame.file, &mut frame.binary].into_iter().flatten() {
        if text.len() > LONGEST_TEXT {
            text.replace_range(text.floor_char_boundary(LONGEST_TEXT).., "…");
        }
    }
    frame
}
