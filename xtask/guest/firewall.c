/* CGROUP shared|exclusive|overridable: leaves a hook on the cgroup that drops the packets of `ping -s 1200`. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct bpf_insn CODE[] = {
    {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, 0, 0}, /* The length comes first in a packet's context. */
    {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0},
    {BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_2, 0, 1, 1228},
    {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 1},
    {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
};

int main(int count, char **arguments) {
    static union bpf_attr load, attach;
    if (count != 3) return 2;
    load.prog_type = BPF_PROG_TYPE_CGROUP_SKB;
    load.insn_cnt = sizeof CODE / sizeof *CODE;
    load.insns = (unsigned long)CODE;
    load.license = (unsigned long)"GPL";
    attach.attach_bpf_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    attach.target_fd = open(arguments[1], O_RDONLY);
    attach.attach_type = BPF_CGROUP_INET_EGRESS;
    if (!strcmp(arguments[2], "shared")) attach.attach_flags = BPF_F_ALLOW_MULTI;
    if (!strcmp(arguments[2], "overridable")) attach.attach_flags = BPF_F_ALLOW_OVERRIDE;
    if (syscall(SYS_bpf, BPF_PROG_ATTACH, &attach, sizeof attach) == 0) return 0;
    perror("cannot attach");
    return 1;
}
