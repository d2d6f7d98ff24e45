#include "base/options.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/parallel.h"

#define MEMBER(member, kind) \
	.name = #member, .type = (kind), .offset = offsetof(struct rf_options, member)
#define NAMED(member, kind) \
	.name = #member, .type = (kind), \
	.offset = offsetof(struct rf_options, reserved_for_names) + \
		  offsetof(struct named_options, member)
#define CHOICES(...) \
	.choices = (const char *const[]) \
	{ \
		__VA_ARGS__, NULL \
	}

/* The struct as first released: nothing smaller was ever valid. */
#define SMALLEST_STRUCT 464

#define MIN_SECONDS 0.001
#define MAX_SECONDS 1e9

/* Index files list the `indexed` ones in this order, so theirs may not change. */
const struct option_spec option_specs[] = {
	{ MEMBER(batch_size, OPTION_COUNT), .heading = "Batches and shuffling", .initial = "1",
	  .least = 1, .most = MAX_BATCH_SIZE, .help = "samples in a batch" },
	{ MEMBER(shuffle, OPTION_FLAG), .initial = "false",
	  .help = "visit the samples in a new random order each epoch" },
	{ MEMBER(seed, OPTION_SEED), .initial = "0", .help = "chooses the random order" },
	{ MEMBER(last_batch, OPTION_CHOICE), .initial = "keep",
	  CHOICES("keep", "discard", "rollover", "pad"),
	  .help = "what becomes of an epoch's last batch if it isn't full" },
	{ NAMED(shuffle_mode, OPTION_CHOICE), .initial = "auto",
	  CHOICES("auto", "global", "chunked"),
	  .help = "shuffle all samples, or chunks and within a window; auto is chunked for URLs" },
	{ NAMED(shuffle_window, OPTION_SIZE), .initial = "auto", .least = 1, .most = INT64_MAX,
	  .help = "the data that a chunked shuffle mixes at a time; auto is a 32nd, up to 4G" },
	{ MEMBER(shuffle_block, OPTION_SIZE), .initial = "none", .least = 1, .most = INT64_MAX,
	  .help = "shuffle blocks of this size, then samples among them, where random reads are "
		  "slow" },
	{ MEMBER(rank, OPTION_COUNT), .heading = "Ranks and resuming", .initial = "auto",
	  .least = 0, .most = MAX_RANKS - 1,
	  .help = "this process's rank; auto asks torchrun, mpirun or srun" },
	{ MEMBER(world_size, OPTION_COUNT), .initial = "auto", .least = 1, .most = MAX_RANKS,
	  .help = "the ranks that share each epoch" },
	{ MEMBER(epoch, OPTION_COUNT), .scope = SCOPE_SERVER, .initial = "0", .least = 0,
	  .most = MAX_EPOCHS, .help = "the epoch to start at" },
	{ MEMBER(state, OPTION_TEXT), .scope = SCOPE_TRAINER,
	  .help = "the text of a resume state to start from" },
	{ MEMBER(indices, OPTION_TEXT), .heading = "Subsets and mixtures", .placeholder = "FILE",
	  .may_be_path = true,
	  .help = "a subset of the samples: a file of numbers, or 0:1000,1005" },
	{ MEMBER(weights, OPTION_TEXT), .may_be_path = true,
	  .help = "mix the sources in these proportions: 3,1" },
	{ MEMBER(weigh_by, OPTION_CHOICE), .initial = "samples", CHOICES("samples", "tokens"),
	  .help = "what weights are shares of" },
	{ MEMBER(sample_weights, OPTION_TEXT), .placeholder = "FILE", .may_be_path = true,
	  .help = "a file with a weight for each sample, or balanced for equal classes" },
	{ NAMED(repeats, OPTION_COUNT), .initial = "1", .least = 1, .most = 1024,
	  .help = "repeated augmentation: take each sample this often, in an epoch of the usual "
		  "length" },
	{ MEMBER(submit, OPTION_FLAG), .initial = "false",
	  .help = "make only the batches that rf_submit() lists" },
	{ MEMBER(format, OPTION_TEXT), .heading = "Sources and fields", .placeholder = "FORMAT",
	  .indexed = true, .help = "the data's format (default: detected from its content)" },
	{ NAMED(split, OPTION_TEXT),
	  .help = "the split to read from a folder that has several: train" },
	{ MEMBER(fields, OPTION_TEXT),
	  .help = "the fields to deliver, comma-separated (default: all)" },
	{ MEMBER(dtype, OPTION_TEXT),
	  .help = "types to deliver: int64 for a lone field, or label:int64,weight:float32" },
	{ MEMBER(image, OPTION_TEXT), .heading = "Images", .placeholder = "OPS",
	  .help = "image ops: 'random_resized_crop(224), flip, normalize(imagenet)'" },
	{ MEMBER(image_field, OPTION_TEXT),
	  .help = "the fields of images, which get the same draws (default: found)" },
	{ NAMED(aspect_buckets, OPTION_COUNT), .initial = "none", .least = 1, .most = 16384,
	  .help = "group images by shape, in buckets with the area of a square of this side" },
	{ NAMED(aspect_step, OPTION_COUNT), .initial = "64", .least = 1, .most = 16384,
	  .help = "what the sides of aspect buckets are multiples of" },
	{ NAMED(masks, OPTION_TEXT), .heading = "Masks, boxes and keypoints",
	  .help = "fields of masks, which follow the image" },
	{ NAMED(boxes, OPTION_TEXT),
	  .help = "the field of boxes, which follow the image, or none (default: found)" },
	{ NAMED(box_format, OPTION_CHOICE), .initial = "auto", CHOICES("auto", BOX_FORMATS),
	  .help = "how the boxes are stored" },
	{ NAMED(box_labels, OPTION_TEXT),
	  .help = "fields with values for each box, or none (default: found)" },
	{ NAMED(keypoints, OPTION_TEXT),
	  .help = "the field of keypoints, and the numbers in each: points:2 or points:3" },
	{ NAMED(flip_keypoints, OPTION_TEXT),
	  .help = "the keypoint that each becomes in a mirror image: 0,2,1" },
	{ NAMED(audio, OPTION_TEXT), .heading = "Audio and video", .placeholder = "OPS",
	  .help = "audio ops: 'speed([0.9, 1.1]), log_mel(whisper), spec_augment'" },
	{ NAMED(audio_field, OPTION_TEXT), .help = "the field of audio files (default: found)" },
	{ NAMED(video, OPTION_TEXT), .placeholder = "OPS",
	  .help = "which frames to take, then image ops: 'random_clip(16), center_crop(224)'" },
	{ NAMED(video_field, OPTION_TEXT), .help = "the field of videos (default: found)" },
	{ MEMBER(pad, OPTION_TEXT), .heading = "Variable length",
	  .help = "pad lists of numbers to the batch's longest with this: 0, or 0,tags:-1" },
	{ MEMBER(pad_multiple, OPTION_COUNT), .initial = "1", .least = 1, .most = 1 << 24,
	  .help = "round padded lengths up to a multiple of this" },
	{ MEMBER(buckets, OPTION_COUNT), .initial = "none", .least = 1, .most = 64,
	  .help = "make each batch from one of this many groups of similar length" },
	{ MEMBER(max_tokens, OPTION_COUNT), .initial = "none", .least = 1, .most = MAX_BATCH_SIZE,
	  .help = "size batches so that rows times the longest is at most this" },
	{ NAMED(max_seconds, OPTION_COUNT), .initial = "none", .least = 1, .most = 16000,
	  .help = "size batches of audio so that rows times the longest lasts at most this" },
	{ MEMBER(packing, OPTION_FLAG), .initial = "false",
	  .help = "fill rows of seq_len with whole documents" },
	{ MEMBER(window, OPTION_COUNT), .initial = "32768", .least = 1, .most = 1 << 24,
	  .help = "samples that buckets, max_tokens, max_seconds and packing regroup at a time" },
	{ MEMBER(length_field, OPTION_TEXT), .help = "the field whose length counts, or for audio "
						     "one that has seconds (default: found)" },
	{ MEMBER(sample_seeds, OPTION_FLAG), .heading = "Your own transforms", .initial = "false",
	  .help = "add __seed__, each sample's random bits for this epoch" },
	{ MEMBER(plugin, OPTION_TEXT), .placeholder = "FILE", .may_be_path = true,
	  .help = "a shared library that transforms each sample" },
	{ MEMBER(plugin_args, OPTION_TEXT), .help = "text for the plugin" },
	{ MEMBER(survey, OPTION_CHOICE), .heading = "RecordIO and tar", .initial = "auto",
	  CHOICES("auto", "all"), .indexed = true,
	  .help = "all checks every sample of a tar against the index beside it" },
	{ MEMBER(record_header, OPTION_CHOICE), .initial = "auto",
	  CHOICES("auto", "image", "none", "insightface", "detection"), .indexed = true,
	  .help = "what RecordIO labels mean; none takes RecordIO and TFRecord payloads whole" },
	{ MEMBER(ragged_labels, OPTION_FLAG), .initial = "false", .indexed = true,
	  .help = "let RecordIO records differ in their number of labels" },
	{ NAMED(files, OPTION_TEXT), .heading = "Folders, lists and manifests",
	  .help = "fields of the files that a table's rows name: image=images/{id}.jpg" },
	{ NAMED(label_field, OPTION_TEXT), .indexed = true,
	  .help = "the column with the labels of the files that a table names, or none (default: "
		  "found)" },
	{ MEMBER(root, OPTION_TEXT), .placeholder = "DIR", .indexed = true, .may_be_path = true,
	  .help = "the folder that paths in a file list or table count from (default: its own)" },
	{ MEMBER(classes, OPTION_TEXT), .placeholder = "FILE", .may_be_path = true,
	  .help = "number a folder's classes as this folder, file or list of names does" },
	{ MEMBER(token_dtype, OPTION_CHOICE), .heading = "Token files", .initial = "auto",
	  .least = RF_AUTO,
	  CHOICES("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
		  "float16", "float32", "auto"),
	  .indexed = true,
	  .help = "what a headerless token file holds; auto is uint16, unless a wider type fits" },
	{ MEMBER(seq_len, OPTION_COUNT), .initial = "none", .least = 1, .most = 1 << 27,
	  .help = "cut token streams into windows of this many tokens and one more" },
	{ MEMBER(stride, OPTION_COUNT), .initial = "auto", .least = 1, .most = INT32_MAX,
	  .help = "tokens from one window to the next; auto is seq_len" },
	{ MEMBER(encoding, OPTION_TEXT), .heading = "Text tables", .indexed = true,
	  .help = "a text file's encoding, such as windows-1252 (default: UTF-8, -16 or -32)" },
	{ MEMBER(delimiter, OPTION_TEXT), .indexed = true,
	  .help = "what separates a table's columns: a character, or tab (default: detected)" },
	{ MEMBER(quote, OPTION_TEXT), .indexed = true,
	  .help = "what a table quotes with: a character, or none (default: \")" },
	{ MEMBER(header, OPTION_CHOICE), .initial = "auto", CHOICES("auto", "on", "off"),
	  .indexed = true, .help = "whether a table's first row names its columns" },
	{ MEMBER(skip_rows, OPTION_COUNT), .initial = "auto", .least = 0, .most = INT32_MAX,
	  .indexed = true, .help = "lines above a table's first row" },
	{ MEMBER(decimal, OPTION_CHOICE), .initial = "point", CHOICES("point", "comma"),
	  .help = "the decimal mark in text that dtype reads as numbers" },
	{ MEMBER(cache_dir, OPTION_TEXT), .heading = "The cache", .placeholder = "DIR",
	  .scope = SCOPE_SERVER, .may_be_path = true,
	  .help = "where indexes, unpacked files and fetched data go (default: "
		  "$XDG_CACHE_HOME/ringfeed)" },
	{ NAMED(cache_size, OPTION_SIZE), .scope = SCOPE_SERVER, .initial = "auto", .least = 1,
	  .most = INT64_MAX,
	  .help = "the most that the cache takes; auto is half of the room on its disk" },
	{ NAMED(jpeg_hints, OPTION_FLAG), .scope = SCOPE_SERVER, .initial = "true",
	  .help = "cache places within JPEGs, for later epochs to jump to; =false turns it off" },
	{ MEMBER(index, OPTION_TEXT), .placeholder = "FILE", .scope = SCOPE_SERVER,
	  .may_be_path = true,
	  .help = "an index from 'ringfeed index', or its URL, so that nothing is scanned" },
	{ MEMBER(workers, OPTION_COUNT), .heading = "Speed and memory", .scope = SCOPE_SERVER,
	  .initial = "auto", .least = 0, .most = 1024,
	  .help = "worker processes; 0 reads in the caller, unsupervised" },
	{ MEMBER(threads, OPTION_COUNT), .scope = SCOPE_SERVER, .initial = "auto", .least = 1,
	  .most = MAX_PARALLEL_THREADS,
	  .help = "threads that share a batch's ops and plugin, in each worker" },
	{ MEMBER(prefetch, OPTION_COUNT), .scope = SCOPE_SERVER, .initial = "auto", .least = 1,
	  .most = 4096, .help = "batches made ahead, by all workers together" },
	{ MEMBER(memory, OPTION_SIZE), .scope = SCOPE_SERVER, .initial = "auto", .least = 1,
	  .most = INT64_MAX,
	  .help = "the budget for all batches, held and prefetched, and for decoders" },
	{ MEMBER(max_held, OPTION_COUNT), .scope = SCOPE_TRAINER, .initial = "64", .least = 1,
	  .most = 4096, .help = "batches that the trainer may hold at once" },
	{ MEMBER(engine, OPTION_CHOICE), .scope = SCOPE_SERVER, .initial = "auto",
	  CHOICES("auto", "uring", "direct", "pread", "mmap"), .help = "how records are read" },
	{ MEMBER(queue_depth, OPTION_COUNT), .scope = SCOPE_SERVER, .initial = "auto", .least = 1,
	  .most = 4096, .help = "reads in flight in each worker" },
	{ NAMED(numa, OPTION_FLAG), .scope = SCOPE_SERVER, .initial = "true",
	  .help = "keep a rank's workers and batches on its GPU's NUMA node; =false turns it off" },
	{ MEMBER(seal, OPTION_CHOICE), .scope = SCOPE_SERVER, .initial = "recycle",
	  CHOICES("recycle", "strict"),
	  .help = "strict gives each batch new memory that nobody can write" },
	{ MEMBER(writable, OPTION_FLAG), .scope = SCOPE_TRAINER, .initial = "false",
	  .help = "map batches privately, so that the trainer may write to them" },
	{ MEMBER(on_error, OPTION_CHOICE), .heading = "Failures", .initial = "raise",
	  CHOICES("raise", "skip"), .help = "skip puts another sample in a damaged one's place" },
	{ MEMBER(max_errors, OPTION_COUNT), .scope = SCOPE_SERVER, .initial = "100", .least = 0,
	  .most = INT64_MAX, .help = "samples that may be skipped in one epoch" },
	{ MEMBER(stall_timeout, OPTION_SECONDS), .scope = SCOPE_TRAINER, .initial = "300",
	  .help = "how long a worker may spend on one sample, or a server may not answer" },
	{ MEMBER(bpf, OPTION_CHOICE), .scope = SCOPE_SERVER, .initial = "auto",
	  CHOICES("auto", "on", "off"), .help = "watch workers and memory with BPF probes" },
	{ MEMBER(trace, OPTION_TEXT), .heading = "Reports", .placeholder = "FILE",
	  .scope = SCOPE_TRAINER, .help = "write a Chrome trace to this file" },
	{ MEMBER(metrics, OPTION_TEXT), .placeholder = "FILE", .scope = SCOPE_TRAINER,
	  .help = "keep this file of Prometheus metrics current" },
};

