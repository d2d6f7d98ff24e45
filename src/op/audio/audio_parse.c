/* Reads the `audio` option, and checks the order of its ops. */
#include "base/cleanup.h"
#include "base/text.h"
#include "codec/audio/sound.h"
#include "op/audio/audio_chain.h"

#define USUAL_RATE 16000

static bool read_number_or_range(const struct argument *argument, double low, double high,
				 struct range *to)
{
	*to = (struct range){ argument->numbers[0], argument->numbers[argument->count > 1] };
	return argument->count <= 2 && are_within(argument, low, high) && to->low <= to->high;
}

static bool read_speed(const struct argument *argument, void *to)
{
	return read_number_or_range(argument, 0.5, 2, to);
}

static bool read_decibels(const struct argument *argument, void *to)
{
	return read_number_or_range(argument, -120, 120, to);
}

static bool read_step(const struct argument *argument, void *to)
{
	*(double *)to = argument->numbers[0];
	return argument->count == 1 && are_within(argument, 0.001, 1.5);
}

static bool read_rate(const struct argument *argument, void *to)
{
	return read_whole(argument, 1000, MAX_SAMPLE_RATE, to);
}

static const struct argument_type speed_type = { read_speed,
						 "a number or [low, high], from 0.5 to 2" },
				  decibels_type = { read_decibels,
						    "a number or [low, high], from -120 to 120" },
				  step_type = { read_step, "a number from 0.001 to 1.5" },
				  rate_type = { read_rate,
						"a whole number of Hz from 1000 to 768000" };

struct entry {
	const char *name;
	int (*add)(struct audio_chain *chain, const struct entry *entry, const struct call *call);
	struct parameter parameters[3];
	enum audio_op_kind kind;
};

static int push(struct audio_chain *chain, struct audio_op op)
{
	if (chain->count == MAX_AUDIO_OPS)
		return fail(EINVAL, "there are more than the limit of %d ops", MAX_AUDIO_OPS);
	chain->ops[chain->count++] = op;
	return 0;
}

static int add_op(struct audio_chain *chain, const struct entry *entry, const struct call *call)
{
	struct audio_op op = { entry->kind, 1 };

	for (uint32_t i = 0; op.kind == AUDIO_SPEED && i < chain->count; i++)
		if (chain->ops[i].kind == AUDIO_SPEED)
			return fail(EINVAL, "it is given twice");
	return parameters_read(entry->parameters, call, &op, &op.chance) ?: push(chain, op);
}

static int add_setting(struct audio_chain *chain, const struct entry *entry,
		       const struct call *call)
{
	return parameters_read(entry->parameters, call, chain, NULL);
}

static int add_mono(struct audio_chain *chain, const struct entry *entry, const struct call *call)
{
	chain->is_mono = true;
	return add_setting(chain, entry, call);
}

static int add_ragged(struct audio_chain *chain, const struct entry *entry, const struct call *call)
{
	chain->is_ragged = true;
	return add_setting(chain, entry, call);
}

static int add_resample(struct audio_chain *chain, const struct entry *entry,
			const struct call *call)
{
	return chain->rate ? fail(EINVAL, "it is given twice") : add_setting(chain, entry, call);
}

static int add_span(struct audio_chain *chain, const struct entry *entry, const struct call *call)
{
	if (chain->count || chain->span.start.is_given)
		return fail(EINVAL, "it says what part of the file a sample is, so it comes first");
	return span_op_read(&chain->span, call);
}

static int add_log_mel(struct audio_chain *chain, const struct entry *entry,
		       const struct call *call)
{
	struct log_mel_length length;
	int err;

	chain->rate = chain->rate ?: USUAL_RATE;
	chain->is_mono = true;
	if ((err = log_mel_make(&chain->log_mel, call, chain->rate, &length)) < 0 ||
	    length.seconds == 0)
		return err;
	return push(chain, (struct audio_op){ AUDIO_PAD_OR_TRIM, 1, length.seconds,
					      .is_implied = length.is_implied });
}

static int add_spec_augment(struct audio_chain *chain, const struct entry *entry,
			    const struct call *call)
{
	if (!chain->log_mel)
		return fail(EINVAL, "it works on a spectrogram, so it comes after log_mel");
	return chain->spec_augment.chance > 0 ? fail(EINVAL, "it is given twice")
					      : spec_augment_read(&chain->spec_augment, call);
}

#define SECONDS MEMBER_PARAMETER(audio_op, seconds, seconds, NULL)

static const struct entry entries[] = {
	{ "decode", add_setting },
	{ "resample", add_resample, { MEMBER_PARAMETER(audio_chain, rate, rate, NULL) } },
	{ "mono", add_mono },
	{ "ragged", add_ragged },
	{ "span", add_span },
	{ "random_span", add_op, { SECONDS }, AUDIO_RANDOM_SPAN },
	{ "pad", add_op, { SECONDS }, AUDIO_PAD },
	{ "trim", add_op, { SECONDS }, AUDIO_TRIM },
	{ "pad_or_trim", add_op, { SECONDS }, AUDIO_PAD_OR_TRIM },
	{ "speed",
	  add_op,
	  { MEMBER_PARAMETER(audio_op, factor, speed, NULL),
	    MEMBER_PARAMETER(audio_op, step, step, "0.01") },
	  AUDIO_SPEED },
	{ "gain", add_op, { MEMBER_PARAMETER(audio_op, db, decibels, NULL) }, AUDIO_GAIN },
	{ "log_mel", add_log_mel },
	{ "spec_augment", add_spec_augment },
};

static int add_call(struct audio_chain *chain, const struct call *call)
{
	struct suggestion suggestion = { call->name };
	char names[256] = "";

	for (const struct entry *it = entries; it < entries + ARRAY_SIZE(entries); it++) {
		int err;

		suggestion_offer(&suggestion, it->name);
		text_append(names, sizeof(names), "%s%s", *names ? ", " : "", it->name);
		if (!same_text(it->name, call->name))
			continue;
		err = chain->log_mel && it->add != add_spec_augment && it->add != add_ragged
			      ? fail(EINVAL, "it works on the waveform, so it comes before log_mel")
			      : it->add(chain, it, call);
		return err < 0 ? fail_within(err, "%s", it->name) : 0;
	}
	if (suggestion.nearest)
		return fail(EINVAL, "unknown op '%s'%s", call->name,
			    suggestion_phrase(&suggestion).text);
	return fail(EINVAL, "unknown op '%s'; the ops are %s", call->name, names);
}

int audio_chain_parse(struct audio_chain *chain, const char *text)
{
	struct call call;
	int err;

	if (!text[strspn(text, " \t\r\n")])
		return fail(EINVAL, "audio has no ops; decode by itself gives the sound as it is");
	while ((err = call_take(&text, &call)) > 0 && (err = add_call(chain, &call)) == 0)
		;
	return err < 0 ? fail_within(err, "audio") : 0;
}

void audio_chain_free(struct audio_chain *chain)
{
	log_mel_free(take(chain->log_mel));
}
