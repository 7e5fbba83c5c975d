//! Where this kernel keeps the things that the probes read.

use retry_ebpf::context::Context;
use retry_ebpf::layout::Layout;

use super::btf::Types;
use crate::probe::Probe;

#[cfg(target_arch = "x86_64")]
mod architecture {
    pub const NUMBER: &str = "pt_regs.orig_ax";
    /// A member, and a distance from it.
    pub const ARGUMENTS: [(&str, u32); 4] =
        [("pt_regs.di", 0), ("pt_regs.si", 0), ("pt_regs.dx", 0), ("pt_regs.r10", 0)];
    pub const COMPAT: (&str, u32) = ("task_struct.thread_info.status", 0x2);
    pub const C_ARGUMENTS: [(&str, u32); 4] =
        [("pt_regs.di", 0), ("pt_regs.si", 0), ("pt_regs.dx", 0), ("pt_regs.cx", 0)];
    pub const GO_ARGUMENTS: [(&str, u32); 9] = [
        ("pt_regs.ax", 0),
        ("pt_regs.bx", 0),
        ("pt_regs.cx", 0),
        ("pt_regs.di", 0),
        ("pt_regs.si", 0),
        ("pt_regs.r8", 0),
        ("pt_regs.r9", 0),
        ("pt_regs.r10", 0),
        ("pt_regs.r11", 0),
    ];
    pub const GOROUTINE: (&str, u32) = ("pt_regs.r14", 0);
    pub const THREAD_POINTER: &str = "task_struct.thread.fsbase";
    /// The instruction, stack, frame and link registers.
    pub const UNWINDING: [(&str, u32); 4] =
        [("pt_regs.ip", 0), ("pt_regs.sp", 0), ("pt_regs.bp", 0), ("pt_regs.sp", 0)];
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    pub const NUMBER: &str = "pt_regs.syscallno";
    /// A member, and a distance from it. The result has overwritten the first register.
    pub const ARGUMENTS: [(&str, u32); 4] =
        [("pt_regs.orig_x0", 0), ("pt_regs.regs", 8), ("pt_regs.regs", 16), ("pt_regs.regs", 24)];
    pub const COMPAT: (&str, u32) = ("task_struct.thread_info.flags", 1 << 22);
    pub const C_ARGUMENTS: [(&str, u32); 4] =
        [("pt_regs.regs", 0), ("pt_regs.regs", 8), ("pt_regs.regs", 16), ("pt_regs.regs", 24)];
    pub const GO_ARGUMENTS: [(&str, u32); 9] = [
        ("pt_regs.regs", 0),
        ("pt_regs.regs", 8),
        ("pt_regs.regs", 16),
        ("pt_regs.regs", 24),
        ("pt_regs.regs", 32),
        ("pt_regs.regs", 40),
        ("pt_regs.regs", 48),
        ("pt_regs.regs", 56),
        ("pt_regs.regs", 64),
    ];
    pub const GOROUTINE: (&str, u32) = ("pt_regs.regs", 28 * 8);
    pub const THREAD_POINTER: &str = "task_struct.thread.uw.tp_value";
    pub const UNWINDING: [(&str, u32); 4] =
        [("pt_regs.pc", 0), ("pt_regs.sp", 0), ("pt_regs.regs", 29 * 8), ("pt_regs.regs", 30 * 8)];
}

