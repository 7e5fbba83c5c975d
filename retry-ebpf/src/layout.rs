//! What the probes need to know of the running kernel. User space fills it in before loading, so that one object
//! serves every kernel and architecture. The verifier treats these values as constants.

/// How many of a Go function's argument registers are read: all that x86_64 has.
pub const GO_REGISTERS: usize = 9;

plain! {
    /// Byte offsets of kernel struct members, named `struct_member`.
    #[expect(missing_docs, reason = "each offset is named after its struct and member")]
    pub struct Layout {
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_comm: u32,
        pub task_real_parent: u32,
        pub task_group_leader: u32,
        pub task_start_time: u32,
        pub task_exit_code: u32,
        pub task_signal: u32,
        pub task_thread_pid: u32,
        pub task_nvcsw: u32,
        pub task_files: u32,
        pub task_fs: u32,
        pub task_mm: u32,
        pub mm_arg_start: u32,
        pub mm_arg_end: u32,
        pub mm_env_end: u32,
        pub binprm_filename: u32,
        pub task_nsproxy: u32,
        /// The word of `thread_info` that tells a 32-bit system call.
        pub task_compat_word: u32,
        /// The bit in that word.
        pub compat_mask: u32,
        pub task_cgroups: u32,
        pub css_set_dfl_cgrp: u32,
        pub cgroup_kn: u32,
        pub kernfs_node_name: u32,
        pub signal_live: u32,
        pub signal_group_exit_code: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        /// Not an offset: the size of `struct upid`, which is the stride of `pid_numbers`.
        pub upid_size: u32,
        pub upid_nr: u32,
        pub upid_ns: u32,
        pub pid_namespace_inum: u32,
        pub nsproxy_mnt_ns: u32,
        pub nsproxy_net_ns: u32,
        pub mnt_namespace_inum: u32,
        pub net_inum: u32,

        /// Where the saved registers have a system call's number.
        pub regs_number: u32,
        /// Where they have its first four arguments.
        pub regs_arguments: [u32; 4],
        /// Where the saved registers have a C function's first four arguments.
        pub c_arguments: [u32; 4],
        /// Where a Go function has its arguments and results.
        pub go_arguments: [u32; GO_REGISTERS],
        /// Where they have the result of a TLS library's function.
        pub regs_result: u32,
        /// Where Go keeps its running goroutine.
        pub go_routine: u32,
        pub files_fdt: u32,
        pub fdtable_max_fds: u32,
        pub fdtable_fd: u32,
        pub fdtable_open_fds: u32,
        pub signal_rlim: u32,
        pub file_inode: u32,
        pub file_path: u32,
        pub file_private_data: u32,
        pub fs_pwd: u32,
        pub fs_root: u32,
        pub path_mnt: u32,
        pub path_dentry: u32,
        pub inode_mode: u32,
        pub inode_ino: u32,
        pub inode_size: u32,
        pub inode_generation: u32,
        pub inode_sb: u32,
        pub dentry_parent: u32,
        pub dentry_name: u32,
        pub vfsmount_root: u32,
        pub mount_mnt: u32,
        pub mount_parent: u32,
        pub mount_mountpoint: u32,
        pub socket_type: u32,
        pub socket_sk: u32,

        pub regs_instruction: u32,
        pub regs_stack: u32,
        pub regs_frame: u32,
        /// The same as `regs_stack` where there is no link register.
        pub regs_link: u32,
        pub mm_start_code: u32,
        pub mm_exec_vm: u32,
        /// The root of the maple tree of memory areas.
        pub mm_areas: u32,
        /// The bounds of the slots in a node of that tree.
        pub node_pivots: u32,
        /// The slots of a node that keeps no gaps.
        pub node_children: u32,
        /// The slots of a node that does.
        pub gap_node_children: u32,
        pub area_start: u32,
        pub area_end: u32,
        pub area_flags: u32,
        pub area_first_page: u32,
        pub area_file: u32,
        pub dentry_inode: u32,
        pub super_block_device: u32,

        pub sock_family: u32,
        pub sock_daddr: u32,
        /// Zero on a kernel built without IPv6.
        pub sock_v6_daddr: u32,
        pub sock_dport: u32,
        pub sock_net: u32,
        pub sock_protocol: u32,
        pub sock_cookie: u32,
        pub sock_err: u32,
        pub sock_err_soft: u32,
        pub sock_shutdown: u32,
        pub sock_socket: u32,
        pub sock_lock_owned: u32,
        pub sock_max_ack_backlog: u32,
        pub inet_sport: u32,
        pub tcp_rcv_nxt: u32,
        pub tcp_copied_seq: u32,
    }
}

plain! {
    /// How the observer is placed.
    pub struct Viewpoint {
        /// The inode of the observer's PID namespace, in which process ids are shown.
        pub pid_namespace: u32,
        /// The size of the ring of events.
        pub ring_bytes: u32,
        /// Not zero if TLS libraries are probed.
        pub reads_tls: u32,
        /// One of `samples::look`.
        pub sites: u32,
        /// Not zero under `inject`.
        pub takes_census: u32,
    }
}
