//! Where in its program an attempt is made: a sample of the calling thread's stack, kept once for each site.
//!
//! A site is known by a hash of the return addresses on the stack. That takes a pass over it, so only attempts that may
//! be retries are looked at, and only so many of them. On a healthy host nothing is.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use retry_ebpf::hash::mix;
use retry_ebpf::samples::{self, CHAIN, Image, Ration, Registers, SAMPLES, STACK_ROOM, Sample, sample_flag};
use retry_ebpf::{MILLISECOND, SECOND};

use crate::goroutines::{self, Chains};
use crate::images::{self, Survey};
use crate::kernel::{Slots, Step, VIEWPOINT, current_task, offset, opaque, read_user, repeat, setting};
use crate::{areas, census, python};

/// The stack is read in parts, since a page that it has never touched cannot be read.
const PART: usize = 512;
const WORDS: usize = PART / 8;
const BURST: u64 = 16;
/// Time between two looks, once a burst is spent.
const FOR_RETRIES: u64 = 100 * MILLISECOND;
const FOR_BYSTANDERS: u64 = SECOND;
const FOR_HEALTHY: u64 = 60 * SECOND;
const FOR_CENSUS: u64 = 4 * MILLISECOND;
const BURST_FOR_CENSUS: u64 = 512;
const FOR_ALL: u64 = 2 * MILLISECOND;
const BURST_FOR_ALL: u64 = 1024;

#[map]
static SITE_SAMPLES: Array<Sample> = Array::with_max_entries(SAMPLES, 0);
/// A program that interrupts a look may spoil it, which costs one site.
#[map]
static SITE_DESK: PerCpuArray<Desk> = PerCpuArray::with_max_entries(1, 0);
/// By the hash that an id is made from.
static IDS: Slots<u64, 4096> = Slots::new(0);
static NEXT: Slots<u32, 1> = Slots::new(0);
/// By process, target and reason.
static RATIONS: Slots<Ration, 4096> = Slots::new(Ration::FULL);
/// Named, so that the compiler does not split it, which old kernels find at odds with its type.
#[unsafe(no_mangle)]
static RATION_OF_ALL: Slots<Ration, 1> = Slots::new(Ration::FULL);

#[repr(C)]
struct Desk {
    registers: Registers,
    base: u64,
    len: u64,
    hash: u64,
    flags: u64,
    part: [u64; WORDS],
    survey: Survey,
    chains: Chains,
}

/// Why an attempt may be worth a look.
#[derive(Clone, Copy)]
pub enum Reason {
    /// It fails, or its thread has just failed at the same thing.
    Retry,
    /// Its target has been failing.
    Bystander,
    None,
}

/// Whether a process's attempt on a target is to be looked at. It uses up a look.
#[inline(always)]
pub fn is_wanted(reason: Reason, pid: u32, target: u64, now: u64) -> bool {
    let interval = match reason {
        _ if setting(&VIEWPOINT.sites) == samples::look::NEVER => return false,
        _ if census::is_on() => FOR_CENSUS,
        Reason::Retry => FOR_RETRIES,
        Reason::Bystander => FOR_BYSTANDERS,
        Reason::None if setting(&VIEWPOINT.sites) == samples::look::AHEAD => FOR_HEALTHY,
        Reason::None => return false,
    };
    let burst = if census::is_on() { BURST_FOR_CENSUS } else { BURST };
    let owner = mix(target ^ interval, pid.into());
    RATIONS.slot(owner).take(owner, now, burst, interval) && RATION_OF_ALL.slot(0).take(0, now, BURST_FOR_ALL, FOR_ALL)
}

/// The id of the sample of the calling thread's site, or zero. `flags` may be `RETURNING`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look(flags: u32) -> u64 {
    // SAFETY: the value is this CPU's, and lives as long as the map.
    let Some(desk) = SITE_DESK.get_ptr_mut(0).map(|desk| unsafe { &mut *desk }) else { return 0 };
    desk.flags = flags.into();
    let Some(image) = images::of_current_task(&mut desk.survey) else { return 0 };
    if images::has_python(image) {
        python::expect();
        let frames = python::walk_python();
        if frames != 0 {
            (desk.hash, desk.flags) = (mix(image.id, frames), sample_flag::PYTHON.into());
            return keep(desk, image.id);
        }
    }
    prepare(desk);
    // A worker of io_uring has no stack in user space.
    if desk.len == 0 {
        return 0;
    }
    desk.hash = mix(mix(image.id, desk.flags), desk.registers.instruction);
    if desk.flags as u32 & sample_flag::GO != 0 {
        repeat(2 * CHAIN as u32, &mut Returns(desk));
    } else {
        repeat((desk.len / 8) as u32, &mut Scan { desk, image });
    }
    keep(desk, image.id)
}