pub struct Found {
    pub layout: Layout,
    /// Each member that this kernel lacks, with the probe that needs it.
    pub missing: Vec<(Probe, &'static str)>,
    pub shows_stacks: bool,
}

/// A kernel may lack any of these members, which costs only the evidence that it would give.
pub fn context(types: &Types, follows: u32) -> Context {
    let at = |path| types.offset(path).unwrap_or(0);
    Context {
        follows,
        task_on_cpu: at("task_struct.se.sum_exec_runtime"),
        task_queued: at("task_struct.sched_info.run_delay"),
        unix_address: at("unix_sock.addr"),
        unix_peer: at("unix_sock.peer"),
        unix_name_len: at("unix_address.len"),
        unix_name: at("unix_address.name"),
        task_written: at("task_struct.ioac.wchar"),
        task_thread_pointer: at(architecture::THREAD_POINTER),
    }
}

pub fn find(types: &Types) -> Found {
    use Probe::{Processes, Sockets, Syscalls, Tls};
    const TASKS: &[Probe] = &[Sockets, Syscalls, Processes];
    const PROCESSES: &[Probe] = &[Processes];
    const CALLS: &[Probe] = &[Syscalls];
    const SOCKETS: &[Probe] = &[Sockets];
    const TLS: &[Probe] = &[Tls];
    const FILES: &[Probe] = &[Syscalls, Processes];
    const BOTH: &[Probe] = &[Sockets, Syscalls];

    let mut missing = Vec::new();
    let mut at = |users: &[Probe], path: &'static str| {
        types.offset(path).unwrap_or_else(|| {
            missing.extend(users.iter().map(|&probe| (probe, path)));
            0
        })
    };
    // Without one of these there are no call sites, and all else works.
    let shows_stacks = std::cell::Cell::new(true);
    let for_stacks = |path| {
        shows_stacks.update(|so_far| so_far && types.offset(path).is_some());
        types.offset(path).unwrap_or(0)
    };
    let [regs_instruction, regs_stack, regs_frame, regs_link] =
        architecture::UNWINDING.map(|(member, distance)| for_stacks(member) + distance);
    let layout = Layout {
        task_pid: at(TASKS, "task_struct.pid"),
        task_tgid: at(TASKS, "task_struct.tgid"),
        task_comm: at(TASKS, "task_struct.comm"),
        task_real_parent: at(TASKS, "task_struct.real_parent"),
        task_group_leader: at(TASKS, "task_struct.group_leader"),
        task_start_time: at(TASKS, "task_struct.start_time"),
        task_exit_code: at(PROCESSES, "task_struct.exit_code"),
        task_signal: at(PROCESSES, "task_struct.signal"),
        task_thread_pid: at(TASKS, "task_struct.thread_pid"),
        task_nvcsw: at(CALLS, "task_struct.nvcsw"),
        task_files: at(BOTH, "task_struct.files"),
        task_fs: at(FILES, "task_struct.fs"),
        task_mm: at(PROCESSES, "task_struct.mm"),
        mm_arg_start: at(PROCESSES, "mm_struct.arg_start"),
        mm_arg_end: at(PROCESSES, "mm_struct.arg_end"),
        mm_env_end: at(PROCESSES, "mm_struct.env_end"),
        binprm_filename: at(PROCESSES, "linux_binprm.filename"),
        task_nsproxy: at(FILES, "task_struct.nsproxy"),
        task_compat_word: at(CALLS, architecture::COMPAT.0),
        compat_mask: architecture::COMPAT.1,
        task_cgroups: at(TASKS, "task_struct.cgroups"),
        css_set_dfl_cgrp: at(TASKS, "css_set.dfl_cgrp"),
        cgroup_kn: at(TASKS, "cgroup.kn"),
        kernfs_node_name: at(TASKS, "kernfs_node.name"),
        signal_live: at(PROCESSES, "signal_struct.live"),
        signal_group_exit_code: at(PROCESSES, "signal_struct.group_exit_code"),
        pid_level: at(TASKS, "pid.level"),
        pid_numbers: at(TASKS, "pid.numbers"),
        upid_size: types.size("upid").unwrap_or(0),
        upid_nr: at(TASKS, "upid.nr"),
        upid_ns: at(TASKS, "upid.ns"),
        pid_namespace_inum: at(TASKS, "pid_namespace.ns.inum"),
        nsproxy_mnt_ns: at(FILES, "nsproxy.mnt_ns"),
        nsproxy_net_ns: at(CALLS, "nsproxy.net_ns"),
        mnt_namespace_inum: at(FILES, "mnt_namespace.ns.inum"),
        net_inum: at(BOTH, "net.ns.inum"),

        regs_number: at(CALLS, architecture::NUMBER),
        regs_arguments: architecture::ARGUMENTS.map(|(member, distance)| at(CALLS, member) + distance),
        c_arguments: architecture::C_ARGUMENTS.map(|(member, distance)| at(TLS, member) + distance),
        go_arguments: architecture::GO_ARGUMENTS.map(|(member, distance)| at(TLS, member) + distance),
        // In both languages the first result is where Go has its first argument.
        regs_result: at(TLS, architecture::GO_ARGUMENTS[0].0),
        go_routine: at(TLS, architecture::GOROUTINE.0) + architecture::GOROUTINE.1,
        files_fdt: at(BOTH, "files_struct.fdt"),
        fdtable_max_fds: at(BOTH, "fdtable.max_fds"),
        fdtable_open_fds: at(BOTH, "fdtable.open_fds"),
        signal_rlim: at(BOTH, "signal_struct.rlim"),
        fdtable_fd: at(FILES, "fdtable.fd"),
        file_inode: at(FILES, "file.f_inode"),
        file_path: at(CALLS, "file.f_path"),
        file_private_data: at(CALLS, "file.private_data"),
        fs_pwd: at(FILES, "fs_struct.pwd"),
        fs_root: at(FILES, "fs_struct.root"),
        path_mnt: at(FILES, "path.mnt"),
        path_dentry: at(FILES, "path.dentry"),
        inode_mode: at(FILES, "inode.i_mode"),
        inode_ino: at(FILES, "inode.i_ino"),
        inode_size: at(PROCESSES, "inode.i_size"),
        inode_generation: at(PROCESSES, "inode.i_generation"),
        inode_sb: at(CALLS, "inode.i_sb"),
        dentry_parent: at(FILES, "dentry.d_parent"),
        dentry_name: at(FILES, "dentry.d_name.name"),
        vfsmount_root: at(FILES, "vfsmount.mnt_root"),
        mount_mnt: at(FILES, "mount.mnt"),
        mount_parent: at(FILES, "mount.mnt_parent"),
        mount_mountpoint: at(FILES, "mount.mnt_mountpoint"),
        socket_type: at(CALLS, "socket.type"),
        socket_sk: at(CALLS, "socket.sk"),

        regs_instruction,
        regs_stack,
        regs_frame,
        regs_link,
        mm_start_code: for_stacks("mm_struct.start_code"),
        mm_exec_vm: for_stacks("mm_struct.exec_vm"),
        mm_areas: for_stacks("mm_struct.mm_mt.ma_root"),
        node_pivots: for_stacks("maple_range_64.pivot"),
        node_children: for_stacks("maple_range_64.slot"),
        gap_node_children: for_stacks("maple_arange_64.slot"),
        area_start: for_stacks("vm_area_struct.vm_start"),
        area_end: for_stacks("vm_area_struct.vm_end"),
        area_flags: for_stacks("vm_area_struct.vm_flags"),
        area_first_page: for_stacks("vm_area_struct.vm_pgoff"),
        area_file: for_stacks("vm_area_struct.vm_file"),
        dentry_inode: for_stacks("dentry.d_inode"),
        super_block_device: for_stacks("super_block.s_dev"),

        sock_family: at(SOCKETS, "sock.__sk_common.skc_family"),
        sock_daddr: at(SOCKETS, "sock.__sk_common.skc_daddr"),
        sock_v6_daddr: at(&[], "sock.__sk_common.skc_v6_daddr"),
        sock_dport: at(SOCKETS, "sock.__sk_common.skc_dport"),
        sock_net: at(SOCKETS, "sock.__sk_common.skc_net.net"),
        sock_protocol: at(SOCKETS, "sock.sk_protocol"),
        sock_cookie: at(SOCKETS, "sock.__sk_common.skc_cookie"),
        sock_err: at(SOCKETS, "sock.sk_err"),
        sock_err_soft: at(SOCKETS, "sock.sk_err_soft"),
        sock_shutdown: at(SOCKETS, "sock.sk_shutdown"),
        sock_socket: at(SOCKETS, "sock.sk_socket"),
        sock_lock_owned: at(SOCKETS, "sock.sk_lock.owned"),
        sock_max_ack_backlog: at(SOCKETS, "sock.sk_max_ack_backlog"),
        inet_sport: at(BOTH, "inet_sock.inet_sport"),
        tcp_rcv_nxt: at(SOCKETS, "tcp_sock.rcv_nxt"),
        tcp_copied_seq: at(SOCKETS, "tcp_sock.copied_seq"),
    };
    Found { layout, missing, shows_stacks: shows_stacks.get() }
}