const size_t option_spec_count = ARRAY_SIZE(option_specs);

_Static_assert(sizeof(struct rf_options) >= SMALLEST_STRUCT, "members are only appended");
_Static_assert(sizeof(enum rf_engine) == sizeof(uint32_t), "choices are stored as 32 bits");

const struct option_spec *option_find(const char *name)
{
	for (size_t i = 0; i < option_spec_count; i++)
		if (same_text(option_specs[i].name, name))
			return &option_specs[i];
	return NULL;
}

/* Whether the default is a word, "auto" or "none", that stands for -1. */
static bool allows_word(const struct option_spec *spec)
{
	return !isdigit((unsigned char)spec->initial[0]);
}

static int refuse(const struct option_spec *spec, const char *value)
{
	struct suggestion suggestion = { .word = value };
	char wanted[256] = "";

	switch (spec->type) {
	case OPTION_FLAG:
		strcpy(wanted, "true or false");
		break;
	case OPTION_COUNT:
		snprintf(wanted, sizeof(wanted), "%s%sa whole number from %ld to %ld",
			 allows_word(spec) ? spec->initial : "", allows_word(spec) ? " or " : "",
			 spec->least, spec->most);
		break;
	case OPTION_SIZE:
		snprintf(wanted, sizeof(wanted), "%s or a size above zero, such as 512M or 2G",
			 spec->initial);
		break;
	case OPTION_SEED:
		strcpy(wanted, "a whole number from 0 to 2^64 - 1");
		break;
	case OPTION_SECONDS:
		strcpy(wanted, "a number of seconds from 0.001 to 1000000000");
		break;
	case OPTION_CHOICE:
		for (size_t i = 0; spec->choices[i]; i++) {
			text_append(wanted, sizeof(wanted), "%s%s", i ? ", " : "one of ",
				    spec->choices[i]);
			suggestion_offer(&suggestion, spec->choices[i]);
		}
		break;
	case OPTION_TEXT:
		strcpy(wanted, "text that isn't empty");
		break;
	}
	return fail(EINVAL, "%s must be %s, not '%s'%s", spec->name, wanted, value,
		    suggestion_phrase(&suggestion).text);
}

