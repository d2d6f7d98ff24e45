#include "op/time_span.h"

#include <math.h>

#include "codec/media/input.h"

static bool read_seconds(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0.001, MAX_MEDIA_SECONDS);
}

const struct argument_type seconds_type = { read_seconds, "from 0.001 to 86400" };

static bool read_moment(const struct argument *argument, void *to)
{
	struct moment *moment = to;

	*moment = (struct moment){ true, argument->numbers[0] };
	memcpy(moment->field, argument->word, WORD_MAX);
	return *argument->word ||
	       (argument->count == 1 && are_within(argument, 0, MAX_MEDIA_SECONDS));
}

static const struct argument_type moment_type = { read_moment,
						  "seconds, or the name of a field of them" };

int span_op_read(struct span_op *op, const struct call *call)
{
	static const struct parameter parameters[] = {
		MEMBER_PARAMETER(span_op, start, moment, "0"),
		MEMBER_PARAMETER(span_op, duration, moment, "none"),
		MEMBER_PARAMETER(span_op, end, moment, "none"),
		{ 0 },
	};
	int err = parameters_read(parameters, call, op, NULL);

	if (err == 0 && op->duration.is_given && op->end.is_given)
		return fail(EINVAL, "give duration or end, not both");
	/* By position, the second is easily taken for the end. */
	if (err == 0 && call->count > 1 && !*call->arguments[1].name &&
	    strcasestr(op->duration.field, "end"))
		return fail(EINVAL, "its second argument is a duration; write end=%s",
			    op->duration.field);
	if (err == 0 && !span_op_has_fields(op) &&
	    span_op_evaluate(op, &(struct time_span){ 0 }) < 0)
		return -EINVAL;
	return err;
}

/* A row of a manifest that has no offset or no duration means the start or the rest. */
int span_op_evaluate(const struct span_op *op, struct time_span *span)
{
	span->start = isnan(op->start.seconds) ? 0 : op->start.seconds;
	span->duration = op->duration.is_given ? op->duration.seconds
			 : op->end.is_given    ? op->end.seconds - span->start
					       : NAN;
	span->duration = isnan(span->duration) ? INFINITY : span->duration;
	if (span->start >= 0 && span->start < MAX_MEDIA_SECONDS && span->duration > 0)
		return 0;
	return fail(EBADMSG, "there is no span that starts at %g s and lasts %g s", span->start,
		    span->duration);
}
