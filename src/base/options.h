/*
 * The one table behind the flags, --help, rf_options_set() and the wire form. After changing it,
 * run `make manual`, which copies the help into the docs, the man pages and the completion.
 */
#pragma once

#include "base/text.h"
#include "ringfeed.h"

#define MAX_BATCH_SIZE (1 << 24)
#define WINDOW_BLOCKS 128 /* that shuffle_block mixes at a time */
#define MAX_RANKS (1 << 20)
#define MAX_EPOCHS INT32_MAX

enum shuffle_mode {
	SHUFFLE_AUTO,
	SHUFFLE_GLOBAL,
	SHUFFLE_CHUNKED,
};

enum box_format {
	BOXES_AUTO,
	BOXES_XYXY,
	BOXES_XYWH,
	BOXES_CXCYWH,
	BOXES_RELATIVE_XYXY, /* shares of the image's sides */
	BOXES_RELATIVE_XYWH,
	BOXES_RELATIVE_CXCYWH,
};

#define BOX_FORMATS "xyxy", "xywh", "cxcywh", "relative_xyxy", "relative_xywh", "relative_cxcywh"

/* Options that have no member of their own, so that rf_options needn't grow. Only append. */
struct named_options {
	int64_t cache_size;
	bool jpeg_hints;
	bool numa;
	const char *split, *files, *label_field;
	int64_t shuffle_window;
	enum shuffle_mode shuffle_mode;
	enum box_format box_format;
	const char *masks, *boxes, *box_labels, *keypoints, *flip_keypoints;
	int64_t repeats, aspect_buckets, aspect_step;
	const char *audio, *audio_field, *video, *video_field;
	int64_t max_seconds;
} __attribute__((may_alias));

static inline struct named_options *named_options(const struct rf_options *options)
{
	return (struct named_options *)options->reserved_for_names;
}

/* Each option that says how to shuffle also asks for it. */
static inline bool options_shuffle(const struct rf_options *options)
{
	return options->shuffle || options->shuffle_block != RF_NONE ||
	       named_options(options)->shuffle_mode != SHUFFLE_AUTO ||
	       named_options(options)->shuffle_window != RF_AUTO;
}

static inline bool options_decode_media(const struct rf_options *options)
{
	return named_options(options)->audio || named_options(options)->video;
}

static inline bool options_have_ops(const struct rf_options *options)
{
	return options->image || options_decode_media(options);
}

/* Whether samples' lengths are their durations, in milliseconds. */
static inline bool options_go_by_time(const struct rf_options *options)
{
	return named_options(options)->max_seconds != RF_NONE ||
	       (named_options(options)->audio && options->buckets != RF_NONE &&
		options->max_tokens == RF_NONE);
}

enum option_type {
	OPTION_FLAG,
	OPTION_COUNT,
	OPTION_SIZE,
	OPTION_SEED,
	OPTION_SECONDS,
	OPTION_CHOICE,
	OPTION_TEXT,
};

/* With a shared server, a trainer sets only its own. */
enum option_scope {
	SCOPE_BATCHES, /* it decides what they hold */
	SCOPE_SERVER,  /* it decides only how they are made */
	SCOPE_TRAINER,
};

struct option_spec {
	const char *name;
	enum option_type type;
	size_t offset;
	const char *initial;	    /* as text; NULL leaves a text option unset */
	int64_t least, most;	    /* for counts and sizes; RF_AUTO is a choice's auto */
	const char *const *choices; /* in the order of the enum, NULL-terminated */
	bool indexed;		    /* what a scan finds depends on it */
	bool may_be_path;
	enum option_scope scope;
	const char *help;
	const char *placeholder; /* what help calls the value, if its type doesn't say enough */
	const char *heading;	 /* of the group that this option begins */
};

extern const struct option_spec option_specs[];
extern const size_t option_spec_count;

const struct option_spec *option_find(const char *name);

/* An option's value as rf_options_set() reads it, or NULL for unset text. May use `scratch`. */
const char *option_format(const struct rf_options *options, const struct option_spec *spec,
			  struct phrase *scratch);

/* Checks a caller's struct, of any version or NULL, and copies it. Strings stay borrowed. */
int options_import(struct rf_options *to, const struct rf_options *from);

/* Fails, naming it, if an option is set that is beyond SCOPE_TRAINER. */
int options_check_only_trainers(const struct rf_options *options);