/// Reads the registers, and finds how much stack there is.
#[inline(never)]
fn prepare(desk: &mut Desk) {
    let saved = goroutines::saved_registers();
    let registers = &mut desk.registers;
    (registers.instruction, registers.stack) = (saved.get(offset!(regs_instruction)), saved.get(offset!(regs_stack)));
    (registers.frame, registers.link) = (saved.get(offset!(regs_frame)), saved.get(offset!(regs_link)));
    if let Some(top) = goroutines::stack_top(saved.get(offset!(go_routine)), registers.stack) {
        let has_link = offset!(regs_link) != offset!(regs_stack);
        let caller = if has_link { registers.link } else { read_user(registers.stack) };
        goroutines::follow(&mut desk.chains, registers, caller, top);
        (desk.len, desk.flags) = (size_of_val(&desk.chains.returns) as u64, desk.flags | u64::from(sample_flag::GO));
        return;
    }
    desk.base = registers.stack & !(PART as u64 - 1);
    let end = areas::end_of(&mut desk.survey.search, current_task().address().follow(offset!(task_mm)), desk.base);
    desk.len = end.saturating_sub(desk.base).min(STACK_ROOM as u64);
}

#[inline(always)]
fn entry(id: u64) -> Option<&'static mut Sample> {
    // SAFETY: an array's memory outlives any program run, and a reader can tell an entry that is torn.
    SITE_SAMPLES.get_ptr_mut(samples::index(id, SAMPLES)).map(|sample| unsafe { &mut *sample })
}

#[inline(never)]
fn keep(desk: &Desk, image: u64) -> u64 {
    let known = *IDS.slot(desk.hash);
    if known == samples::id(desk.hash, known as u32, SAMPLES) && entry(known).is_some_and(|sample| sample.id == known) {
        return known;
    }
    let next = NEXT.slot(0);
    *next = next.wrapping_add(1);
    let id = samples::id(desk.hash, *next, SAMPLES);
    let Some(sample) = entry(id) else { return 0 };
    (sample.id_again, sample.id, sample.image, sample.registers) = (0, 0, image, desk.registers);
    (sample.base, sample.len, sample.flags) = (desk.base, desk.len as u32, desk.flags as u32);
    if sample.flags & sample_flag::PYTHON != 0 {
        python::copy(sample);
    } else if sample.flags & sample_flag::GO != 0 {
        let (returns, len) = (desk.chains.returns.as_ptr().cast(), size_of_val(&desk.chains.returns) as u32);
        // SAFETY: the chains are shorter than the room for a stack.
        unsafe { helper::bpf_probe_read_kernel(sample.stack.as_mut_ptr().cast(), len, returns) };
    } else {
        repeat(sample.len / PART as u32, &mut Copying(sample));
    }
    (sample.id_again, sample.id, *IDS.slot(desk.hash)) = (id, id, id);
    id
}

struct Returns<'a>(&'a mut Desk);

impl Step for Returns<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        self.0.hash = mix(self.0.hash, self.0.chains.returns.as_flattened()[opaque(round) % (2 * CHAIN)]);
        true
    }
}

/// Takes in whatever points at code. Leftovers of earlier calls do too, so one site may be sampled a few times.
struct Scan<'a> {
    desk: &'a mut Desk,
    image: &'a Image,
}

impl Step for Scan<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let desk = &mut *self.desk;
        let at = desk.base.wrapping_add(8 * round as u64);
        if round.is_multiple_of(WORDS) {
            // SAFETY: the length is the buffer's.
            unsafe { helper::bpf_probe_read_user(desk.part.as_mut_ptr().cast(), PART as u32, at as *const _) };
        }
        let word = desk.part[opaque(round) % WORDS];
        if at >= desk.registers.stack && images::holds_code(self.image, word) {
            desk.hash = mix(mix(desk.hash, at - desk.registers.stack), word);
        }
        true
    }
}

struct Copying<'a>(&'a mut Sample);

impl Step for Copying<'_> {
    #[inline(always)]
    fn step(&mut self, round: usize) -> bool {
        let from = self.0.base.wrapping_add((round * PART) as u64) as *const _;
        let part = &mut self.0.stack.as_chunks_mut::<PART>().0[opaque(round) % (STACK_ROOM / PART)];
        // SAFETY: the length is the buffer's.
        unsafe { helper::bpf_probe_read_user(part.as_mut_ptr().cast(), PART as u32, from) };
        true
    }
}
