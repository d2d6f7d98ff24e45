#include "cli/top/postmortem.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/os/sysfile.h"
#include "cli/output.h"

/* How long before a job's end an event may be, and still be taken for its cause. */
#define AFTERMATH (60 * SECOND)

static uint64_t count_oom_kills(void)
{
	char text[16384];

	sysfile_read("/proc", "vmstat", text, sizeof(text));
	return sysfile_value(text, "oom_kill", 0);
}

void postmortem_open(struct postmortem *postmortem, bool sees_bus_errors)
{
	*postmortem = (struct postmortem){ sees_bus_errors, count_oom_kills() };
}

int fatal_signal(const struct watch_event *event)
{
	return event->status != STATUS_UNKNOWN && WIFSIGNALED(event->status)
		       ? WTERMSIG(event->status)
		       : 0;
}

static void note_shortage(struct postmortem *postmortem, const struct shm *shm,
			  enum evidence evidence, struct phrase consequence)
{
	postmortem->evidence_at = now_ns();
	if (evidence <= postmortem->evidence)
		return;
	postmortem->evidence = evidence;
	snprintf(postmortem->shortage.text, sizeof(postmortem->shortage.text),
		 "/dev/shm %s full at %s%s. Enlarge it (docker run --shm-size, or an emptyDir with "
		 "medium: Memory), or use ringfeed's DataLoader, which needs none.",
		 evidence == EVIDENCE_UNEXPLAINED_SIGBUS && !shm_has_been_full(shm) ? "was probably"
										    : "was",
		 size_phrase(shm->size).text, consequence.text);
}

static void hear_refusal(struct postmortem *postmortem, const struct watch_event *event,
			 const struct shm *shm)
{
	if (!shm->is_known || event->device != shm->device)
		return;
	postmortem->refused[postmortem->refusals++ % MAX_DEATHS] = event->pid;
	note_shortage(postmortem, shm, EVIDENCE_REFUSAL,
		      phrase_of(", so %s (pid %d) got no room for a file of %s", event->name,
				event->pid, size_phrase(event->file_size).text));
}

static void explain_bus_error(struct postmortem *postmortem, struct death *death,
			      const struct shm *shm)
{
	const struct watch_event *event = &death->event;
	bool was_seen = postmortem->sees_bus_errors && event->kind == WATCH_EXITING;
	struct phrase consequence = phrase_of(", so %s (pid %d) was killed by SIGBUS", event->name,
					      event->pid);

	for (size_t i = 0; i < MAX_DEATHS; i++)
		death->lacked_shm |= postmortem->refused[i] == event->pid;
	if (death->lacked_shm)
		note_shortage(postmortem, shm, EVIDENCE_FATAL_REFUSAL, consequence);
	else if (!was_seen && !is_helper_name(event->name) && shm_could_have_filled(shm))
		note_shortage(postmortem, shm, EVIDENCE_UNEXPLAINED_SIGBUS, consequence);
}

/* A loader kills its workers to close, and itself reports those that it has to replace. */
static bool is_loaders_routine(const struct death *death)
{
	const struct watch_event *event = &death->event;

	if (!is_helper_name(event->name) || death->follows_oom_kill)
		return false;
	if (event->kind == WATCH_GONE)
		return fatal_signal(event) == SIGKILL || event->status == STATUS_UNKNOWN;
	return fatal_signal(event) == SIGKILL &&
	       (is_helper_name(event->sender_name) || same_text(event->sender_name, "ringfeed"));
}

