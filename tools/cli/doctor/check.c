/* A seccomp profile may kill what it forbids, and a dead mount never lets go: hence a child. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "cli/doctor/doctor.h"
#include "cli/output.h"

#define TICK (100 * MILLISECOND)

static int heartbeat_fd = -1;

void finding_conclude(struct finding *finding, const struct remedy *remedy, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding->found, sizeof(finding->found), format, arguments);
	va_end(arguments);
	finding->remedy = remedy;
	finding->status = remedy ? FINDING_SHORTFALL : FINDING_OK;
}

static void set_figure(struct finding *finding, const char *key, const char *text, bool is_number)
{
	for (size_t i = 0; i < MAX_FIGURES && finding->check->figures[i]; i++) {
		if (same_text(finding->check->figures[i], key)) {
			finding->figures[i].is_number = is_number;
			snprintf(finding->figures[i].text, sizeof(finding->figures[i].text), "%s",
				 text);
		}
	}
}

void finding_set_number(struct finding *finding, const char *key, uint64_t number)
{
	if (number != UINT64_MAX)
		set_figure(finding, key, phrase_of("%lu", number).text, true);
}

void finding_set_text(struct finding *finding, const char *key, const char *text)
{
	set_figure(finding, key, text, false);
}

void check_heartbeat(struct finding *finding, const char *path)
{
	snprintf(finding->found, sizeof(finding->found), "%s", path);
	finding_set_text(finding, "path", path);
	write_fully(heartbeat_fd, "", 1);
}

_Noreturn static void examine(struct finding *finding, const struct invocation *invocation, int fd)
{
	/* If it cannot be killed, it mustn't keep the reader of our output waiting. */
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		if (stream != fd)
			close(stream);
	heartbeat_fd = fd;
	process_close_others(&fd, 1);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	if (finding->check->examine)
		finding->check->examine(finding);
	else
		check_examine_sources(finding, invocation);
	_exit(0);
}

/* A pipe rather than a pidfd, which is among the things that may be missing. */
static bool await_end(int fd, uint64_t limit)
{
	struct patience patience;
	char heartbeats[256];

	patience_reset(&patience, now_ns());
	while (patience_spend(&patience, now_ns(), TICK) < limit) {
		if (poll(&(struct pollfd){ fd, POLLIN }, 1, TICK / MILLISECOND) <= 0)
			continue;
		if (read(fd, heartbeats, sizeof(heartbeats)) == 0)
			return true;
		patience_reset(&patience, now_ns());
	}
	return false;
}

static void collect(struct finding *finding, const struct finding *shared, pid_t child, int fd,
		    uint64_t patience)
{
	bool has_ended = await_end(fd, patience);
	int status = 0;

	if (has_ended)
		waitpid(child, &status, 0);
	else
		kill(child, SIGKILL);
	*finding = *shared;
	finding->went_unanswered = !has_ended;
	if (!has_ended)
		finding_conclude(finding, finding->check->remedy, "%.*s%sno answer in %g s",
				 PATH_MAX, shared->found, *shared->found ? ": " : "",
				 to_seconds(patience));
	else if (status)
		finding_conclude(finding, finding->check->remedy, "the process that tried it %s",
				 status_phrase(status).text);
}

int check_run(struct finding *finding, const struct invocation *invocation, uint64_t patience)
{
	struct finding *shared;
	pid_t child = -1;
	int ends[2];
	int err = 0;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno("cannot make a pipe");
	signal(SIGCHLD, SIG_DFL);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared != MAP_FAILED) {
		shared->check = finding->check;
		child = fork();
	}
	if (child == 0)
		examine(shared, invocation, ends[1]);
	if (child < 0)
		err = fail_errno("cannot start a process to try %s", finding->check->label);
	close(ends[1]);
	if (child > 0)
		collect(finding, shared, child, ends[0], patience);
	close(ends[0]);
	if (shared != MAP_FAILED)
		munmap(shared, sizeof(*shared));
	return err;
}
