/* The parts are a source, then options' names and values in turn. */
#include <stdarg.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "dataset/sources/braces.h"
#include "fuzz/fuzz.h"
#include "wire/opening.h"

/* Braces may rightly make a million paths, which takes too long. */
#define MAX_PATHS 200

#define MAX_OF_ANY_COUNT 64

static size_t most_strings = SIZE_MAX;

WRAP(int, strings_add, string_vec *strings, const char *format, ...)
{
	scoped_free char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	check(vasprintf(&text, format, arguments) >= 0);
	va_end(arguments);
	return strings->count < most_strings ? __real_strings_add(strings, "%s", text)
					     : fail_no_memory();
}

static bool stays_confined(const char *pattern)
{
	scoped(strings_free) string_vec paths = { 0 };
	bool confined;

	most_strings = MAX_PATHS;
	confined = braces_expand(pattern, &paths) == 0;
	most_strings = SIZE_MAX;
	vec_each (path, &paths)
		confined &= is_confined(*path);
	return confined && is_confined(pattern);
}

void tame(struct rf_options *options)
{
	for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
	     spec++) {
		void *member = (char *)options + spec->offset;
		const char **text = member;

		if (spec->type == OPTION_COUNT)
			*(int64_t *)member = MIN(*(int64_t *)member, MAX_OF_ANY_COUNT);
		if (spec->may_be_path && *text && !stays_confined(*text))
			*text = NULL;
		if (same_text(spec->name, "plugin") || same_text(spec->name, "image"))
			*text = NULL;
	}
	options->cache_dir = "/dev/null";
	options->engine = RF_ENGINE_PREAD;
}

/* Whatever can be set must reach a server as it was. */
static void check_round_trip(const struct rf_options *options)
{
	scoped(bytes_free) byte_vec first = { 0 };
	scoped(bytes_free) byte_vec second = { 0 };
	struct rf_options imported, decoded;

	check(options_import(&imported, options) == 0 && options_encode(&first, &imported) == 0);
	check(options_decode(&(struct unread){ first.at, first.count }, &decoded) == 0);
	decoded.stall_timeout = imported.stall_timeout; /* which is rounded */
	check(options_encode(&second, &decoded) == 0);
	check(first.count == second.count && memcmp(first.at, second.at, first.count) == 0);
}

/* No mutation would find the dataset's fingerprint, so the loader's own state gives the end. */
static void load_spliced(struct rf_loader *loader, const char *start)
{
	scoped_free char *spliced = NULL;
	const char *own;

	if (rf_load_state(loader, start) == 0 || rf_save_state(loader, 0, &own) < 0)
		return;
	check(asprintf(&spliced, "%s%s", start, strstr(own, "\"order\"")) > 0);
	rf_load_state(loader, spliced);
}

/* A state that was saved must load. */
static void read_and_resume(const char *source, struct rf_options options)
{
	struct rf_loader *loader;
	struct rf_batch *batch;
	const char *state = take(options.state);
	int result = 0;

	options.workers = 0;
	if (rf_open(source, &options, &loader) < 0)
		return;
	if (state)
		load_spliced(loader, state);
	for (int i = 0; i < 6 && (result = rf_next(loader, &batch)) >= 0; i++) {
		if (result)
			check_and_release(batch);
		if (i % 2 && rf_save_state(loader, 0, &state) == 0)
			check(rf_load_state(loader, state) == 0);
	}
	check(result != -EPROTO);
	rf_close(loader);
}

void fuzz_options(const struct fuzz_target *target, struct fuzz_part *parts)
{
	scoped(strings_free) string_vec words = { 0 };
	struct rf_options options;

	for (; parts->data; parts++)
		check(vec_push(&words, strndup((char *)parts->data, parts->size)) == 0);
	rf_options_init(&options);
	for (size_t i = 1; i + 1 < words.count; i += 2)
		rf_options_set(&options, words.at[i], words.at[i + 1]);
	tame(&options);
	check_round_trip(&options);
	if (words.at && stays_confined(words.at[0]))
		read_and_resume(words.at[0], options);
}
