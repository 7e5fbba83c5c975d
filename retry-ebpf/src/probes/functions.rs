//! Uprobes on the functions that the user names: their failures, and the successes that end those.
//!
//! Each call costs two traps, in every process that uses the file. Failures are coalesced like those of system calls.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::ProbeContext;
use retry_ebpf::context::caller::ONLY_GOROUTINE;
use retry_ebpf::hash::mix;
use retry_ebpf::layout::GO_REGISTERS;
use retry_ebpf::returns::{self, Watched};
use retry_ebpf::samples::sample_flag;
use retry_ebpf::wire::{AttemptEvent, Pauses, kind, object, outcome};

use crate::callers::NOBODY;
use crate::kernel::{Address, current_task, current_task_is_observed, now, offset, opaque, read_user};
use crate::overflow::count_dropped;
use crate::sites::{self, Reason};
use crate::{clocks, descriptors, goroutines, outstanding, processes, ring};

#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    argument: u64,
    /// Zero outside Go.
    goroutine: u64,
    has_returned: u64,
    start: u64,
    pauses: Pauses,
}

/// By thread or goroutine, and function. Of a recursion, only the innermost call is seen.
#[map]
static CALLS_IN_HAND: LruHashMap<u64, Call> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
fn watched(context: &impl EbpfContext) -> Watched {
    // SAFETY: the helper is given the program's context.
    Watched::from_cookie(unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) })
}

/// A goroutine may come back on another thread.
#[inline(always)]
fn caller(ids: u64, watched: &Watched, registers: Address) -> u64 {
    let who = if watched.is_go != 0 { mix(ids >> 32, registers.get(offset!(go_routine))) } else { ids };
    mix(mix(1, who), watched.number.into())
}

#[uprobe]
pub fn function_entry(context: ProbeContext) -> u32 {
    if current_task_is_observed() {
        let (ids, start, watched) = (bpf_get_current_pid_tgid(), now(), watched(&context));
        let registers = Address(context.as_ptr() as u64);
        let (key, mut argument) = (caller(ids, &watched, registers), registers.get(offset!(c_arguments[0])));
        if watched.is_go != 0 {
            let [bottom, top] = read_user::<[u64; 2]>(registers.get(offset!(go_routine)));
            argument = (0..GO_REGISTERS).fold(1, |hash, index| {
                let word = registers.get::<u64>(offset!(go_arguments[index]));
                // A stack moves as it grows, and what lies on it keeps its distance from the top.
                let word = if (bottom..top).contains(&word) { top - word } else { word };
                mix(hash, word * u64::from(watched.request >> index & 1))
            });
        }
        let goroutine = if watched.is_go != 0 { goroutines::id(registers.get(offset!(go_routine))) } else { 0 };
        let call = Call {
            argument,
            goroutine,
            has_returned: 0,
            start,
            pauses: clocks::read((ids >> 32) as u32, ids as u32, start),
        };
        // If it is not there as it returns, its failure is counted as lost.
        let _ = CALLS_IN_HAND.insert(&key, &call, 0);
    }
    0
}

/// At each return instruction. A return probe would change the return address, which kills a program that throws or
/// switches stacks there.
#[uprobe]
pub fn function_end(context: ProbeContext) -> u32 {
    returned(&context);
    0
}

#[inline(always)]
fn returned(context: &impl EbpfContext) {
    let (ids, watched, registers) = (bpf_get_current_pid_tgid(), watched(context), Address(context.as_ptr() as u64));
    let (key, Watched { number, fails_on, result, .. }) = (caller(ids, &watched, registers), watched);
    // A C function's result is where Go has its first.
    let failure =
        returns::failure(fails_on, registers.get(offset!(go_arguments[opaque(result.into()).min(GO_REGISTERS - 1)])));
    let pid = (ids >> 32) as u32;
    // SAFETY: a preallocated map's memory outlives any program run.
    let Some(call) = CALLS_IN_HAND.get_ptr_mut(&key).map(|call| unsafe { &mut *call }) else {
        if failure.is_some() && current_task_is_observed() {
            count_dropped(pid, 1);
        }
        return;
    };
    let aim = mix(mix(3, number.into()), call.argument);
    if core::mem::replace(&mut call.has_returned, 1) != 0
        || (failure.is_none() && !outstanding::is_owed(pid, 0, aim, true))
    {
        return;
    }
    processes::introduce(current_task());
    let value = failure.unwrap_or(0);
    let mut event = AttemptEvent {
        kind: kind::ATTEMPT,
        object: object::FUNCTION,
        outcome: match failure {
            None => outcome::SUCCESS,
            Some(_) if fails_on == returns::fails_on::ERROR => outcome::RETURNED_ERROR,
            Some(_) => outcome::RETURNED,
        },
        code: value as u16,
        syscall: number,
        descriptor: value,
        pid,
        tid: ids as u32,
        start: call.start,
        end: now(),
        detail: call.argument,
        pauses: call.pauses,
        ..AttemptEvent::ZERO
    };
    let streak = mix(aim, if call.goroutine == 0 { ids } else { mix(pid.into(), call.goroutine) });
    if failure.is_none() {
        ring::end_streak(streak, &mut event);
        send(&event, call);
        return;
    }
    ring::coalesce(streak, 0, &mut event, |event| {
        if sites::is_wanted(Reason::Retry, pid, number.into(), event.end) {
            event.site = sites::look(sample_flag::RETURNING);
        }
        descriptors::count(&mut event.descriptors);
        outstanding::grant(pid, aim, 1, event.end);
        send(event, call)
    });
}

#[inline(always)]
fn send(event: &AttemptEvent, call: &Call) -> bool {
    ring::send_with_ranges::<0>(event, &NOBODY, |record| {
        (record.caller.task, record.caller.flags) = (call.goroutine, ONLY_GOROUTINE * u8::from(call.goroutine != 0));
    })
}
