/* The live view of top, on a pseudo-terminal. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/cleanup.h"
#include "report/stats_page.h"
#include "support/child.h"
#include "support/test.h"

struct screen {
	int master, slave;
	pid_t top;
	size_t size;
	char unread[64 * KIB];
};

static void resize(const struct screen *screen, unsigned short rows, unsigned short columns)
{
	require(ioctl(screen->master, TIOCSWINSZ, &(struct winsize){ rows, columns }) == 0);
}

static struct screen *open_screen(pid_t job)
{
	struct screen *screen = keep_until_test_ends(calloc(1, sizeof(*screen)));

	screen->master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (screen->master < 0)
		skip_because("there are no pseudo-terminals here");
	require(unlockpt(screen->master) == 0);
	screen->slave = open(ptsname(screen->master), O_RDWR | O_NOCTTY | O_CLOEXEC);
	require(screen->slave >= 0);
	resize(screen, 24, 80);
	screen->top = child_fork();
	if (screen->top == 0) {
		require(setsid() > 0 && ioctl(screen->slave, TIOCSCTTY, 0) == 0);
		dup2(screen->slave, STDIN_FILENO);
		dup2(screen->slave, STDOUT_FILENO);
		setenv("TERM", "xterm", true);
		execl(built("ringfeed"), "ringfeed", "top", text("%d", job), "--interval=0.01",
		      "--no-probes", NULL);
		_exit(127);
	}
	return screen;
}

/* Consumes the output up to the end of `needle`, and returns what preceded it. */
static const char *read_past(struct screen *screen, const char *needle)
{
	const char *found, *before;
	size_t used;

	while (!(found = strstr(screen->unread, needle))) {
		ssize_t got;

		require(poll(&(struct pollfd){ screen->master, POLLIN }, 1,
			     PATIENCE / MILLISECOND) == 1);
		got = read(screen->master, screen->unread + screen->size,
			   sizeof(screen->unread) - 1 - screen->size);
		if (got <= 0)
			fail_test("no \"%s\" in %.4000s", needle, screen->unread);
		screen->size += (size_t)got;
		screen->unread[screen->size] = '\0';
	}
	before = text("%.*s", (int)(found - screen->unread), screen->unread);
	used = (size_t)(found - screen->unread) + strlen(needle);
	screen->size -= used;
	memmove(screen->unread, screen->unread + used, screen->size + 1);
	return before;
}

static const char *frame_with(struct screen *screen, const char *needle)
{
	const char *frame;

	await(strstr(frame = read_past(screen, "\033[1H"), needle));
	return frame;
}

static void assert_fills(const char *frame, size_t rows, size_t columns)
{
	size_t column = 0;

	assert_contains(frame, text("\033[%zuH", rows));
	assert_null(strstr(frame, text("\033[%zuH", rows + 1)));
	assert_null(strchr(frame, '\n'));
	for (const char *next = frame; *next; next++) {
		if (*next == '\033') {
			next += strcspn(next, "HJKm");
			column = *next == 'H' ? 0 : column;
		} else {
			assert_in_range(++column, 1, columns);
		}
	}
}

static bool echoes(const struct screen *screen)
{
	struct termios modes;

	require(tcgetattr(screen->slave, &modes) == 0);
	return modes.c_lflag & ECHO;
}

static void close_screen(struct screen *screen)
{
	child_join(screen->top);
	assert_true(echoes(screen));
	close(screen->master);
	close(screen->slave);
}

static void the_live_view_fits_and_follows_resizes(void **state)
{
	struct stats_page *stats_page;
	scoped_fd int fd = stats_page_create(&stats_page);
	struct screen *screen;
	const char *frame;

	require(fd >= 0);
	stats_page->trainer.pid = stats_page->server.pid = getpid();
	memset(stats_page->trainer.source, 'x', 200);
	stats_page->server.worker_count = 100;
	for (size_t i = 0; i < 100; i++)
		stats_page->server.workers[i].activity = i < 99 ? ACTIVITY_IDLE : ACTIVITY_STALLED;
	screen = open_screen(getpid());
	frame = frame_with(screen, "stalled");
	assert_fills(frame, 24, 80);
	assert_contains(frame, text("and %zu more", 99 - count_occurrences(frame, " idle  ")));
	resize(screen, 30, 40);
	assert_fills(frame_with(screen, "\033[30H"), 30, 40);
	require(write(screen->master, "q", 1) == 1);
	read_past(screen, "\033[?25h\033[?1049l");
	close_screen(screen);
	stats_page_unmap(stats_page);
}

static void n_moves_on_to_the_next_loader(void **state)
{
	struct stats_page *boards[2];
	struct screen *screen;
	int fds[2];

	for (size_t rank = 0; rank < 2; rank++) {
		fds[rank] = stats_page_create(&boards[rank]);
		require(fds[rank] >= 0);
		boards[rank]->trainer = (struct stats_page_trainer){ getpid(), .rank = rank,
								     .world_size = 2 };
	}
	screen = open_screen(getpid());
	assert_null(strstr(frame_with(screen, "rank 0 of 2"), "rank 1 of 2"));
	require(write(screen->master, "n", 1) == 1);
	assert_null(strstr(frame_with(screen, "rank 1 of 2"), "rank 0 of 2"));
	kill(screen->top, SIGTERM);
	read_past(screen, "\033[?1049l");
	close_screen(screen);
	for (size_t rank = 0; rank < 2; rank++) {
		stats_page_unmap(boards[rank]);
		close(fds[rank]);
	}
}

static void the_cause_outlasts_the_job_and_the_live_view(void **state)
{
	pid_t job = child_start_idle("job");
	const char *cause = text("job (pid %d) was killed by SIGKILL", job);
	struct screen *screen = open_screen(job);

	frame_with(screen, "stopped");
	require(write(screen->master, "\032", 1) == 1);
	read_past(screen, "\033[?1049l");
	child_await_stop(screen->top);
	assert_true(echoes(screen));
	kill(screen->top, SIGCONT);
	read_past(screen, "\033[?1049h");
	assert_false(echoes(screen));

	kill(job, SIGKILL);
	frame_with(screen, cause);
	frame_with(screen, cause);
	require(write(screen->master, "\003", 1) == 1);
	read_past(screen, "\033[?1049l");
	read_past(screen, cause);
	close_screen(screen);
	child_kill(job);
}

TEST_MAIN(TEST(the_live_view_fits_and_follows_resizes), TEST(n_moves_on_to_the_next_loader),
	  TEST(the_cause_outlasts_the_job_and_the_live_view))
