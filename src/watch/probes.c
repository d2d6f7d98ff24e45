/* Keeps to the calls that libbpf 0.3 and 1.x share. Old ones fail with -1, or an error pointer. */
#include "watch/probes.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/vec.h"
#include "events.h"
#include "watch.skel.h"
#include "watch/tracepoint.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"
#define MAX_TREE_PROCESSES 8192
#define KERNEL_MINOR_BITS 20

struct probes {
	struct watch_bpf *skeleton;
	struct ring_buffer *ring;
	VEC(struct watch_event) events;
};

static bool has_capability(const struct __user_cap_data_struct *sets, unsigned capability)
{
	return sets[capability / 32].effective & 1U << capability % 32;
}

static int create_ring_buffer(void)
{
	union bpf_attr attributes;
	int map;

	memset(&attributes, 0, sizeof(attributes));
	attributes.map_type = BPF_MAP_TYPE_RINGBUF;
	attributes.max_entries = (uint32_t)getpagesize();
	map = (int)syscall(SYS_bpf, BPF_MAP_CREATE, &attributes, sizeof(attributes));
	return map < 0 ? negative_errno() : map;
}

/* Asking first spares every unprivileged loader the cost of parsing the kernel's BTF. */
int probes_check_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	bool bpf, perfmon;
	scoped_fd int map = -1;

	syscall(SYS_capget, &header, sets);
	bpf = has_capability(sets, CAP_BPF);
	perfmon = has_capability(sets, CAP_PERFMON);
	if (!has_capability(sets, CAP_SYS_ADMIN) && !(bpf && perfmon))
		return fail(EPERM, "this process lacks %s%s%s", bpf ? "" : "CAP_BPF",
			    bpf || perfmon ? "" : " and ", perfmon ? "" : "CAP_PERFMON");
	map = create_ring_buffer();
	if (map == -EPERM || map == -ENOSYS)
		return fail(EPERM, "bpf() is blocked by a seccomp profile, or CAP_BPF and "
				   "CAP_PERFMON are held only in a user namespace");
	return map < 0 ? fail(ENOTSUP, "the kernel has no BPF ring buffer: %s", strerror(-map)) : 0;
}

static const char *tracepoint_of(const struct bpf_program *program)
{
	return strchr(bpf_program__section_name(program), '/') + 1;
}

static bool is_wanted(const struct watch_bpf *skeleton, const struct btf *btf,
		      const struct bpf_program *program)
{
	bool watches_tree = skeleton->rodata->watches_tree;

#if PROBES_FIND_VMA
	if (program == skeleton->progs.on_bus_error)
		return watches_tree &&
		       btf__find_by_name_kind(btf, "bpf_find_vma", BTF_KIND_FUNC) > 0;
#endif
	if (program == skeleton->progs.on_call_end)
		return watches_tree;
	if (program == skeleton->progs.on_cgroup_reclaim ||
	    program == skeleton->progs.on_host_reclaim)
		return !watches_tree;
	return true;
}

static int choose_programs(struct watch_bpf *skeleton, char *dropped, size_t dropped_size)
{
	/* Where there are variants, the first that fits is the only one loaded. */
	const struct {
		struct bpf_program *program;
		const char *arguments;
	} variants[][2] = {
		{ { skeleton->progs.on_task_exit, "task_struct" } },
		{ { skeleton->progs.on_signal, "int kernel_siginfo task_struct int int" } },
		{ { skeleton->progs.on_victim_task, "task_struct" },
		  { skeleton->progs.on_victim_pid, "int" } },
		{ { skeleton->progs.on_cgroup_reclaim, "" } },
		{ { skeleton->progs.on_host_reclaim, "" } },
#if PROBES_FIND_VMA
		{ { skeleton->progs.on_bus_error, "int kernel_siginfo" } },
#endif
		{ { skeleton->progs.on_call_end, "pt_regs int" } },
	};
	struct btf *btf = btf__parse_raw(KERNEL_BTF);

	if (libbpf_get_error(btf))
		return access(KERNEL_BTF, R_OK) < 0
			       ? fail(ENOTSUP, "the kernel has no BTF (" KERNEL_BTF ")")
			       : fail(ENOPKG, "this libbpf is too old to read the kernel's BTF");
	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		const char *name = tracepoint_of(variants[i][0].program);
		bool found = !is_wanted(skeleton, btf, variants[i][0].program);

		for (size_t j = 0; j < ARRAY_SIZE(variants[i]) && variants[i][j].program; j++) {
			bool fits = !found && tracepoint_fits(btf, name, variants[i][j].arguments);

			bpf_program__set_autoload(variants[i][j].program, fits);
			found |= fits;
		}
		if (!found)
			text_append(dropped, dropped_size, "%s%s", *dropped ? ", " : "", name);
	}
	btf__free(btf);
	return 0;
}

