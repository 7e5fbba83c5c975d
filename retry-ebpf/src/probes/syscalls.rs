//! `sys_exit`: local failures that mean "try again", spins of any other failure, and waits on timers.
//!
//! This is the one hook that every system call on the host pays for, so a success that nobody waits for leaves after
//! two table reads. There is no `sys_enter` hook, which would double that cost: the arguments are still in the saved
//! registers at exit.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::BtfTracePointContext;
use retry_ebpf::MILLISECOND;
use retry_ebpf::calls::{operand, role};
use retry_ebpf::context::CallerEvent;
use retry_ebpf::errno::*;
use retry_ebpf::hash::mix;
use retry_ebpf::suspect::{Activity, Suspect};
use retry_ebpf::wire::{AttemptEvent, flag, kind, object, outcome};

use crate::call::Call;
use crate::kernel::{Slots, Typed, current_task, current_task_is_observed, now, offset};
use crate::objects::{self, Object};
use crate::sites::{self, Reason};
use crate::{
    callers, clocks, connection, descriptors, following, hook, incoming, locks, notes, outstanding, processes, ring,
    timers, transfers, unix, unix_names, watch,
};

/// By thread and call, each of which may use either of a pair.
static SUSPECTS: Slots<Suspect, 4096> = Slots::new(Suspect::ZERO);

/// By thread: the signature of its last failure, and its object.
static IDENTIFIED: Slots<(u64, Object), 1024> = Slots::new((0, Object::NONE));
static REPEATS: Slots<Repeats, 1024> = Slots::new(Repeats { aim: 0, since: 0, tid: 0, count: 0 });

/// The event in hand, which is too big for the stack of old kernels. `sys_exit` never nests.
#[map]
static EVENT: PerCpuArray<Record> = PerCpuArray::with_max_entries(1, 0);

const END_OF_FILE: u16 = 0;
const NO_ERROR: u32 = u32::MAX;
const NOT_WAITING: u64 = u64::MAX;
const FEW_REPEATS: u32 = 8;
const QUICK_REPEAT: u64 = 5 * MILLISECOND;
const SUSPECTED_ON_EXISTING: u8 = 2;
/// Beside either suspicion: nothing has succeeded since its object was identified.
const ONLY_FAILURES: u8 = 0x80;

#[derive(Clone, Copy)]
#[repr(C)]
struct Repeats {
    aim: u64,
    since: u64,
    tid: u32,
    count: u32,
}

#[repr(C)]
struct Record {
    event: AttemptEvent,
    caller: CallerEvent,
}

enum Verdict {
    Harmless,
    Attempt,
    Spin,
}

#[btf_tracepoint(function = "sys_exit")]
pub fn syscall_exit(context: BtfTracePointContext) -> i32 {
    let result: i64 = context.arg(1);
    let ids = bpf_get_current_pid_tgid();
    let (pid, tid) = ((ids >> 32) as u32, ids as u32);
    let attached_since = hook::attached_since();
    let unwatched = watch::of(pid).is_idle(attached_since) && watch::of(tid).suspected == 0;
    if (result > 0 && unwatched) || attached_since == 0 {
        return 0;
    }
    let Some(call) = Call::of(Typed(context.arg(0)), result, ids) else { return 0 };
    let class = call.class;
    let zero_matters = matches!(class.role, role::READ | role::CONNECT | role::FIRST_TIMED..);
    if (result == 0 && unwatched && !zero_matters) || class.role == role::IGNORED {
        return 0;
    }
    if !unwatched && watch::of(pid).is_followed() && following::system_call(pid) && is_observed() {
        match class.role {
            role::EPOLL | role::EPOLL_PRECISE => incoming::polled(tid),
            _ => incoming::on_exit(&call),
        }
    }
    match result {
        _ if result == -i64::from(ENOTDIR) && notes::are_read() && is_observed() && notes::take(&call) => {}
        -4095..0 if class.role != role::FUTEX => failed(&call, -result as u16),
        _ if !is_observed() => {}
        _ if class.role >= role::FIRST_TIMED => {
            // While it waited, another thread may have put a new connection under the same descriptor.
            watch::of(tid).suspected &= !ONLY_FAILURES;
            timers::on_exit(&call)
        }
        0 if class.role == role::READ => failed(&call, END_OF_FILE),
        _ => succeeded(&call),
    }
    if let Some(program) = if unix::concerns(&call) { Some(transfers::UNIX_CALL) } else { notes::plaintext(&call) } {
        transfers::hand_over(&context, program);
    }
    notes::use_up(&call);
    0
}

#[inline(always)]
pub fn is_observed() -> bool {
    current_task_is_observed() && is_native()
}

/// A 32-bit call has other numbers and registers.
#[inline(always)]
pub fn is_native() -> bool {
    current_task().get::<u32>(offset!(task_compat_word)) & offset!(compat_mask) as u32 == 0
}

