/*
 * Tells a server that one of its children has died, and why, and that memory is being
 * reclaimed. For `top`, which then stands in the server's place, it tells of deaths in any tree of
 * processes, and of a tmpfs that has no room for one of them.
 *
 * Every server has its own copy, which runs for the whole host. So a server hooks only events that
 * cost far more than a probe does: never a page fault or a system call. Every loop has a constant
 * bound, and only an event that is reported or recorded takes a lock.
 *
 * Raw tracepoints need no tracefs, but nothing checks their arguments: the loader does, against the
 * kernel's BTF, and leaves out any program that doesn't fit.
 */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "events.h"
#include "kernel.h"

/* libbpf has it from 0.8. */
#ifndef bpf_core_field_offset
#define bpf_core_field_offset(field) __builtin_preserve_field_info(field, BPF_FIELD_BYTE_OFFSET)
#endif

#define MAX_CGROUP_DEPTH 16
#define MAX_GENERATIONS 16

/* The kernel lets only GPL-compatible programs read its memory. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 * 1024);
} events SEC(".maps");

/* For each child, by host PID, the last signal that may turn out to kill it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2048);
	__type(key, __s32);
	__type(value, struct probe_event);
} signalled SEC(".maps");

/* Processes that are watched with their descendants. Listing these too keeps orphans in view. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __s32);
	__type(value, __u8);
} tree SEC(".maps");

/* Constant, so that the verifier passes over what a server doesn't use. */
const volatile __u32 watches_tree;
const volatile __u64 page_size;

/* Set by the server. With `levels_up` too large, all of the host's memory is watched. */
__u32 levels_up;
__u64 quiet_until;
__s32 zygote_pid; /* which forks the workers, if the server doesn't */

/* Set by identify_server(). */
__s32 server_tgid;
__u32 server_level;
__u64 server_namespace;
__u64 watched_cgroup;

static struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static struct upid *upid_at_server_level(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);

	if (BPF_CORE_READ(pid, level) < server_level)
		return 0;
	return (void *)pid + bpf_core_field_offset(pid->numbers) +
	       (__u64)server_level * bpf_core_type_size(struct upid);
}

static __s32 pid_as_server_sees_it(struct task_struct *task)
{
	struct upid *upid = upid_at_server_level(task);

	return upid && (__u64)BPF_CORE_READ(upid, ns) == server_namespace ? BPF_CORE_READ(upid, nr)
									  : 0;
}

static struct cgroup_subsys_state *memory_cgroup(struct task_struct *task)
{
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	struct cgroup_subsys_state *state = 0;

	if (bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
		bpf_probe_read_kernel(
			&state, sizeof(void *),
			(void *)set + bpf_core_field_offset(set->subsys) +
				bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id) *
					sizeof(void *));
	return state;
}

/* Run once, by the server itself, which inside a namespace has no other way to learn these. */
SEC("raw_tp")
int identify_server(void *context)
{
	struct task_struct *task = current_task();
	struct cgroup_subsys_state *cgroup = memory_cgroup(task);
	struct upid *upid;

	server_tgid = BPF_CORE_READ(task, tgid);
	server_level = BPF_CORE_READ(task, thread_pid, level);
	upid = upid_at_server_level(task);
	server_namespace = (__u64)BPF_CORE_READ(upid, ns);
	for (__u32 level = 0; level < MAX_CGROUP_DEPTH && level < levels_up; level++)
		cgroup = BPF_CORE_READ(cgroup, parent);
	watched_cgroup = levels_up < MAX_CGROUP_DEPTH ? (__u64)cgroup : 0;
	return 0;
}

static int is_in_tree(struct task_struct *task)
{
	for (int generation = 0; generation < MAX_GENERATIONS; generation++) {
		__s32 pid = pid_as_server_sees_it(task);

		if (!pid)
			return 0;
		if (bpf_map_lookup_elem(&tree, &pid))
			return 1;
		task = BPF_CORE_READ(task, real_parent);
	}
	return 0;
}

