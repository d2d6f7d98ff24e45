#include "watch/watch.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/os/sysfile.h"
#include "watch/probes.h"

/* Longer than any process takes to die. */
#define OOM_KILL_MEMORY (2 * SECOND)

static int add_source(const struct watch *watch, int fd, pid_t pid)
{
	struct epoll_event event = { .events = EPOLLIN,
				     .data.u64 = (uint64_t)pid << 32 | (uint32_t)fd };

	return epoll_ctl(watch->fd, EPOLL_CTL_ADD, fd, &event) < 0
		       ? fail_errno("cannot watch for events")
		       : 0;
}

static void load_probes(struct probe_load *load)
{
	load->error = probes_open(load->levels_up, &load->probes, load->detail,
				  sizeof(load->detail));
	if (load->error < 0)
		snprintf(load->detail, sizeof(load->detail), "%s", rf_last_error());
#ifdef __GLIBC__
	/* Reading the kernel's BTF takes 12 MiB, which would stay in the heap. */
	malloc_trim(0);
#endif
}

static void explain_no_probes(struct watch *watch, const char *why)
{
	snprintf(watch->reason, sizeof(watch->reason),
		 "%s, so pidfds, PSI and cgroup files are used", why);
}

static void adopt_probes(struct watch *watch)
{
	struct probe_load *load = &watch->load;

	if (load->error < 0) {
		explain_no_probes(watch, load->detail);
	} else if (add_source(watch, probes_fd(load->probes), 0) < 0) {
		explain_no_probes(watch, "the probes cannot be polled");
		probes_close(take(load->probes));
	} else {
		watch->probes = take(load->probes);
		probes_follow(watch->probes, watch->zygote.pid);
		snprintf(watch->reason, sizeof(watch->reason), "every probe is loaded%s%s",
			 *load->detail ? " except those that don't fit this kernel: " : "",
			 load->detail);
	}
}

static int open_probes(struct watch *watch, enum rf_bpf mode)
{
	if (mode == RF_BPF_OFF) {
		explain_no_probes(watch, "bpf=off");
		return 0;
	}
	load_probes(&watch->load);
	if (watch->load.error < 0 && mode == RF_BPF_ON)
		return fail_within(watch->load.error, "bpf=on cannot run");
	adopt_probes(watch);
	return 0;
}

static void *load_and_announce(void *argument)
{
	struct probe_load *load = argument;
	struct timespec until = to_timespec(now_ns() + load->delay);

	sem_clockwait(&load->go, CLOCK_MONOTONIC, &until);
	if (load->is_cancelled)
		return NULL;
	load_probes(load);
	eventfd_write(load->done, 1);
	return NULL;
}

int watch_load_in_background(struct watch *watch, uint64_t delay)
{
	struct probe_load *load = &watch->load;

	if (probes_check_privileges() < 0) {
		explain_no_probes(watch, rf_last_error());
		return 0;
	}
	load->done = eventfd(0, EFD_CLOEXEC);
	if (load->done < 0)
		return fail_errno("cannot watch for events");
	explain_no_probes(watch, "the probes are still being loaded");
	load->delay = delay;
	sem_init(&load->go, false, 0);
	load->has_thread = pthread_create(&load->thread, NULL, load_and_announce, load) == 0;
	if (!load->has_thread)
		load_and_announce(load);
	return add_source(watch, load->done, 0);
}

void watch_join_thread(struct watch *watch)
{
	if (!watch->load.has_thread)
		return;
	sem_post(&watch->load.go);
	pthread_join(watch->load.thread, NULL);
	watch->load.has_thread = false;
}

int watch_open(struct watch *watch, enum rf_bpf mode, const struct host *host)
{
	int err;

	*watch = (struct watch){
		.fd = epoll_create1(EPOLL_CLOEXEC),
		.load = { .levels_up = host_memory(host).levels_up, .done = -1 },
		.host = host,
		.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
	};
	if (watch->fd < 0 || watch->timer < 0)
		return fail_errno("cannot watch for events");
	watch->oom.explained = watch->oom.recent = host_oom_kills(host);
	err = add_source(watch, watch->timer, 0);
	return err < 0 ? err : open_probes(watch, mode);
}