/// Most failures leave after a skim, which costs less than asking whose they are.
#[inline(always)]
fn failed(call: &Call, error: u16) {
    // The last two answer a question: "is this a terminal?", "can it seek?"
    if error >= FIRST_INTERNAL || matches!(error, EINTR | ENOTTY | ESPIPE) {
        return;
    }
    if matches!(call.class.role, role::OPEN | role::LOOK) && error != EEXIST {
        accept_existing(call.tid);
    }
    if error == EEXIST
        && call.class.role == role::PROGRESS
        && is_observed()
        && let since = waits_for_lock(call)
        && since != NOT_WAITING
    {
        report_attempt(EEXIST.into(), (since != 0).into(), since);
        return;
    }
    let (owner, key) = (u64::from(call.tid) << 32 | u64::from(call.number) << 16, call.tid * 61 + call.number);
    // Choosing between places, and not between indexes, keeps the bounds plain to the verifier of Linux 6.1.
    let (first, second) = (SUSPECTS.slot(key.into()), SUSPECTS.slot((key ^ 1).into()));
    let suspect = if first.is_place_of(owner, second) { first } else { second };
    suspect.claim(owner);
    let (descriptor, address) = match call.class.operand {
        operand::PATH => (0, call.argument(0)),
        operand::PATH_AT => (call.argument(0), call.argument(1)),
        _ => (call.argument(0), 0),
    };
    let signature = mix(owner | u64::from(error), descriptor);
    let needs_object =
        matches!(error, END_OF_FILE | EPIPE) || call.class.role == role::CONNECT || means_try_again(call, error);
    if (needs_object || suspect.skim(signature, address)) && (suspect.is_watching(signature) || is_observed()) {
        // The event is made here, so that its stack does not lie on top of `examine`'s.
        match examine(call, error, suspect, signature) {
            Verdict::Harmless => {}
            Verdict::Attempt => _ = report_attempt(error.into(), 0, 0),
            Verdict::Spin => _ = report_attempt(error.into(), suspect.held, suspect.since),
        }
    }
}

#[inline(always)]
fn means_try_again(call: &Call, error: u16) -> bool {
    matches!(
        (call.class.role, error),
        (_, EMFILE | ENFILE | ENOSPC | EDQUOT)
            | (role::FLOCK | role::FCNTL, EAGAIN)
            | (role::OPEN, EEXIST)
            | (role::OTHER, EADDRINUSE)
            | (role::CONNECT, ENOENT | ECONNREFUSED | EAGAIN | EACCES | EPERM)
            | (role::CONNECT, ENETUNREACH | EHOSTUNREACH | EADDRNOTAVAIL)
    )
}

/// For a `mkdir` or the like that waits for a lock: when its first failure was, if that is still to be told, or else zero.
#[inline(never)]
fn waits_for_lock(call: &Call) -> u64 {
    let Some(found) = objects::identify() else { return NOT_WAITING };
    let key = mix(mix(found.identity, call.tid.into()), activity(call, EEXIST).progress.into());
    locks::retried(call.pid, call.tid, key, now()).filter(|_| found.identity != 0).unwrap_or(NOT_WAITING)
}

/// A thread that looks into what exists already is not waiting for it to go.
#[inline(always)]
fn accept_existing(tid: u32) {
    let thread = watch::of(tid);
    if thread.suspected & !ONLY_FAILURES == SUSPECTED_ON_EXISTING {
        (thread.suspected, thread.progress) = (0, thread.progress.wrapping_add(1));
    }
}

#[inline(never)]
fn examine(call: &Call, error: u16, suspect: &mut Suspect, signature: u64) -> Verdict {
    let Some(found) = identify_again(call, signature) else { return Verdict::Harmless };
    if found.kind == object::PEER && !means_try_again(call, error) && error != EALREADY || found.identity == 0 {
        return Verdict::Harmless;
    }
    if !means_try_again(call, error) {
        let spinning = if error == EPIPE || (error == END_OF_FILE && found.is_stream) {
            suspect.end_of_stream(signature, mix(found.identity, found.request), now())
        } else {
            let skimmed = error != END_OF_FILE && call.class.role != role::CONNECT;
            (skimmed || suspect.skim(signature, found.identity))
                && suspect.examine(found.identity, activity(call, error), now)
        };
        return if spinning { Verdict::Spin } else { Verdict::Harmless };
    }
    Verdict::Attempt
}

/// A thread in which nothing has succeeded still has the same file under the same descriptor.
#[inline(always)]
fn identify_again(call: &Call, signature: u64) -> Option<&'static mut Object> {
    if call.class.operand != operand::DESCRIPTOR || call.class.role == role::FCNTL {
        return objects::identify();
    }
    let (thread, (known, object)) = (watch::of(call.tid), IDENTIFIED.slot(call.tid.into()));
    let signature = mix(signature, call.request());
    if thread.suspected & ONLY_FAILURES != 0 && *known == signature {
        let found = objects::in_hand()?;
        *found = *object;
        return Some(found);
    }
    let found = objects::identify()?;
    (*known, *object, thread.suspected) = (signature, *found, thread.suspected | ONLY_FAILURES);
    Some(found)
}

