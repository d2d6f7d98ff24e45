#include "cli/progress_bar.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"

#define REDRAW_INTERVAL (100 * MILLISECOND)
#define WIDEST_BAR 40

struct progress_bar progress_bar_start(const char *unit, uint64_t total)
{
	return (struct progress_bar){ unit, total, now_ns(),
				      .shown = total && isatty(STDERR_FILENO) };
}

void progress_bar_update(struct progress_bar *bar, uint64_t done)
{
	struct winsize window = { 0 };
	uint64_t now = now_ns();
	uint64_t seconds_left;
	char figures[128];
	int width;

	if (!bar->shown || !done || (done < bar->total && now - bar->drawn_at < REDRAW_INTERVAL))
		return;
	bar->drawn_at = now;
	seconds_left = (now - bar->began) / done * (bar->total - done) / SECOND;
	width = snprintf(figures, sizeof(figures), "%3lu%% %lu/%lu %s, %lu:%02lu left",
			 done * 100 / bar->total, done, bar->total, bar->unit, seconds_left / 60,
			 seconds_left % 60);
	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	width = CLAMP((window.ws_col ? window.ws_col : 80) - width - 4, 0, WIDEST_BAR);
	fprintf(stderr, "\r[%-*.*s] %s\033[K", width, (int)((uint64_t)width * done / bar->total),
		"########################################", figures);
}

void progress_bar_end(struct progress_bar *bar)
{
	if (bar->drawn_at)
		fputc('\n', stderr);
	bar->shown = false;
	bar->drawn_at = 0;
}
