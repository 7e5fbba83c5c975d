//! Uprobes on the functions that the user names: their failures, and the successes that end those.
//!
//! Each call costs two traps, in every process that uses the file. Failures are coalesced like those of system calls.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use retry_ebpf::hash::mix;
use retry_ebpf::returns::{self, Watched};
use retry_ebpf::wire::{AttemptEvent, Pauses, kind, object, outcome};

use crate::kernel::{Address, Slots, current_task, current_task_is_observed, now, offset};
use crate::{clocks, descriptors, outstanding, processes, ring};

#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    key: u64,
    argument: u64,
    start: u64,
    pauses: Pauses,
}

/// By thread and function. Of a recursion, only the innermost call is seen.
static CALLS_IN_HAND: Slots<Call, 4096> = Slots::new(Call { key: 0, argument: 0, start: 0, pauses: Pauses::ZERO });

#[inline(always)]
fn watched(context: &impl EbpfContext) -> Watched {
    // SAFETY: the helper is given the program's context.
    Watched::from_cookie(unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) })
}

#[uprobe]
pub fn function_entry(context: ProbeContext) -> u32 {
    if current_task_is_observed() {
        let (ids, start) = (bpf_get_current_pid_tgid(), now());
        let key = mix(mix(1, ids), watched(&context).number.into());
        let argument = Address(context.as_ptr() as u64).get(offset!(c_arguments[0]));
        *CALLS_IN_HAND.slot(key) =
            Call { key, argument, start, pauses: clocks::read((ids >> 32) as u32, ids as u32, start) };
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
    let (ids, Watched { number, fails_on }) = (bpf_get_current_pid_tgid(), watched(context));
    let key = mix(mix(1, ids), number.into());
    let call = CALLS_IN_HAND.slot(key);
    if call.key != key {
        return;
    }
    call.key = 0;
    let failure = returns::failure(fails_on, Address(context.as_ptr() as u64).get(offset!(regs_result)));
    let (pid, aim) = ((ids >> 32) as u32, mix(mix(3, number.into()), call.argument));
    if failure.is_none() && !outstanding::is_owed(pid, 0, aim, true) {
        return;
    }
    processes::introduce(current_task());
    let value = failure.unwrap_or(0);
    let mut event = AttemptEvent {
        kind: kind::ATTEMPT,
        object: object::FUNCTION,
        outcome: if failure.is_some() { outcome::RETURNED } else { outcome::SUCCESS },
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
    let streak = mix(aim, ids);
    if failure.is_none() {
        ring::end_streak(streak, &mut event);
        ring::send(&event);
        return;
    }
    ring::coalesce(streak, &mut event, |event| {
        descriptors::count(&mut event.descriptors);
        outstanding::grant(pid, aim, 1, event.end);
        ring::send(event)
    });
}
