//! Sending events and coalescing them.

use aya_ebpf::bindings::{
    BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_CONS_POS, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_PROD_POS,
};
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, RingBuf};
use retry_ebpf::context::{CallEvent, CallerEvent};
use retry_ebpf::notes::{NOTE_ROOM, NoteEvent};
use retry_ebpf::ration::{Fill, Ration};
use retry_ebpf::streak::{Delivery, Streak};
use retry_ebpf::wire::{AttemptEvent, PIECE_ROOM, PieceEvent, ProcessEvent, flag, kind};

use crate::kernel::{Slots, VIEWPOINT, now, setting};
use crate::overflow::{count_attempt, count_dropped, count_lost};
use crate::segment::{Bytes, Segment};
use crate::{following, newcomers};

/// User space sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static STREAKS: LruHashMap<u64, Streak> = LruHashMap::with_max_entries(8192, 0);

static NEW_STREAK: Streak = Streak::ZERO;
/// By process.
static RATIONS: Slots<Ration, 4096> = Slots::new(Ration::ZERO);

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn may_send(pid: u32, bytes: u64) -> u32 {
    rationed().is_none_or(|fill| RATIONS.slot(pid.into()).take(bytes, fill) && newcomers::take(pid, bytes, fill)).into()
}

/// A process's own ration does not hold for this, since nothing can be judged without it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn may_introduce(pid: u32) -> u32 {
    // Its new name and its exit will follow.
    rationed().is_none_or(|fill| newcomers::take(pid, 3 * size_of::<ProcessEvent>() as u64, fill)).into()
}

/// None while the ring is under half full.
#[inline(always)]
fn rationed() -> Option<Fill> {
    let (size, read) = (setting(&VIEWPOINT.ring_bytes).into(), EVENTS.query(BPF_RB_CONS_POS.into()));
    let written = EVENTS.query(BPF_RB_PROD_POS.into());
    (written.saturating_sub(read) >= size / 2).then_some(Fill { size, written, read })
}

#[inline(always)]
fn reserve<T>(pid: u32) -> Option<aya_ebpf::maps::ring_buf::RingBufEntry<T>> {
    if may_send(pid, size_of::<T>() as u64) != 0 { EVENTS.reserve(0) } else { None }
}