static void hear_death(struct postmortem *postmortem, const struct watch_event *event,
		       const struct tree *tree, const struct shm *shm)
{
	struct death death = { *event, now_ns(),
			       .is_jobs_own_doing = tree_find(tree, event->sender) };

	if (event->status == 0)
		return;
	/* The probes may tell of it twice, and then its pidfd does. */
	for (size_t i = 0; i < postmortem->count; i++)
		if (postmortem->deaths[i].event.pid == event->pid &&
		    death.at_ns - postmortem->deaths[i].at_ns < AFTERMATH)
			return;
	if (fatal_signal(event) == SIGBUS && event->killer != KILLER_PROCESS)
		explain_bus_error(postmortem, &death, shm);
	if (event->kind == WATCH_GONE &&
	    (fatal_signal(event) == SIGKILL || event->status == STATUS_UNKNOWN))
		death.follows_oom_kill = count_oom_kills() > postmortem->oom_kills;
	if (is_loaders_routine(&death))
		return;
	postmortem->oom_kills += death.follows_oom_kill || event->killer == KILLER_OOM;
	if (postmortem->count == MAX_DEATHS)
		memmove(postmortem->deaths, postmortem->deaths + 1,
			--postmortem->count * sizeof(death));
	postmortem->deaths[postmortem->count++] = death;
	postmortem->total++;
}

void postmortem_hear(struct postmortem *postmortem, const struct watch_event *event,
		     const struct tree *tree, const struct shm *shm)
{
	if (event->kind == WATCH_NO_ROOM)
		hear_refusal(postmortem, event, shm);
	else
		hear_death(postmortem, event, tree, shm);
}

void postmortem_examine_shm(struct postmortem *postmortem, const struct shm *shm,
			    uint64_t refused_tensor)
{
	if (!postmortem->evidence && shm_has_been_full(shm))
		note_shortage(postmortem, shm, EVIDENCE_SEEN_FULL, (struct phrase){ "" });
	if (refused_tensor)
		note_shortage(postmortem, shm, EVIDENCE_TENSOR_FILE,
			      phrase_of(", so torch got no room for a tensor of %s",
					size_phrase(refused_tensor).text));
}

struct phrase death_fate(const struct death *death)
{
	const struct watch_event *event = &death->event;
	struct phrase end = status_phrase(event->status);

	if (death->lacked_shm)
		return phrase_of("%s: /dev/shm was full", end.text);
	if (death->follows_oom_kill)
		return phrase_of("%s, perhaps by the OOM killer", end.text);
	if (event->killer == KILLER_OOM)
		return phrase_of("%s from the OOM killer", end.text);
	if (event->killer == KILLER_KERNEL)
		return phrase_of("%s from the kernel", end.text);
	if (event->killer == KILLER_PROCESS && event->sender)
		return phrase_of("%s from %s (pid %d)", end.text, event->sender_name,
				 event->sender);
	if (event->killer == KILLER_PROCESS)
		return phrase_of("%s from %s, outside this PID namespace", end.text,
				 event->sender_name);
	return end;
}

struct sentence death_story(const struct death *death)
{
	struct sentence story = { "" };

	text_append(story.text, sizeof(story.text), "%s (pid %d) %s", death->event.name,
		    death->event.pid, death_fate(death).text);
	return story;
}

/* One death brings on others, so the first of the last few is to blame. */
static const struct death *first_to_fall(const struct postmortem *postmortem,
					 const struct death *end)
{
	for (size_t i = 0; i < postmortem->count; i++) {
		const struct death *death = &postmortem->deaths[i];

		if (death->event.pid == end->event.pid)
			return death;
		/* Whatever came before, a job that is killed ends because it is killed. */
		if (!fatal_signal(&end->event) && fatal_signal(&death->event) &&
		    !death->is_jobs_own_doing && death->at_ns + AFTERMATH > end->at_ns)
			return death;
	}
	return end;
}

struct sentence postmortem_cause(const struct postmortem *postmortem, const struct death *end)
{
	struct sentence cause;
	const struct death *first;

	if (!end || end->event.status == 0)
		return postmortem->shortage;
	first = first_to_fall(postmortem, end);
	if (postmortem->evidence && postmortem->evidence_at + AFTERMATH > end->at_ns &&
	    first->event.killer != KILLER_OOM)
		return postmortem->shortage;
	if (first->event.status == STATUS_UNKNOWN && !first->follows_oom_kill)
		return postmortem->shortage;
	cause = death_story(first);
	text_append(cause.text, sizeof(cause.text), "%s",
		    first->event.killer == KILLER_OOM
			    ? ". Raise the job's memory limit, or use fewer workers."
			    : ".");
	return cause;
}