static bool parse_flag(const char *text, bool *flag)
{
	static const char *const words[] = { "false", "true", "off", "on", "no", "yes", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*flag = i % 2;
			return true;
		}
	}
	return false;
}

/* Not strtod(), which follows the trainer's locale. */
static bool take_decimal(const char **text, double *value)
{
	double scale = 1;
	double digits;
	uint64_t whole;

	if (!text_take_number(text, &whole))
		return false;
	digits = (double)whole;
	if (**text == '.') {
		for ((*text)++; **text >= '0' && **text <= '9'; (*text)++) {
			digits = digits * 10 + (**text - '0');
			scale *= 10;
		}
	}
	*value = digits / scale;
	return true;
}

static bool parse_whole(const char *text, uint64_t *number)
{
	return text_take_number(&text, number) && !*text;
}

static bool parse_size(const char *text, uint64_t *bytes)
{
	static const char units[] = "KkMmGgTt";
	const char *unit;
	double value;

	if (parse_whole(text, bytes))
		return true;
	if (!take_decimal(&text, &value) || !*text)
		return false;
	unit = strchr(units, *text++);
	if (!unit || (*text && strcasecmp(text, "B") != 0 && strcasecmp(text, "iB") != 0))
		return false;
	value *= (double)(KIB << ((unit - units) / 2 * 10));
	if (!(value < 0x1p63))
		return false;
	*bytes = (uint64_t)value;
	return true;
}