static int is_watched(struct task_struct *task)
{
	if (watches_tree)
		return is_in_tree(task);
	if (zygote_pid)
		return pid_as_server_sees_it(BPF_CORE_READ(task, real_parent)) == zygote_pid;
	return BPF_CORE_READ(task, real_parent, tgid) == server_tgid;
}

/* (int signal, struct kernel_siginfo *, struct task_struct *, int group, int result) */
SEC("raw_tp/signal_generate")
int on_signal(struct bpf_raw_tracepoint_args *context)
{
	struct kernel_siginfo *info = (struct kernel_siginfo *)context->args[1];
	struct task_struct *task = (struct task_struct *)context->args[2];
	struct probe_event event = { .signal = (__s32)context->args[0] };
	const struct probe_event *earlier;
	__s32 tgid;

	if ((int)context->args[4] != TRACE_SIGNAL_DELIVERED || event.signal == SIGCHLD ||
	    !is_watched(task))
		return 0;
	tgid = BPF_CORE_READ(task, tgid);
	/* A crash handler raises the signal again, which mustn't hide who sent it first. */
	earlier = bpf_map_lookup_elem(&signalled, &tgid);
	if (earlier && earlier->signal == event.signal)
		return 0;
	if ((__u64)info == SEND_SIG_PRIV ||
	    ((__u64)info != SEND_SIG_NOINFO && BPF_CORE_READ(info, si_code) > 0)) {
		event.cause = PROBE_SENT_BY_KERNEL;
	} else if (bpf_get_current_pid_tgid() >> 32 != (__u64)tgid) {
		event.cause = PROBE_SENT_BY_PROCESS;
		event.sender = pid_as_server_sees_it(current_task());
		bpf_get_current_comm(event.sender_name, sizeof(event.sender_name));
	}
	bpf_map_update_elem(&signalled, &tgid, &event, BPF_ANY);
	return 0;
}

/* The OOM killer sends its signal first, so a victim that is a worker has an entry. */
static int mark_victim(__s32 tgid)
{
	struct probe_event *event = bpf_map_lookup_elem(&signalled, &tgid);

	if (event && event->cause == PROBE_SENT_BY_KERNEL)
		event->cause |= PROBE_OOM_VICTIM;
	return 0;
}

/* (int pid) */
SEC("raw_tp/mark_victim")
int on_victim_pid(struct bpf_raw_tracepoint_args *context)
{
	return mark_victim((__s32)context->args[0]);
}

/* (struct task_struct *, uid_t) */
SEC("raw_tp/mark_victim")
int on_victim_task(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *task = (struct task_struct *)context->args[0];

	return mark_victim(BPF_CORE_READ(task, tgid));
}

static void name_process(struct probe_event *event, struct task_struct *task)
{
	event->pid = pid_as_server_sees_it(task);
	BPF_CORE_READ_STR_INTO(&event->name, task, group_leader, comm);
}

/* Fires as each thread exits. The last two may both see none left; the server ignores repeats. */
SEC("raw_tp/sched_process_exit")
int on_task_exit(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *task = current_task();
	struct probe_event event = { 0 };
	const struct probe_event *signal;
	__s32 tgid;

	if (BPF_CORE_READ(task, signal, live.counter) != 0 || !is_watched(task))
		return 0;
	tgid = BPF_CORE_READ(task, tgid);
	signal = bpf_map_lookup_elem(&signalled, &tgid);
	if (signal)
		event = *signal;
	bpf_map_delete_elem(&signalled, &tgid);
	event.kind = PROBE_EXIT;
	name_process(&event, task);
	event.status = BPF_CORE_READ(task, signal, group_exit_code)
			       ?: BPF_CORE_READ(task, exit_code);
	bpf_ringbuf_output(&events, &event, sizeof(event), 0);
	return 0;
}

