//! Fork, exec and exit of observed processes, so that names, ancestry and exit status outlive short ones.
//! Costs one small event for each; threads cost none.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use retry_ebpf::wire::{ProcessEvent, kind};

use crate::following::CONTEXT;
use crate::kernel::{Address, Slots, Typed, VIEWPOINT, current_task, current_task_is_observed, now, offset, setting};
use crate::overflow::count_dropped;
use crate::{following, launches, newcomers, notes, plaintext, ring, unix, watch};

/// How deep the observer's own PID namespace may be nested.
const NAMESPACE_DEPTH: usize = 8;

/// By process: its start time, once user space has been told of it.
static INTRODUCED: Slots<u64, 16384> = Slots::new(0);

#[btf_tracepoint(function = "sched_process_fork")]
pub fn process_fork(context: BtfTracePointContext) -> i32 {
    let child = Typed(context.arg(1));
    let pid: u32 = child.get(offset!(task_tgid));
    if pid == child.get(offset!(task_pid)) && current_task_is_observed() {
        watch::pass(current_task().get(offset!(task_tgid)), pid);
        unix::forked(current_task().get(offset!(task_tgid)), pid);
        following::process_starts(pid, now());
        newcomers::forked(pid, now());
        introduce(current_task());
        tell(kind::PROCESS_FORKED, child);
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn process_exec(context: BtfTracePointContext) -> i32 {
    if current_task_is_observed() {
        debug!(&context, "process {} runs a new program", current_task().get::<u32>(offset!(task_tgid)));
        following::process_starts(current_task().get(offset!(task_tgid)), now());
        notes::forget(current_task().get(offset!(task_pid)));
        plaintext::sight(current_task(), false);
        tell(kind::PROCESS_EXECUTED, current_task());
        launches::tell(current_task(), Address(context.arg(2)));
    }
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn process_exit(context: BtfTracePointContext) -> i32 {
    let task = current_task();
    let signal = task.follow(offset!(task_signal)).address();
    if !current_task_is_observed() || signal.get::<u32>(offset!(signal_live)) != 0 {
        return 0;
    }
    unix::exited(task.get(offset!(task_tgid)));
    tell_exit(&context, task, signal);
    0
}

/// It has a frame of its own, since closing streams takes most of the stack.
#[inline(never)]
fn tell_exit(context: &BtfTracePointContext, task: Typed, signal: Address) {
    let mut event = describe(kind::PROCESS_EXITED, task.follow(offset!(task_group_leader)));
    let written = setting(&CONTEXT.task_written) as usize;
    let is_alone = task.get::<u32>(offset!(task_pid)) == event.pid;
    event.reserved[0] = (written != 0 && is_alone && task.address().get::<u64>(written) == 0).into();
    event.status = match signal.get::<u32>(offset!(signal_group_exit_code)) {
        0 => task.get::<u32>(offset!(task_exit_code)),
        status => status,
    }
    .into();
    if event.status != 0 {
        watch::pass(event.pid, event.parent);
    }
    debug!(context, "process {} exits with wait status {}", event.pid, event.status);
    if may_tell_of(task, event.pid) {
        ring::send_process(&event);
    }
}

/// Once user space knows of a process, it must learn of its new name and of its exit too.
#[inline(always)]
fn may_tell_of(task: Typed, pid: u32) -> bool {
    let has_room = is_introduced(task) || ring::may_introduce(pid) != 0;
    if !has_room {
        count_dropped(pid, 1);
    }
    has_room
}

#[inline(always)]
fn is_introduced(task: Typed) -> bool {
    let born = task.follow(offset!(task_group_leader)).get(offset!(task_start_time));
    *INTRODUCED.slot(task.get::<u32>(offset!(task_tgid)).into()) == born
}

/// Tells of a task's process, unless that has been done.
#[inline(always)]
pub fn introduce(task: Typed) {
    if !is_introduced(task) {
        tell(kind::PROCESS_FOUND, task.follow(offset!(task_group_leader)));
    }
}

#[inline(never)]
fn tell(kind: u8, leader: Typed) {
    let mut event = describe(kind, leader);
    let cgroup = leader.address().follow(offset!(task_cgroups)).follow(offset!(css_set_dfl_cgrp));
    let name = cgroup.follow(offset!(cgroup_kn)).follow(offset!(kernfs_node_name));
    // SAFETY: the length is the buffer's.
    unsafe { bpf_probe_read_kernel_str(event.cgroup.as_mut_ptr().cast(), event.cgroup.len() as u32, name.pointer()) };
    if may_tell_of(leader, event.pid) && ring::send_process(&event) {
        *INTRODUCED.slot(event.pid.into()) = leader.get(offset!(task_start_time));
    }
}

#[inline(always)]
fn describe(kind: u8, leader: Typed) -> ProcessEvent {
    ProcessEvent {
        kind,
        reserved: [0; 3],
        pid: leader.get(offset!(task_tgid)),
        parent: leader.follow(offset!(task_real_parent)).get(offset!(task_tgid)),
        shown_pid: shown_pid(leader),
        status: 0,
        at: now(),
        cgroup: [0; _],
        name: leader.address().get(offset!(task_comm)),
    }
}

/// The kernel's own helper for this fails for a task in a namespace below the observer's.
#[inline(always)]
pub fn shown_pid(leader: Typed) -> u32 {
    let pid = leader.address().follow(offset!(task_thread_pid));
    let levels = pid.get::<u32>(offset!(pid_level)) as usize + 1;
    for level in 0..levels.min(NAMESPACE_DEPTH) {
        let number = pid.at(offset!(pid_numbers) + level * offset!(upid_size));
        if number.follow(offset!(upid_ns)).get::<u32>(offset!(pid_namespace_inum)) == setting(&VIEWPOINT.pid_namespace)
        {
            return number.get(offset!(upid_nr));
        }
    }
    0
}
