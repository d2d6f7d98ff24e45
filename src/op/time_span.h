/* The `span` op, which says what part of an audio or video file a sample is. */
#pragma once

#include "op/parameters.h"

/* Seconds, or the field that has them for each sample. */
struct moment {
	bool is_given;
	double seconds;
	char field[WORD_MAX];
};

struct span_op {
	struct moment start, duration, end;
};

/* In seconds. The duration may be INFINITY. */
struct time_span {
	double start, duration;
};

int span_op_read(struct span_op *op, const struct call *call);

static inline bool span_op_has_fields(const struct span_op *op)
{
	return *op->start.field || *op->duration.field || *op->end.field;
}

/* Takes an op whose fields' seconds have been filled in. -EBADMSG if they make no span. */
int span_op_evaluate(const struct span_op *op, struct time_span *span);

#define fail_past_the_end(start) fail(EBADMSG, "its span starts at %g s, after its end", start)

extern const struct argument_type seconds_type;
