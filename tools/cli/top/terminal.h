/* Takes over the terminal on stdout, and gives it back however the process is told to end. */
#pragma once

#include <signal.h>

#include "cli/top/page.h"

struct terminal {
	int signals; /* a signalfd */
	int keys;    /* stdin, or -1 if that is no terminal */
	sigset_t old_mask;
	size_t rows, columns;
};

enum request {
	REQUEST_NONE,
	REQUEST_NEXT,
	REQUEST_QUIT,
};

int terminal_open(struct terminal *terminal);
void terminal_close(struct terminal *terminal);

/* Takes in keys and signals without waiting, and follows resizes and Ctrl-Z. */
enum request terminal_poll(struct terminal *terminal);

void terminal_draw(const struct terminal *terminal, struct page *page);