static bool parse_amount(const struct option_spec *spec, const char *text, int64_t *amount)
{
	uint64_t number;

	if (allows_word(spec) && same_text(text, spec->initial)) {
		*amount = RF_AUTO;
		return true;
	}
	if (!(spec->type == OPTION_SIZE ? parse_size : parse_whole)(text, &number) ||
	    number < (uint64_t)spec->least || number > (uint64_t)spec->most)
		return false;
	*amount = (int64_t)number;
	return true;
}

/* Writes `member` only on success. */
static bool parse(const struct option_spec *spec, const char *text, void *member)
{
	uint64_t seed;
	double seconds;
	bool is_on;

	switch (spec->type) {
	case OPTION_FLAG:
		return parse_flag(text, member);
	case OPTION_COUNT:
	case OPTION_SIZE:
		return parse_amount(spec, text, member);
	case OPTION_SEED:
		if (!parse_whole(text, &seed))
			return false;
		*(uint64_t *)member = seed;
		return true;
	case OPTION_SECONDS:
		if (!take_decimal(&text, &seconds) || *text ||
		    !(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS))
			return false;
		*(double *)member = seconds;
		return true;
	case OPTION_CHOICE:
		if (parse_flag(text, &is_on))
			text = is_on ? "on" : "off";
		for (uint32_t i = 0; spec->choices[i]; i++) {
			if (same_text(text, spec->choices[i])) {
				*(int32_t *)member = spec->least == RF_AUTO &&
								     same_text(text, "auto")
							     ? RF_AUTO
							     : (int32_t)i;
				return true;
			}
		}
		return false;
	case OPTION_TEXT:
		if (!*text)
			return false;
		*(const char **)member = text;
		return true;
	}
	return false;
}

