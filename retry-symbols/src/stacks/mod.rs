//! Turns stack samples into frames. What it parses comes from observed programs, so run it in a process of its own, with
//! no privileges and with a limit on memory. It is given its files open.

mod jit;
mod module;
mod ownership;
pub mod question;
mod source;
mod unwind;

use std::fs::File;
use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;
use nix::unistd::alarm;
use retry_core::{Frame, Trace};

use self::module::Module;
use self::ownership::Owner;
use self::question::{Code, Question, Stack};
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
        let trace = trace(&question, &loaded.collect::<Vec<_>>(), perf_map, may_open_files);
        alarm::cancel();
        question::send(std::io::stdin(), &trace, &[])?;
    }
    Ok(())
}

fn trace(question: &Question, loaded: &[Loaded], perf_map: Option<&File>, may_open_files: bool) -> Trace {
    // The address after a call, or after a system call, may be the first of the next line.
    let calls = |returns: &[u64]| returns.iter().map(|address| address.wrapping_sub(1)).collect::<Vec<_>>();
    let (instruction, returns, waiting) = match &question.stack {
        Stack::Go { instruction, running, waiting } => (*instruction, running.clone(), &waiting[..]),
        raw @ Stack::Raw { instruction, .. } => (*instruction, unwind::returns(raw, loaded), &[][..]),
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
    let mut stack: Vec<_> = frames.into_iter().map(|(frame, _)| bounded(frame)).collect();
    let mut call_site = chosen.map(|place| stack[place].clone());
    if let Some(site) = call_site.as_mut().filter(|_| may_open_files) {
        let built = loaded
            .iter()
            .find(|it| site.binary.as_ref() == Some(&it.code.path))
            .and_then(|it| it.module.as_ref()?.built);
        let place = site.file.as_deref().zip(site.line).zip(built);
        site.source = place.and_then(|((file, line), built)| source::line(file.as_ref(), line, built));
    }
    // The frames around the call site matter most.
    stack.drain(..chosen.unwrap_or(0).saturating_sub(MOST_FRAMES * 3 / 4));
    stack.truncate(MOST_FRAMES);
    let call_site = call_site.or_else(|| question.script.as_deref().map(Frame::script));
    Trace { call_site: call_site.map(Into::into), stack: stack.into() }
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
        let owner = ownership::of_binary(code, question).min(ownership::of_code(&frame, is_go));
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