/// The reader comes by on a timer, and is woken only to keep the ring from filling.
#[inline(always)]
fn wake_flag() -> u64 {
    let urgent = EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= u64::from(setting(&VIEWPOINT.ring_bytes) / 8);
    if urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

#[inline(always)]
pub fn send_process(event: &ProcessEvent) -> bool {
    let sent = EVENTS.output::<ProcessEvent>(event, wake_flag()).is_ok();
    if !sent {
        count_lost(1);
    }
    sent
}

#[inline(always)]
pub fn send(event: &AttemptEvent, caller: &CallerEvent) -> bool {
    send_with_ranges::<0>(event, caller, |_| {})
}

#[repr(C)]
pub struct WithRanges<const ROOM: usize> {
    pub caller: CallerEvent,
    pub event: AttemptEvent,
    pub first: [u8; ROOM],
    pub second: [u8; ROOM],
}

/// Sends an attempt with two byte ranges, which `fill` writes in place along with their lengths.
#[inline(always)]
pub fn send_with_ranges<const ROOM: usize>(
    event: &AttemptEvent,
    caller: &CallerEvent,
    fill: impl FnOnce(&mut WithRanges<ROOM>),
) -> bool {
    let Some(mut entry) = reserve::<WithRanges<ROOM>>(event.pid) else {
        count_attempt(event);
        return false;
    };
    // SAFETY: ring memory is always initialised, and any bytes are valid for these integers.
    let record = unsafe { entry.assume_init_mut() };
    record.caller = *caller;
    record.event = *event;
    fill(record);
    entry.submit(wake_flag());
    true
}

#[repr(C)]
struct WithBytes<const ROOM: usize> {
    caller: CallerEvent,
    event: PieceEvent,
    bytes: [u8; ROOM],
}

/// Sends a piece, in a record of the smallest size that holds it. `describe` fills in all but its length.
#[inline(always)]
pub fn send_piece<S: Bytes>(
    pid: u32,
    caller: &CallerEvent,
    bytes: &Segment<S>,
    describe: impl FnOnce(&mut PieceEvent),
) {
    #[inline(always)]
    fn send<const ROOM: usize>(
        pid: u32,
        caller: &CallerEvent,
        bytes: &Segment<impl Bytes>,
        describe: impl FnOnce(&mut PieceEvent),
    ) {
        let Some(mut entry) = reserve::<WithBytes<ROOM>>(pid) else {
            count_dropped(pid, 1);
            return;
        };
        // SAFETY: ring memory is always initialised, and any bytes are valid for these integers.
        let record = unsafe { entry.assume_init_mut() };
        record.caller = *caller;
        describe(&mut record.event);
        record.event.len = bytes.load(&mut record.bytes) as u16;
        entry.submit(wake_flag());
    }
    match bytes.len {
        0..=144 => send::<144>(pid, caller, bytes, describe),
        145..=912 => send::<912>(pid, caller, bytes, describe),
        _ => send::<PIECE_ROOM>(pid, caller, bytes, describe),
    }
}

#[repr(C)]
struct WithHead<const ROOM: usize> {
    event: CallEvent,
    head: [u8; ROOM],
}

#[inline(always)]
pub fn send_call(pid: u32, describe: impl FnOnce(&mut CallEvent)) {
    send_call_with::<0>(pid, &Segment::EMPTY, describe);
}

#[inline(always)]
pub fn send_call_with<const ROOM: usize>(pid: u32, head: &Segment<impl Bytes>, describe: impl FnOnce(&mut CallEvent)) {
    // Attempts matter more than calls, and those that follow will say that theirs are not known.
    if EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= u64::from(setting(&VIEWPOINT.ring_bytes) / 4) {
        return following::stop(pid);
    }
    let Some(mut entry) = reserve::<WithHead<ROOM>>(pid) else {
        count_dropped(pid, 1);
        return;
    };
    // SAFETY: ring memory is always initialised, and any bytes are valid for these integers.
    let record = unsafe { entry.assume_init_mut() };
    record.event = CallEvent { pid, ..CallEvent::ZERO };
    describe(&mut record.event);
    record.event.len = head.load(&mut record.head) as u16;
    entry.submit(wake_flag());
}

#[repr(C)]
struct WithNote {
    event: NoteEvent,
    text: [u8; NOTE_ROOM],
}

/// `note` is the address of a string in the calling program.
#[inline(always)]
pub fn send_note(pid: u32, tid: u32, note: u64) {
    let Some(mut entry) = reserve::<WithNote>(pid) else {
        count_dropped(pid, 1);
        return;
    };
    // SAFETY: ring memory is always initialised, and any bytes are valid for these integers.
    let record = unsafe { entry.assume_init_mut() };
    // SAFETY: the length is the buffer's.
    let len = unsafe { bpf_probe_read_user_str(record.text.as_mut_ptr().cast(), NOTE_ROOM as u32, note as *const _) };
    record.event = NoteEvent { kind: kind::NOTE, reserved: [0; 3], len: (len - 1) as u32, pid, tid, at: now() };
    entry.submit(wake_flag());
}

/// Counts a failure in its streak, or else has `send` send it. One from another `place` in the program starts over.
#[inline(always)]
pub fn coalesce(key: u64, place: u32, event: &mut AttemptEvent, send: impl FnOnce(&mut AttemptEvent) -> bool) {
    let mut streak = streak(key);
    if streak.is_none() {
        // Losing the race to insert is as good as winning it.
        let _ = STREAKS.insert(key, &NEW_STREAK, BPF_NOEXIST.into());
        streak = self::streak(key);
    }
    if let Some(streak) = &mut streak {
        match streak.record(error_of(event.outcome, event.code) ^ place, event.start, event.end, event.pauses.slept) {
            Delivery::Counted if event.held == 0 => return,
            // What was held back still has to be told, in place of the failure that has just been counted.
            Delivery::Counted => (event.held, event.flags) = (event.held - 1, event.flags | flag::COALESCING),
            Delivery::SendAndCoalesce => event.flags |= flag::COALESCING,
            Delivery::Send => {}
        }
        (event.streak, event.tally) = (key, streak.tally);
    }
    if !send(event)
        && let Some(streak) = streak
    {
        streak.interrupt();
    }
}

/// Counts a failure that took no time, if its streak is being counted. That saves making its event.
#[inline(always)]
pub fn count_in_spin(key: u64, outcome: u8, code: u16, at: u64, slept: impl FnOnce() -> u64) -> bool {
    let error = error_of(outcome, code);
    streak(key)
        .filter(|streak| streak.would_count(error, at))
        .map(|streak| streak.record(error, at, at, slept()))
        .is_some()
}

#[inline(always)]
fn error_of(outcome: u8, code: u16) -> u32 {
    u32::from(outcome) << 16 | u32::from(code)
}

/// Ends a streak, and has the success carry its last tally so that the reader puts the two in order.
#[inline(always)]
pub fn end_streak(key: u64, success: &mut AttemptEvent) {
    if let Some(streak) = streak(key) {
        streak.interrupt();
        (success.streak, success.tally) = (key, streak.tally);
    }
}

#[inline(always)]
fn streak(key: u64) -> Option<&'static mut Streak> {
    // SAFETY: a preallocated map's memory outlives any program run, and its counts are added atomically.
    STREAKS.get_ptr_mut(key).map(|streak| unsafe { &mut *streak })
}
