/* A list of audio ops. They only plan: one render then decodes, mixes and resamples what is left.
 */
#pragma once

#include "op/audio/log_mel.h"
#include "op/audio/spec_augment.h"
#include "op/time_span.h"

#define MAX_AUDIO_OPS 16

enum audio_op_kind {
	AUDIO_RANDOM_SPAN,
	AUDIO_PAD,
	AUDIO_TRIM,
	AUDIO_PAD_OR_TRIM,
	AUDIO_SPEED,
	AUDIO_GAIN,
};

struct audio_op {
	enum audio_op_kind kind;
	double chance;
	double seconds, step;
	struct range factor, db;
	bool is_implied; /* by Whisper's preset, and not asked for */
};

/* It doesn't change once it is bound, so threads share it. */
struct audio_chain {
	struct span_op span;
	struct audio_op ops[MAX_AUDIO_OPS];
	uint32_t count;
	uint32_t rate; /* 0 keeps each file's own */
	bool is_mono, is_ragged;
	struct log_mel *log_mel;	  /* or NULL */
	struct spec_augment spec_augment; /* its chance is 0 if it isn't given */
	bool may_have_transcript;	  /* which an implied cut would make untrue */
};

/* Takes a zeroed chain, which on failure still needs freeing. */
int audio_chain_parse(struct audio_chain *chain, const char *text);
void audio_chain_free(struct audio_chain *chain);

/* The least and the most that a file of this many seconds, which may be INFINITY, can come to. */
struct range audio_chain_durations(const struct audio_chain *chain, double seconds);

/* How long every sample comes to, or 0 if they differ. */
double audio_chain_fixed_seconds(const struct audio_chain *chain);

/* Whether a plan needs the file's length. */
bool audio_chain_needs_length(const struct audio_chain *chain);

/* One sample's ops, as drawn. All are in seconds of the result, but for `start`. */
struct audio_plan {
	double start;	      /* below 0 if silence comes first */
	double signal, total; /* the rest of the total is silence */
	double speed, gain;
	bool must_end; /* the sound is refused unless it is shorter than `signal` */
};

/* `seconds` is the file's length, or INFINITY if that isn't needed. */
int audio_chain_plan(const struct audio_chain *chain, struct time_span span, double seconds,
		     uint64_t key, struct audio_plan *plan);