int rf_options_set(struct rf_options *options, const char *name, const char *value)
{
	struct suggestion suggestion = { .word = name };
	const struct option_spec *spec;

	if (!options || !name || !value)
		return fail(EINVAL, "rf_options_set needs options, a name and a value");
	spec = option_find(name);
	if (!spec) {
		for (size_t i = 0; i < option_spec_count; i++)
			suggestion_offer(&suggestion, option_specs[i].name);
		return fail(EINVAL, "unknown option '%s'%s", name,
			    suggestion_phrase(&suggestion).text);
	}
	if (spec->offset >= options->size)
		return fail(EINVAL, "these options have no room for %s; call rf_options_init first",
			    name);
	return parse(spec, value, (char *)options + spec->offset) ? 0 : refuse(spec, value);
}

static struct phrase seconds_phrase(double seconds)
{
	uint64_t ns;

	if (!(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS))
		return phrase_of("%g", seconds);
	ns = (uint64_t)(seconds * (double)SECOND + 0.5);
	return phrase_of("%lu.%06lu", ns / SECOND, ns % SECOND / MICROSECOND);
}

const char *option_format(const struct rf_options *options, const struct option_spec *spec,
			  struct phrase *scratch)
{
	const void *member = (const char *)options + spec->offset;

	switch (spec->type) {
	case OPTION_FLAG:
		return *(const uint8_t *)member ? "true" : "false";
	case OPTION_COUNT:
	case OPTION_SIZE:
		if (*(const int64_t *)member == RF_AUTO && allows_word(spec))
			return spec->initial;
		*scratch = phrase_of("%ld", *(const int64_t *)member);
		break;
	case OPTION_SEED:
		*scratch = phrase_of("%lu", *(const uint64_t *)member);
		break;
	case OPTION_SECONDS:
		*scratch = seconds_phrase(*(const double *)member);
		break;
	case OPTION_CHOICE:
		if (spec->least == RF_AUTO && (int32_t)load_u32(member) == RF_AUTO)
			return "auto";
		for (uint32_t i = 0; spec->choices[i]; i++)
			if (i == load_u32(member))
				return spec->choices[i];
		*scratch = phrase_of("%d", (int32_t)load_u32(member));
		break;
	case OPTION_TEXT:
		return *(const char *const *)member;
	}
	return scratch->text;
}

