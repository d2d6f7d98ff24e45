/* A Chrome trace, with a track for the trainer and one for each worker. */
#pragma once

#include <limits.h>

#include "base/vec.h"
#include "wire/protocol.h"

#define TRACE_SIGNATURE "[{\"name\":\"process_name\",\"ph\":\"M\",\"cat\":\"ringfeed\""

/* It has a buffer of its own, because a forked child would flush stdio's again. */
struct trace {
	int fd; /* -1 if there is no trace */
	int error;
	int process;
	byte_vec unwritten;
	uint64_t written_at;
	VEC(uint64_t) track_ends;
};

int trace_open(struct trace *trace, const char *path, const char *source, uint64_t rank);

void trace_wait(struct trace *trace, uint64_t began, uint64_t ended);
void trace_batch(struct trace *trace, const struct wire_ready *ready);
void trace_note(struct trace *trace, const char *text);

/* Writes what is due. After a failure, which it returns once, there is no trace. */
int trace_flush(struct trace *trace, uint64_t now);
void trace_close(struct trace *trace);
