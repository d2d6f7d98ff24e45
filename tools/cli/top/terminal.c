#include "cli/top/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"

/* The alternate screen, no cursor and no wrapping; and the reverse. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"

static const int read_signals[] = { SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
				    SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH };
static const int crash_signals[] = { SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGXCPU };

/* Not in the struct, because a signal handler needs them. */
static struct termios old_modes;
static bool has_old_modes, is_taken;

static void take_over(void)
{
	struct termios modes = old_modes;

	modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	modes.c_cc[VMIN] = 1;
	modes.c_cc[VTIME] = 0;
	if (has_old_modes)
		tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	is_taken = true;
	write_fully(STDOUT_FILENO, ENTER, strlen(ENTER));
}

/* Once it is the shell's again, touching it would stop this process. */
static void give_back(void)
{
	if (!is_taken)
		return;
	is_taken = false;
	if (has_old_modes)
		tcsetattr(STDIN_FILENO, TCSANOW, &old_modes);
	write_fully(STDOUT_FILENO, LEAVE, strlen(LEAVE));
}

static void on_crash(int signal)
{
	give_back();
	raise(signal);
}

static void measure(struct terminal *terminal)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	terminal->rows = size.ws_row ? size.ws_row : 24;
	terminal->columns = size.ws_col ? size.ws_col : 80;
}

int terminal_open(struct terminal *terminal)
{
	static char frame[64 * KIB];
	struct sigaction crash = { .sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND };
	sigset_t signals;

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(read_signals); i++)
		sigaddset(&signals, read_signals[i]);
	terminal->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	if (terminal->signals < 0)
		return fail_errno("cannot watch for signals");
	sigprocmask(SIG_BLOCK, &signals, &terminal->old_mask);
	has_old_modes = tcgetattr(STDIN_FILENO, &old_modes) == 0;
	terminal->keys = has_old_modes ? STDIN_FILENO : -1;
	for (size_t i = 0; i < ARRAY_SIZE(crash_signals); i++)
		sigaction(crash_signals[i], &crash, NULL);
	/* A frame goes out in one write, so that it doesn't flicker. */
	setvbuf(stdout, frame, _IOFBF, sizeof(frame));
	measure(terminal);
	take_over();
	return 0;
}

void terminal_close(struct terminal *terminal)
{
	give_back();
	for (size_t i = 0; i < ARRAY_SIZE(crash_signals); i++)
		signal(crash_signals[i], SIG_DFL);
	close_fd(&terminal->signals);
	sigprocmask(SIG_SETMASK, &terminal->old_mask, NULL);
}

/* The SIGCONT that ends this takes the terminal over again. */
static void suspend(void)
{
	give_back();
	raise(SIGSTOP);
}

enum request terminal_poll(struct terminal *terminal)
{
	struct signalfd_siginfo signal;
	char key = 0;

	while (read(terminal->signals, &signal, sizeof(signal)) == sizeof(signal)) {
		if (signal.ssi_signo == SIGTSTP)
			suspend();
		else if (signal.ssi_signo == SIGCONT)
			take_over();
		else if (signal.ssi_signo != SIGWINCH)
			return REQUEST_QUIT;
	}
	measure(terminal);
	if (poll(&(struct pollfd){ terminal->keys, POLLIN }, 1, 0) <= 0)
		return REQUEST_NONE;
	if (read(terminal->keys, &key, 1) <= 0 || key == 'q' || key == 'Q')
		return REQUEST_QUIT;
	return key == 'n' || key == '\t' ? REQUEST_NEXT : REQUEST_NONE;
}

void terminal_draw(const struct terminal *terminal, struct page *page)
{
	page_fit(page, terminal->rows);
	for (size_t row = 0; row < page->lines.count; row++) {
		const struct line *line = &page->lines.at[row];

		printf("\033[%zuH\033[K%s%s\033[m", row + 1,
		       line->kind == LINE_BOLD ? "\033[1m" : "", line->text);
	}
	if (page->lines.count < terminal->rows)
		printf("\033[%zuH\033[J", page->lines.count + 1);
	fflush(stdout);
}
