#include "base/clock.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/tune/tune.h"
#include "io/engine.h"

static const char *engine_name(enum rf_engine engine)
{
	return engine == RF_ENGINE_AUTO ? "auto" : engine_ops_for(engine)->name;
}

static void append_flag(struct phrase *flags, const char *name, int64_t value)
{
	if (value != RF_AUTO)
		text_append(flags->text, sizeof(flags->text), "%s--%s %ld", *flags->text ? " " : "",
			    name, value);
}

static struct phrase flags_phrase(const struct setting *setting)
{
	struct phrase flags = { "" };

	if (setting->engine != RF_ENGINE_AUTO)
		text_append(flags.text, sizeof(flags.text), "--engine %s",
			    engine_name(setting->engine));
	append_flag(&flags, "workers", setting->workers);
	append_flag(&flags, "threads", setting->threads);
	append_flag(&flags, "queue-depth", setting->queue_depth);
	return flags;
}

/* "4", "auto", or "auto (2)" once the loader has chosen. */
static struct phrase count_phrase(int64_t asked, int64_t chosen)
{
	if (asked != RF_AUTO)
		return phrase_of("%ld", asked);
	return phrase_of(chosen > 0 ? "auto (%ld)" : "auto", chosen);
}

static void print_row(const struct tuning *tuning, const struct candidate *candidate)
{
	const struct setting *asked = &candidate->setting, *ran = &candidate->ran;
	char engine[32] = "";

	text_append(engine, sizeof(engine), "%s", engine_name(asked->engine));
	if (asked->engine == RF_ENGINE_AUTO && candidate->trials)
		text_append(engine, sizeof(engine), " (%s)", engine_name(ran->engine));
	printf("%-15s%-11s%-11s%-6s", engine, count_phrase(asked->workers, ran->workers).text,
	       count_phrase(asked->threads, ran->threads).text,
	       count_phrase(asked->queue_depth, RF_AUTO).text);
	if (*candidate->failure || !candidate->trials) {
		printf("%11s\n", *candidate->failure ? "skipped" : "not tried");
		return;
	}
	printf("%11.0f%7.2fx", candidate->rate, candidate->gain);
	if (candidate == tuning->candidates)
		printf("  the defaults");
	else if (candidate->is_finalist && tuning->rounds)
		printf("  won %u of %u", candidate->rounds_won, tuning->rounds);
	putchar('\n');
}

static void print_advice(const struct tuning *tuning)
{
	struct phrase flags = flags_phrase(&tuning->advised->setting);

	if (tuning->outcome == TUNE_FOUND_FASTER)
		printf("This was %.2f times as fast as the defaults, and won all %u rounds.\n",
		       tuning->advised->gain, tuning->rounds);
	else if (tuning->outcome == TUNE_NONE_FASTER)
		printf("Nothing was reliably faster than the defaults.\n");
	else if (tuning->outcome == TUNE_NOTHING_TO_VARY)
		printf("The options given leave nothing else to try.\n");
	else if (tune_stop_signal)
		printf("It was interrupted before any gain could be confirmed.\n");
	else
		printf("Time ran out before any gain could be confirmed; raise --seconds.\n");
	printf("Use %s\n", *flags.text ? flags.text : "the defaults.");
}

void tune_print_plain(const struct tuning *tuning)
{
	const struct candidate *end = tuning->candidates + tuning->count;

	printf("%-15s%-11s%-11s%-6s%11s%8s\n", "engine", "workers", "threads", "depth", "samples/s",
	       "gain");
	for (const struct candidate *one = tuning->candidates; one < end; one++)
		print_row(tuning, one);
	putchar('\n');
	for (const struct candidate *one = tuning->candidates; one < end; one++)
		if (*one->failure)
			print_wrapped(one->failure,
				      printf("Skipped %s: ", flags_phrase(&one->setting).text));
	if (tuning->advised->trials) {
		print_wrapped(tuning->warmed_whole_epoch
				      ? "The data was read once beforehand, so these are a later "
					"epoch's rates."
				      : "The warm-up didn't finish an epoch, so later epochs may "
					"find more of the data cached.",
			      0);
		print_wrapped(tuning->advised->verdict, 0);
		putchar('\n');
	}
	print_advice(tuning);
}

static void print_json_count(const char *key, int64_t count)
{
	json_key(key, false);
	if (count == RF_AUTO)
		printf("\"auto\"");
	else
		printf("%ld", count);
}

static void print_json_setting(const struct setting *setting)
{
	printf("{\"engine\": \"%s\"", engine_name(setting->engine));
	print_json_count("workers", setting->workers);
	print_json_count("threads", setting->threads);
	print_json_count("queue_depth", setting->queue_depth);
	putchar('}');
}

static void print_json_candidate(const struct tuning *tuning, const struct candidate *candidate)
{
	printf("{\"options\": ");
	print_json_setting(&candidate->setting);
	printf(", \"trials\": %u, \"ran\": ", candidate->trials);
	if (candidate->trials && !*candidate->failure) {
		print_json_setting(&candidate->ran);
		printf(", \"samples_per_s\": %.1f, \"gain\": %.3f", candidate->rate,
		       candidate->gain);
	} else {
		printf("null, \"samples_per_s\": null, \"gain\": null");
	}
	json_optional_number("rounds_won", candidate->is_finalist, candidate->rounds_won);
	json_optional_string("skipped", candidate->failure);
	putchar('}');
}

void tune_print_json(const struct tuning *tuning)
{
	static const char *const outcomes[] = {
		[TUNE_FOUND_FASTER] = "found_faster",
		[TUNE_NONE_FASTER] = "none_faster",
		[TUNE_NOTHING_TO_VARY] = "nothing_to_vary",
		[TUNE_UNFINISHED] = "unfinished",
	};
	const struct candidate *advised = tuning->advised;

	printf("{\"outcome\": \"%s\", \"options\": ", outcomes[tuning->outcome]);
	print_json_setting(&advised->setting);
	printf(", \"flags\": \"%s\", \"samples_per_s\": %.1f, \"gain\": %.3f, \"rounds\": %u",
	       flags_phrase(&advised->setting).text, advised->rate, advised->gain, tuning->rounds);
	printf(", \"seconds\": %.3f, \"interrupted\": %s, \"warmed_whole_epoch\": %s, "
	       "\"verdict\": ",
	       tuning->began ? to_seconds(now_ns() - tuning->began) : 0,
	       json_bool(tune_stop_signal), json_bool(tuning->warmed_whole_epoch));
	json_string(advised->verdict);
	printf(", \"candidates\": [");
	for (size_t i = 0; i < tuning->count; i++) {
		printf("%s", i ? ", " : "");
		print_json_candidate(tuning, &tuning->candidates[i]);
	}
	printf("]}\n");
}