void watch_close(struct watch *watch)
{
	if (!watch->host)
		return;
	watch->load.is_cancelled = true;
	watch_join_thread(watch);
	probes_close(take(watch->load.probes));
	probes_close(take(watch->probes));
	close_fd(&watch->load.done);
	close_fd(&watch->timer);
	close_fd(&watch->fd);
}

void watch_follow(struct watch *watch, pid_t zygote, int (*reap)(void *context, pid_t pid),
		  void *context)
{
	watch->zygote.pid = zygote;
	watch->zygote.reap = reap;
	watch->zygote.context = context;
	if (watch->probes)
		probes_follow(watch->probes, zygote);
}

int watch_child(struct watch *watch, pid_t pid, int pidfd)
{
	return add_source(watch, pidfd, pid);
}

/* The cgroup counts its OOM kills before sending the signal, but doesn't say whom they hit. */
static void attribute_kill(struct watch *watch, struct watch_event *event)
{
	bool could_be_oom = WIFSIGNALED(event->status) && WTERMSIG(event->status) == SIGKILL &&
			    event->killer != KILLER_PROCESS;

	if (could_be_oom && host_oom_kills(watch->host) > watch->oom.explained) {
		watch->oom.explained++;
		event->killer = KILLER_OOM;
	}
}

/* So that a neighbour's OOM kill isn't blamed for a worker that someone kills much later. */
static void forget_old_kills(struct watch *watch, uint64_t now)
{
	if (now - watch->oom.read_at < OOM_KILL_MEMORY)
		return;
	watch->oom.explained = MAX(watch->oom.explained, watch->oom.recent);
	watch->oom.recent = host_oom_kills(watch->host);
	watch->oom.read_at = now;
}

bool watch_next(struct watch *watch, struct watch_event *event)
{
	struct epoll_event ready = { 0 };
	int count = epoll_wait(watch->fd, &ready, 1, 0);
	int fd = (int)(uint32_t)ready.data.u64;
	uint64_t expirations;

	/* Drained after the wait, so that a child's cause of death precedes its WATCH_GONE. */
	if (watch->probes && probes_next(watch->probes, event)) {
		attribute_kill(watch, event);
		return true;
	}
	if (count <= 0)
		return false;
	if (fd == watch->load.done) {
		epoll_ctl(watch->fd, EPOLL_CTL_DEL, fd, NULL);
		watch_join_thread(watch);
		adopt_probes(watch);
		*event = (struct watch_event){ .kind = WATCH_LOADED };
		return true;
	}
	if (fd == watch->timer) {
		*event = (struct watch_event){ .kind = WATCH_MEMORY };
		return read(fd, &expirations, sizeof(expirations)) > 0;
	}
	*event = (struct watch_event){ .kind = WATCH_GONE, .pid = (pid_t)(ready.data.u64 >> 32) };
	if (!event->pid)
		return false;
	epoll_ctl(watch->fd, EPOLL_CTL_DEL, fd, NULL);
	event->status = watch->zygote.pid ? watch->zygote.reap(watch->zygote.context, event->pid)
					  : process_reap(fd);
	if (!watch->probes || !probes_see_exits(watch->probes))
		attribute_kill(watch, event);
	return true;
}

/* PSI triggers need privileges or a writable cgroup, but anyone can read the total. */
static bool memory_stalls_are_rising(struct watch *watch)
{
	const struct host *host = watch->host;
	uint64_t before = watch->memory_stall_us;
	const char *total;
	char text[256];

	if (host->memory.version != 2 ||
	    !sysfile_read(host->memory.path, "memory.pressure", text, sizeof(text)))
		sysfile_read(host->proc, "pressure/memory", text, sizeof(text));
	total = strstr(text, "total=");
	if (!total)
		return false;
	total += strlen("total=");
	return text_take_number(&total, &watch->memory_stall_us) && before &&
	       watch->memory_stall_us > before;
}

void watch_memory_after(struct watch *watch, uint64_t quiet)
{
	struct itimerspec timer = { 0 };
	uint64_t now = now_ns();

	forget_old_kills(watch, now);
	if (watch->probes && probes_see_memory(watch->probes))
		probes_quiet_until(watch->probes, now + quiet / 2);
	else if (memory_stalls_are_rising(watch))
		quiet /= 2;
	timer.it_value = to_timespec(MAX(quiet, 1));
	timerfd_settime(watch->timer, 0, &timer, NULL);
}