static int report_no_room(struct inode *inode)
{
	struct probe_event event = { .kind = PROBE_NO_ROOM };

	if (BPF_CORE_READ(inode, i_sb, s_magic) != TMPFS_MAGIC)
		return 0;
	name_process(&event, current_task());
	event.device = BPF_CORE_READ(inode, i_sb, s_dev);
	event.file_size = BPF_CORE_READ(inode, i_size);
	bpf_ringbuf_output(&events, &event, sizeof(event), 0);
	return 0;
}

#if PROBES_FIND_VMA
/* Within a file's size, tmpfs refuses a page only for lack of room. */
static long examine_fault(struct task_struct *task, struct vm_area_struct *area, __u64 *address)
{
	struct inode *inode = BPF_CORE_READ(area, vm_file, f_inode);
	__u64 offset = *address - BPF_CORE_READ(area, vm_start) +
		       BPF_CORE_READ(area, vm_pgoff) * page_size;

	if (offset < (__u64)BPF_CORE_READ(inode, i_size))
		report_no_room(inode);
	return 0;
}

/* Apart from on_signal(), since bpf_find_vma() needs Linux 5.17. A fault's signal is one's own. */
SEC("raw_tp/signal_generate")
int on_bus_error(struct bpf_raw_tracepoint_args *context)
{
	struct kernel_siginfo *info = (struct kernel_siginfo *)context->args[1];
	__u64 address;

	if ((int)context->args[0] != SIGBUS || BPF_CORE_READ(info, si_code) != BUS_ADRERR ||
	    !is_in_tree(current_task()))
		return 0;
	address = (__u64)BPF_CORE_READ(info, _sifields._sigfault._addr);
	bpf_find_vma(bpf_get_current_task_btf(), address, examine_fault, &address, 0);
	return 0;
}
#endif

static __u64 first_argument(void *registers)
{
	struct pt_regs___x86 *x86 = registers;
	struct pt_regs___arm64 *arm64 = registers;

	if (bpf_core_field_exists(x86->di))
		return BPF_CORE_READ(x86, di);
	return bpf_core_field_exists(arm64->orig_x0) ? BPF_CORE_READ(arm64, orig_x0) : ~0ULL;
}

/* (struct pt_regs *, long result). write() and fallocate() both take the descriptor first. */
SEC("raw_tp/sys_exit")
int on_call_end(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *task;
	struct fdtable *table;
	struct file *file = 0;
	__u64 fd;

	if ((long)context->args[1] != -ENOSPC)
		return 0;
	task = current_task();
	table = BPF_CORE_READ(task, files, fdt);
	fd = first_argument((void *)context->args[0]);
	if (fd >= BPF_CORE_READ(table, max_fds) || !is_in_tree(task))
		return 0;
	bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
	return report_no_room(BPF_CORE_READ(file, f_inode));
}

static int in_watched_cgroup(void)
{
	struct cgroup_subsys_state *cgroup;

	if (!watched_cgroup)
		return 1;
	cgroup = memory_cgroup(current_task());
	for (int level = 0; level < MAX_CGROUP_DEPTH && cgroup; level++) {
		if ((__u64)cgroup == watched_cgroup)
			return 1;
		cgroup = BPF_CORE_READ(cgroup, parent);
	}
	return 0;
}

static int is_quiet(void)
{
	return bpf_ktime_get_ns() < quiet_until;
}

/* One event, then silence until the server has looked and says when it wants the next. */
static int report_memory(void)
{
	struct probe_event event = { .kind = PROBE_MEMORY };

	/* Even if the ring is full: the server's timer makes up for a lost event. */
	quiet_until = ~0ULL;
	bpf_ringbuf_output(&events, &event, sizeof(event), 0);
	return 0;
}

/* The arguments differ between kernels; the task that has to reclaim says enough. */
SEC("raw_tp/mm_vmscan_memcg_reclaim_begin")
int on_cgroup_reclaim(struct bpf_raw_tracepoint_args *context)
{
	return is_quiet() || !in_watched_cgroup() ? 0 : report_memory();
}

SEC("raw_tp/mm_vmscan_kswapd_wake")
int on_host_reclaim(struct bpf_raw_tracepoint_args *context)
{
	return is_quiet() ? 0 : report_memory();
}