static int collect_event(void *context, void *data, size_t size)
{
	static const enum watch_kind kinds[] = { [PROBE_EXIT] = WATCH_EXITING,
						 [PROBE_MEMORY] = WATCH_MEMORY,
						 [PROBE_NO_ROOM] = WATCH_NO_ROOM };
	const struct probe_event *raw = data;
	struct probes *probes = context;
	struct watch_event event = {
		.kind = kinds[raw->kind],
		.pid = raw->pid,
		.status = raw->status,
		.device = makedev(raw->device >> KERNEL_MINOR_BITS,
				  raw->device & ((1U << KERNEL_MINOR_BITS) - 1)),
		.file_size = raw->file_size,
	};

	memcpy(event.name, raw->name, sizeof(event.name) - 1);
	if (raw->cause && WIFSIGNALED(raw->status) && WTERMSIG(raw->status) == raw->signal) {
		event.killer = raw->cause & PROBE_SENT_BY_PROCESS ? KILLER_PROCESS : KILLER_KERNEL;
		if (raw->cause & PROBE_OOM_VICTIM)
			event.killer = KILLER_OOM;
		event.sender = raw->sender;
		memcpy(event.sender_name, raw->sender_name, sizeof(event.sender_name) - 1);
	}
	/* A dropped exit is still reported by the pidfd. */
	(void)vec_push(&probes->events, event);
	return 0;
}

static int load(struct probes *probes, unsigned levels_up)
{
	DECLARE_LIBBPF_OPTS(bpf_test_run_opts, run);
	struct watch_bpf *skeleton = probes->skeleton;
	int err;

	skeleton->bss->levels_up = levels_up;
	/* An old libbpf doesn't know the section of one that names no tracepoint. */
	bpf_program__set_type(skeleton->progs.identify_server, BPF_PROG_TYPE_RAW_TRACEPOINT);
	err = watch_bpf__load(skeleton);
	if (err == 0 &&
	    bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.identify_server), &run) < 0)
		err = negative_errno();
	if (err == 0)
		err = watch_bpf__attach(skeleton);
	if (err == 0) {
		probes->ring = ring_buffer__new(bpf_map__fd(skeleton->maps.events), collect_event,
						probes, NULL);
		err = probes->ring ? 0 : negative_errno();
	}
	return err < 0 ? fail(-err, "the kernel refused the probes: %s", strerror(-err)) : 0;
}

static int open_probes(bool watches_tree, unsigned levels_up, struct probes **probes, char *dropped,
		       size_t dropped_size)
{
	struct probes *made;
	int err;

	libbpf_set_print(NULL);
	err = probes_check_privileges();
	if (err < 0)
		return err;
	made = calloc(1, sizeof(*made));
	if (!made)
		return fail_no_memory();
	made->skeleton = watch_bpf__open();
	if (made->skeleton && watches_tree) {
		made->skeleton->rodata->watches_tree = true;
		made->skeleton->rodata->page_size = (uint64_t)getpagesize();
		bpf_map__set_max_entries(made->skeleton->maps.tree, MAX_TREE_PROCESSES);
	}
	err = made->skeleton ? choose_programs(made->skeleton, dropped, dropped_size)
			     : fail(ENOPKG, "this libbpf cannot open the probes");
	if (err == 0)
		err = load(made, levels_up);
	if (err < 0) {
		probes_close(made);
		return err;
	}
	*probes = made;
	return 0;
}

int probes_open(unsigned levels_up, struct probes **probes, char *dropped, size_t dropped_size)
{
	return open_probes(false, levels_up, probes, dropped, dropped_size);
}

int probes_open_for_tree(struct probes **probes)
{
	char dropped[128] = "";

	return open_probes(true, 0, probes, dropped, sizeof(dropped));
}

void probes_close(struct probes *probes)
{
	if (!probes)
		return;
	ring_buffer__free(probes->ring);
	watch_bpf__destroy(probes->skeleton);
	vec_free(&probes->events);
	free(probes);
}

void probes_follow(struct probes *probes, pid_t zygote)
{
	probes->skeleton->bss->zygote_pid = zygote;
}

/* One that finds the map full is still watched as a descendant. */
void probes_add_to_tree(struct probes *probes, pid_t pid)
{
	bpf_map_update_elem(bpf_map__fd(probes->skeleton->maps.tree), &pid, &(uint8_t){ 1 },
			    BPF_ANY);
}

void probes_remove_from_tree(struct probes *probes, pid_t pid)
{
	bpf_map_delete_elem(bpf_map__fd(probes->skeleton->maps.tree), &pid);
}

int probes_fd(const struct probes *probes)
{
	return bpf_map__fd(probes->skeleton->maps.events);
}

bool probes_next(struct probes *probes, struct watch_event *event)
{
	ring_buffer__consume(probes->ring);
	if (!probes->events.count)
		return false;
	*event = probes->events.at[0];
	vec_remove(&probes->events, probes->events.at);
	return true;
}

bool probes_see_exits(const struct probes *probes)
{
	return probes->skeleton->links.on_task_exit;
}

bool probes_see_memory(const struct probes *probes)
{
	return probes->skeleton->links.on_cgroup_reclaim && probes->skeleton->links.on_host_reclaim;
}

bool probes_see_bus_errors(const struct probes *probes)
{
#if PROBES_FIND_VMA
	return probes->skeleton->links.on_bus_error;
#else
	return false;
#endif
}

void probes_quiet_until(struct probes *probes, uint64_t time)
{
	__atomic_store_n(&probes->skeleton->bss->quiet_until, time, __ATOMIC_RELAXED);
}
