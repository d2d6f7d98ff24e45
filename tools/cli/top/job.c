#include "cli/top/job.h"

#include <sys/epoll.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "ringfeed.h"
#include "watch/probes.h"

/* /dev/shm can fill and empty again between two looks. */
#define SHM_TICK (20 * MILLISECOND)

enum waker {
	WAKER_JOB,
	WAKER_CALLER,
};

static void climb_to_trainer(struct member *process)
{
	struct member ancestor = *process;

	if (!is_helper_name(process->name))
		return;
	while (!member_has_loader(&ancestor))
		if (!member_read(&ancestor, ancestor.parent))
			return;
	*process = ancestor;
}

static int add_waker(struct watched_job *job, int fd, enum waker waker)
{
	struct epoll_event event = { EPOLLIN, { .u32 = waker } };

	if (epoll_ctl(job->epoll, EPOLL_CTL_ADD, fd, &event) < 0 && errno != EEXIST)
		return fail_errno("cannot watch the job");
	return 0;
}

int job_wake_on(struct watched_job *job, int fd)
{
	return add_waker(job, fd, WAKER_CALLER);
}

static int watch_members(struct watched_job *job)
{
	vec_each (member, &job->tree.members) {
		int err = add_waker(job, member->pidfd, WAKER_JOB);

		if (err < 0)
			return err;
		if (job->probes)
			probes_add_to_tree(job->probes, member->pid);
	}
	return 0;
}

static int open_probes(struct watched_job *job, bool are_wanted)
{
	const char *why = "--no-probes was given";

	if (are_wanted && probes_open_for_tree(&job->probes) < 0) {
		why = rf_last_error();
	} else if (are_wanted && !probes_see_exits(job->probes)) {
		why = "this kernel's tracepoints don't fit them";
		probes_close(take(job->probes));
	} else if (are_wanted) {
		return add_waker(job, probes_fd(job->probes), WAKER_JOB);
	}
	text_append(job->why_no_probes, sizeof(job->why_no_probes), "%s", why);
	return 0;
}

int job_open(struct watched_job *job, pid_t pid, bool wants_probes)
{
	int err;

	*job = (struct watched_job){ .shm.fd = -1, .epoll = epoll_create1(EPOLL_CLOEXEC) };
	if (job->epoll < 0)
		return fail_errno("cannot watch the job");
	if (!member_read(&job->root, pid))
		return fail(ESRCH, "there is no process %d, or /proc hides it from this user", pid);
	climb_to_trainer(&job->root);
	err = tree_open(&job->tree, job->root.pid);
	if (err < 0)
		return err;
	if (!job->root.is_readable)
		return fail(EACCES,
			    "no permission to look into process %d: run as its user, with any "
			    "capabilities that it has, or as root with CAP_SYS_PTRACE",
			    pid);
	shm_find(&job->shm, &job->tree);
	err = open_probes(job, wants_probes);
	postmortem_open(&job->postmortem, job->probes && probes_see_bus_errors(job->probes));
	if (err == 0)
		err = watch_members(job);
	return err < 0 ? err : job_look(job);
}

void job_close(struct watched_job *job)
{
	probes_close(job->probes);
	loaders_close(&job->loaders);
	tree_close(&job->tree);
	shm_release(&job->shm);
	close_fd(&job->epoll);
}

static void hear(struct watched_job *job, const struct watch_event *event)
{
	struct member *member = tree_find(&job->tree, event->pid);

	/* The workers, and with them the /dev/shm that matters, may be newer than the last look. */
	if (event->kind == WATCH_NO_ROOM && event->device != job->shm.device && !job->has_ended) {
		if (!member && tree_look(&job->tree) == 0)
			watch_members(job);
		shm_find(&job->shm, &job->tree);
		shm_measure(&job->shm);
	} else if (event->kind == WATCH_EXITING && member) {
		member->probed_status = event->status;
	}
	postmortem_hear(&job->postmortem, event, &job->tree, &job->shm);
}

static void hear_probes(struct watched_job *job)
{
	struct watch_event event;

	while (job->probes && probes_next(job->probes, &event))
		hear(job, &event);
}

static void bury(struct watched_job *job, pid_t pid)
{
	struct watch_event event = { WATCH_GONE, pid };
	struct member *member;

	/* They told of this death before the pidfd did, and know more. */
	hear_probes(job);
	member = tree_find(&job->tree, pid);
	event.status = member->probed_status;
	memcpy(event.name, member->name, sizeof(event.name));
	if (event.status == STATUS_UNKNOWN) {
		event.status = member_status(member);
		postmortem_hear(&job->postmortem, &event, &job->tree, &job->shm);
	}
	if (pid == job->root.pid && !job->has_ended) {
		job->has_ended = true;
		job->end = (struct death){ event, now_ns() };
	}
	if (job->probes)
		probes_remove_from_tree(job->probes, pid);
	tree_remove(&job->tree, member);
}

/* Children first: when several have ended at once, that is the likelier order. */
static void bury_the_dead(struct watched_job *job)
{
	hear_probes(job);
	for (size_t i = job->tree.members.count; i-- > 0;)
		if (process_await(job->tree.members.at[i].pidfd, 0))
			bury(job, job->tree.members.at[i].pid);
}

int job_wait(struct watched_job *job, uint64_t deadline)
{
	bool had_ended = job->has_ended;
	bool is_called = false;

	while (!is_called && job->has_ended == had_ended && now_ns() < deadline) {
		uint64_t until = job->shm.fd < 0 ? deadline : MIN(deadline, now_ns() + SHM_TICK);
		struct epoll_event events[16];
		int count = epoll_wait(job->epoll, events, ARRAY_SIZE(events),
				       milliseconds_until(until));

		if (count < 0 && errno != EINTR)
			return fail_errno("cannot watch the job");
		shm_measure(&job->shm);
		for (int i = 0; i < count; i++)
			is_called |= events[i].data.u32 == WAKER_CALLER;
		if (count > 0)
			bury_the_dead(job);
	}
	return 0;
}

static void look_at_shm(struct watched_job *job)
{
	if (!job->has_ended)
		shm_find(&job->shm, &job->tree);
	shm_measure(&job->shm);
	if (!job->loaders.all.count)
		postmortem_examine_shm(
			&job->postmortem, &job->shm,
			shm_refused_tensor(&job->shm, job->root.started_ticks, job->has_ended));
	/* Holding it would keep the memory of a container that has gone. */
	if (job->has_ended)
		shm_release(&job->shm);
}

int job_look(struct watched_job *job)
{
	int err = tree_look(&job->tree);
	const struct member *root = tree_find(&job->tree, job->root.pid);

	if (err < 0 || (err = watch_members(job)) < 0)
		return err;
	if (root && !job->has_ended)
		job->root = *root;
	bury_the_dead(job);
	/* The last figures of a job that has ended stay on view. */
	if (!job->has_ended)
		err = loaders_look(&job->loaders, &job->tree);
	look_at_shm(job);
	return err;
}

struct sentence job_cause(const struct watched_job *job)
{
	return postmortem_cause(&job->postmortem, job->has_ended ? &job->end : NULL);
}
