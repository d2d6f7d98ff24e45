/* A server is reaped however it ends. faults/ has the cases that need a whole loader. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/os/reaper.h"
#include "support/child.h"
#include "support/test.h"

/* It never waits for `traced`, so it holds on to it until it is killed itself. */
static pid_t start_tracer(pid_t traced)
{
	pid_t tracer = child_fork();

	if (!tracer) {
		if (ptrace(PTRACE_SEIZE, traced, 0, 0) < 0)
			skip_because("ptrace is not allowed");
		raise(SIGSTOP);
		_exit(0);
	}
	child_await_stop(tracer);
	return tracer;
}

static void one_that_ends_while_traced_is_reaped_when_let_go(void **state)
{
	pid_t server = child_fork(), tracer;
	int pidfd;

	if (!server) {
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
		raise(SIGSTOP);
		_exit(0);
	}
	child_await_stop(server);
	tracer = start_tracer(server);
	assert_ok(pidfd = process_open(server));
	process_signal(pidfd, SIGKILL);
	require(process_await(pidfd, now_ns() + PATIENCE));

	assert_int_equal(reaper_take(pidfd, 0), STATUS_UNKNOWN);
	assert_true(reaper_sweep());
	child_kill(tracer);
	assert_false(reaper_sweep());
	require(waitpid(server, NULL, WNOHANG) < 0 && errno == ECHILD);
}

TEST_MAIN(TEST(one_that_ends_while_traced_is_reaped_when_let_go))