/// Reading it starts the watch for progress.
#[inline(always)]
fn activity(call: &Call, error: u16) -> Activity {
    let watch = watch::of(call.tid);
    watch.suspected = watch.suspected & ONLY_FAILURES | if error == EEXIST { SUSPECTED_ON_EXISTING } else { 1 };
    Activity { blocks: current_task().get::<u64>(offset!(task_nvcsw)) as u32, progress: watch.progress.into() }
}

#[inline(always)]
fn succeeded(call: &Call) {
    let thread = watch::of(call.tid);
    thread.suspected &= !ONLY_FAILURES;
    if matches!(call.class.role, role::OPEN | role::LOOK) {
        accept_existing(call.tid);
    } else if thread.suspected != 0 && matches!(call.class.role, role::READ | role::PROGRESS) {
        (thread.suspected, thread.progress) = (0, thread.progress.wrapping_add(1));
    }
    // A connection that was made is not yet a success: its stream judges it.
    if watch::of(call.pid).expects(call.number) && call.class.role != role::CONNECT && is_recovery(call) {
        report_attempt(NO_ERROR, 0, 0);
    }
}

#[inline(never)]
fn is_recovery(call: &Call) -> bool {
    let Some(found) = objects::identify() else { return false };
    let born = current_task().follow(offset!(task_group_leader)).get(offset!(task_start_time));
    let is_owed = found.identity != 0 && outstanding::is_owed(call.pid, born, call.aim(found), true);
    if !is_owed {
        watch::of(call.pid).lose_patience();
    }
    is_owed
}

/// Tells of the call that is returning, whose object has been identified.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_attempt(error: u32, held: u32, held_since: u64) -> u32 {
    if let Some(call) = Call::current()
        && let Some(found) = objects::in_hand()
    {
        report(&call, found, (error != NO_ERROR).then_some(error as u16), held, held_since);
    }
    0
}

#[inline(always)]
fn report(call: &Call, found: &Object, error: Option<u16>, held: u32, held_since: u64) {
    let (now, is_on_peer) = (now(), call.class.role == role::CONNECT);
    if let Some(error) = error.filter(|_| held == 0 && !is_on_peer) {
        let outcome = if error == END_OF_FILE { outcome::END_OF_FILE } else { outcome::ERRNO };
        let slept = || clocks::read(call.pid, call.tid, now).slept;
        if ring::count_in_spin(mix(call.aim(found), call.tid.into()), outcome, error, now, slept) {
            return;
        }
    }
    processes::introduce(current_task());
    // SAFETY: the value is this CPU's, and lives as long as the map.
    let Some(Record { event, caller }) = EVENT.get_ptr_mut(0).map(|record| unsafe { &mut *record }) else { return };
    *event = AttemptEvent {
        kind: kind::ATTEMPT,
        object: found.kind,
        outcome: match error {
            None => outcome::SUCCESS,
            Some(END_OF_FILE) => outcome::END_OF_FILE,
            Some(_) => outcome::ERRNO,
        },
        flags: flag::SYSCALL,
        code: error.unwrap_or(0),
        syscall: call.number as u16,
        pid: call.pid,
        tid: call.tid,
        start: now,
        end: now,
        descriptor: call.argument(0) as i32,
        held,
        held_since,
        detail: found.request,
        pauses: clocks::read(call.pid, call.tid, now),
        ..AttemptEvent::ZERO
    };
    event.site = notes::site();
    if event.site == 0 && error.is_some() && is_worth_a_look(call, found, held > 0, now) {
        event.site = sites::look(0);
    }
    callers::note_system_call(caller, call.pid, now);
    if matches!(found.kind, object::PEER | object::LISTENER) {
        objects::read_peer(call.argument(1), &mut event.peer);
    } else if is_on_peer {
        unix_names::tell(found, &mut event.peer, now);
    }
    if is_on_peer {
        event.object = object::PEER;
        event.pauses.timer_at = event.pauses.timer_at.max(clocks::last_sleep_nearby(current_task()));
        return connection::report_without_request(event, caller);
    }
    let aim = call.aim(found);
    let streak = mix(aim, call.tid.into());
    if error.is_none() {
        ring::end_streak(streak, event);
        objects::send(found, event, caller);
        return;
    }
    ring::coalesce(streak, 0, event, |event| {
        descriptors::count(&mut event.descriptors);
        watch::of(call.pid).expect(call.number);
        outstanding::grant(call.pid, aim, 1, now);
        following::follow_process(call.pid, now);
        objects::send(found, event, caller)
    });
}

/// Healthy programs fail once or twice at many things, so a failure has to keep coming.
#[inline(never)]
fn is_worth_a_look(call: &Call, found: &Object, is_spin: bool, now: u64) -> bool {
    let (aim, repeats) = (call.aim(found), REPEATS.slot(u64::from(call.tid) * 61 + u64::from(call.number)));
    if repeats.aim != aim || repeats.tid != call.tid {
        *repeats = Repeats { aim, since: now, tid: call.tid, count: 0 };
    }
    repeats.count = repeats.count.saturating_add(1);
    let keeps_coming = is_spin || repeats.count > FEW_REPEATS || now - repeats.since > QUICK_REPEAT;
    sites::is_wanted(if keeps_coming { Reason::Retry } else { Reason::None }, call.pid, call.number.into(), now)
}