void rf_options_init_sized(struct rf_options *options, size_t size)
{
	struct rf_options defaults = { .size = size };

	for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
	     spec++)
		if (spec->initial)
			parse(spec, spec->initial, (char *)&defaults + spec->offset);
	memset(options, 0, size);
	memcpy(options, &defaults, MIN(size, sizeof(defaults)));
}

static bool is_known_byte(size_t at)
{
	return at - offsetof(struct rf_options, weigh_by) < sizeof(enum rf_weigh_by) ||
	       at - offsetof(struct rf_options, reserved_for_names) < sizeof(struct named_options);
}

int options_import(struct rf_options *to, const struct rf_options *from)
{
	rf_options_init(to);
	if (!from)
		return 0;
	if (from->size < SMALLEST_STRUCT || from->size > 4 * KIB)
		return fail(EINVAL, "the options weren't set up with rf_options_init");
	for (size_t i = offsetof(struct rf_options, reserved); i < from->size; i++)
		if (((const uint8_t *)from)[i] && !is_known_byte(i))
			return fail(E2BIG, "an option is set that ringfeed %s doesn't have",
				    RF_VERSION);

	to->log = from->log;
	to->log_context = from->log_context;
	to->cancel_open = from->cancel_open;
	to->cancel_context = from->cancel_context;
	to->indices_array = from->indices_array;
	to->indices_count = from->indices_array ? from->indices_count : 0;
	to->sample_weights_array = from->sample_weights_array;
	to->sample_weights_count = from->sample_weights_array ? from->sample_weights_count : 0;
	/* Going through text gives a struct the same checks and messages as a flag. */
	for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
	     spec++) {
		struct phrase scratch;
		const char *value = spec->offset < from->size ? option_format(from, spec, &scratch)
							      : NULL;

		if (value && !parse(spec, value, (char *)to + spec->offset))
			return refuse(spec, value);
	}
	return 0;
}

int options_check_only_trainers(const struct rf_options *options)
{
	const char *wrong = options->indices_array	    ? "indices"
			    : options->sample_weights_array ? "sample_weights"
							    : NULL;
	struct rf_options initial;

	rf_options_init(&initial);
	for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
	     spec++) {
		struct phrase scratch, initial_scratch;
		const char *value = option_format(options, spec, &scratch);
		const char *initial_value = option_format(&initial, spec, &initial_scratch);

		if (spec->scope != SCOPE_TRAINER && value &&
		    !(initial_value && same_text(value, initial_value)))
			wrong = spec->name;
	}
	return wrong ? fail(EINVAL, "%s is the shared server's to set: give it to ringfeed serve",
			    wrong)
		     : 0;
}
