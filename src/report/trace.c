#include "report/trace.h"

#include <stdarg.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/memfd.h"
#include "base/utf8.h"

#define TRAINER_TRACK 1
#define FIRST_WORKER_TRACK 2
#define MAX_TRACKS 4096
#define MAX_UNWRITTEN (64 * KIB)

/* The format's unit is the microsecond. Integers keep the trainer's locale out of it. */
#define MICROSECONDS "%lu.%03lu"
#define IN_MICROSECONDS(ns) (ns) / MICROSECOND, (ns) % MICROSECOND

static PRINTF_LIKE(2, 3) void add(struct trace *trace, const char *format, ...)
{
	va_list arguments;
	char text[256];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (bytes_append(&trace->unwritten, text, strlen(text)) < 0)
		trace->error = -ENOMEM;
}

static void add_escaped(struct trace *trace, const char *text)
{
	for (size_t left = strlen(text), size; left; text += size, left -= size) {
		uint32_t code;

		size = utf8_sequence_size((const uint8_t *)text, left);
		code = size ? utf8_code_point((const uint8_t *)text, size) : 0xfffd;
		if (!size || utf8_is_control(code) || code == '"' || code == '\\')
			add(trace, "\\u%04x", code);
		else
			add(trace, "%.*s", (int)size, text);
		size = MAX(size, 1);
	}
}

static void begin_event(struct trace *trace, const char *name, char phase, uint64_t track)
{
	add(trace, ",\n{\"name\":\"");
	add_escaped(trace, name);
	add(trace, "\",\"ph\":\"%c\",\"pid\":%d,\"tid\":%lu", phase, trace->process, track);
}

static void begin_span(struct trace *trace, const char *name, uint64_t track, uint64_t began,
		       uint64_t length)
{
	begin_event(trace, name, 'X', track);
	add(trace, ",\"ts\":" MICROSECONDS ",\"dur\":" MICROSECONDS, IN_MICROSECONDS(began),
	    IN_MICROSECONDS(length));
}

int trace_open(struct trace *trace, const char *path, const char *source, uint64_t rank)
{
	/* Another loader may still be writing the old one. */
	unlink(path);
	*trace = (struct trace){
		.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
		.process = (int)rank + 1,
	};
	if (trace->fd < 0)
		return fail_errno("cannot write %s", path);
	add(trace, TRACE_SIGNATURE ",\"pid\":%d,\"args\":{\"name\":\"rank %lu: ", trace->process,
	    rank);
	add_escaped(trace, source);
	add(trace, "\"}}");
	begin_event(trace, "thread_name", 'M', TRAINER_TRACK);
	add(trace, ",\"args\":{\"name\":\"trainer\"}}");
	return trace_flush(trace, NEVER);
}

void trace_wait(struct trace *trace, uint64_t began, uint64_t ended)
{
	begin_span(trace, "wait", TRAINER_TRACK, began, ended - began);
	add(trace, "}");
}

static uint64_t *end_of_track(struct trace *trace, uint64_t worker_id)
{
	while (trace->track_ends.count <= worker_id) {
		begin_event(trace, "thread_name", 'M',
			    FIRST_WORKER_TRACK + trace->track_ends.count);
		add(trace, ",\"args\":{\"name\":\"worker %zu\"}}", trace->track_ends.count);
		if (vec_push(&trace->track_ends, 0) < 0)
			return NULL;
	}
	return &trace->track_ends.at[worker_id];
}

/* A worker interleaves batches, and spans may only nest, so the stages are laid end to end. */
void trace_batch(struct trace *trace, const struct wire_ready *ready)
{
	static const char *const names[] = { "plan", "slot", "read", "collate", "decode" };
	const struct wire_work *work = &ready->work;
	const uint64_t lengths[] = { work->plan_ns, work->slot_ns, work->read_ns, work->collate_ns,
				     work->decode_ns };
	uint64_t *end = end_of_track(trace, work->worker_id % MAX_TRACKS);
	uint64_t track = FIRST_WORKER_TRACK + work->worker_id % MAX_TRACKS;
	uint64_t total = 0;

	if (!end)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		total += lengths[i];
	*end = MAX(*end, work->ended_ns - MIN(total, work->ended_ns));
	begin_span(trace, "batch", track, *end, total);
	add(trace, ",\"args\":{\"epoch\":%lu,\"step\":%lu}}", ready->at.epoch, ready->at.step);
	for (size_t i = 0; i < ARRAY_SIZE(lengths); *end += lengths[i++]) {
		if (lengths[i]) {
			begin_span(trace, names[i], track, *end, lengths[i]);
			add(trace, "}");
		}
	}
}

void trace_note(struct trace *trace, const char *text)
{
	uint64_t now = now_ns();

	begin_event(trace, text, 'i', TRAINER_TRACK);
	add(trace, ",\"ts\":" MICROSECONDS ",\"s\":\"p\"}", IN_MICROSECONDS(now));
}

static void drop(struct trace *trace)
{
	close_fd(&trace->fd);
	vec_free(&trace->unwritten);
	vec_free(&trace->track_ends);
}

int trace_flush(struct trace *trace, uint64_t now)
{
	int err = trace->error;

	if (now != NEVER && trace->unwritten.count < MAX_UNWRITTEN &&
	    now - trace->written_at < SECOND)
		return 0;
	if (err == 0)
		err = write_fully(trace->fd, trace->unwritten.at, trace->unwritten.count);
	trace->unwritten.count = 0;
	trace->written_at = now_ns();
	if (err == 0)
		return 0;
	drop(trace);
	return fail(-err, "cannot write the trace: %s", strerror(-err));
}

void trace_close(struct trace *trace)
{
	if (trace->fd < 0)
		return;
	add(trace, "]\n");
	trace_flush(trace, NEVER);
	drop(trace);
}
