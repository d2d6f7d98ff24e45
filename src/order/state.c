#include "order/state.h"

#include "base/crc32c.h"
#include "base/json_tree.h"
#include "base/text.h"

#define STATE_VERSION 1
#define PART_DIGITS 4UL

#define KEEP_IMAGES \
	"; an image may be repaired, but must keep its folder and its name, bar the extension. " \
	"To pass over a bad one, leave it or an empty file in its place, and set on_error=skip"

#define add_fact(facts, ...) text_append((facts)->text, sizeof((facts)->text), __VA_ARGS__)
#define checksum(vec) crc32c(0, (vec)->at, (vec)->count * sizeof(*(vec)->at))

/* Batch size, world size, max_tokens and the tail only cut the order up, so they may change. */
struct order_facts order_facts(const struct order *order, uint64_t samples,
			       const struct digest *digest, const struct rf_options *options)
{
	const struct sequence *sequence = &order->sequence;
	struct order_facts facts = { "", *digest };

	if (options->seq_len != RF_NONE)
		add_fact(&facts, "seq_len=%ld ", options->seq_len);
	if (options->stride != RF_AUTO && options->stride != options->seq_len)
		add_fact(&facts, "stride=%ld ", options->stride);
	if (order->row_length)
		add_fact(&facts, "packing=true ");
	add_fact(&facts, "samples=%lu fingerprint=%08x ", samples, digest->with_sizes);
	if (sequence->shuffle)
		add_fact(&facts, "shuffle=true ");
	if (sequence->shuffle || sequence->weights_through.count)
		add_fact(&facts, "seed=%lu ", sequence->seed);
	if (sequence->repeats > 1)
		add_fact(&facts, "repeats=%lu ", sequence->repeats);
	if (sequence->block)
		add_fact(&facts, "shuffle_block=%ld ", options->shuffle_block);
	if (sequence_is_chunked(sequence))
		add_fact(&facts, "shuffle_mode=chunked ");
	if (named_options(options)->shuffle_window != RF_AUTO)
		add_fact(&facts, "shuffle_window=%ld ", named_options(options)->shuffle_window);
	if (sequence->subset.count)
		add_fact(&facts, "indices=%zu:%08x ", sequence->subset.count,
			 checksum(&sequence->subset));
	if (options->weigh_by == RF_WEIGH_BY_TOKENS)
		add_fact(&facts, "weigh_by=tokens ");
	if (sequence->mixture.count)
		add_fact(&facts, "weights=%08x ", checksum(&sequence->mixture));
	if (sequence->weights_through.count)
		add_fact(&facts, "sample_weights=%08x ", checksum(&sequence->weights_through));
	if (order_has_windows(order))
		add_fact(&facts, "buckets=%u window=%lu lengths=%08x ", order->buckets,
			 order->window,
			 crc32c(0, order->lengths, samples * sizeof(*order->lengths)));
	if (sequence_is_chunked(sequence))
		add_fact(&facts, "chunks=%08x ", sequence->chunked.checksum);
	return facts;
}

struct fact {
	struct phrase name, value;
};

static bool take_fact(const char **text, struct fact *fact)
{
	int length = 0;

	sscanf(*text, "%63[^=]=%63s %n", fact->name.text, fact->value.text, &length);
	*text += length;
	return length;
}

static struct phrase find_fact(const struct order_facts *facts, const char *name)
{
	struct fact fact;

	for (const char *rest = facts->text; take_fact(&rest, &fact);)
		if (same_text(fact.name.text, name))
			return fact.value;
	return (struct phrase){ "" };
}

struct digest_text {
	char text[DIGEST_PARTS * PART_DIGITS + 9];
};

static struct digest_text spell_parts(const uint16_t parts[DIGEST_PARTS])
{
	struct digest_text spelt = { "" };

	for (size_t i = 0; i < DIGEST_PARTS; i++)
		add_fact(&spelt, "%04x", parts[i]);
	return spelt;
}

/* Each part, and then the whole. */
static struct digest_text spell_digest(const struct digest *digest)
{
	struct digest_text spelt = spell_parts(digest->parts);

	add_fact(&spelt, "%08x", digest->whole);
	return spelt;
}

/* Facts are strings, since a tool that holds numbers as doubles would spoil a 64-bit seed. */
void state_write(char text[STATE_MAX], const struct order_facts *facts, const struct position *at)
{
	bool has_blocks = *find_fact(facts, "shuffle_block").text;
	size_t buckets = has_blocks ? 0 : MAX_BUCKETS;
	const char *comma = "";
	struct fact fact;

	snprintf(text, STATE_MAX,
		 "{\"version\": %d, \"epoch\": %lu, \"step\": %lu, \"cursor\": %ld", STATE_VERSION,
		 at->epoch, at->step, at->cursor);
	while (buckets && !at->taken[buckets - 1])
		buckets--;
	for (size_t i = 0; i < buckets; i++)
		text_append(text, STATE_MAX, "%s%u%s", i ? ", " : ", \"taken\": [", at->taken[i],
			    i + 1 == buckets ? "]" : "");
	for (size_t i = 0; has_blocks && i < MAX_LAYOUTS && at->layouts[i].world; i++)
		text_append(text, STATE_MAX, "%s%lu, %lu%s", i ? ", " : ", \"layouts\": [",
			    at->layouts[i].world, at->layouts[i].base,
			    i + 1 == MAX_LAYOUTS || !at->layouts[i + 1].world ? "]" : "");
	text_append(text, STATE_MAX, ", \"order\": {");
	for (const char *rest = facts->text; take_fact(&rest, &fact); comma = ", ")
		text_append(text, STATE_MAX, "%s\"%s\": \"%s\"", comma, fact.name.text,
			    fact.value.text);
	text_append(text, STATE_MAX, "}");
	if (facts->digest.files)
		text_append(text, STATE_MAX, ", \"files\": %lu, \"digest\": \"%s\"",
			    facts->digest.files, spell_digest(&facts->digest).text);
	if (facts->digest.has_images)
		text_append(text, STATE_MAX, ", \"images\": \"%s\"",
			    spell_parts(facts->digest.contents).text);
	text_append(text, STATE_MAX, "}");
}

static int compare_fact(const char *name, const char *then, const char *now,
			const struct digest *digest)
{
	static const char *const checksummed[] = { "weights", "sample_weights", "lengths",
						   "chunks" };

	if (same_text(then, now))
		return 0;
	if (same_text(name, "samples"))
		return fail(EINVAL, "it is from a dataset of %s samples, and this one has %s%s",
			    then, now, digest->has_images ? KEEP_IMAGES : "");
	if (same_text(name, "fingerprint"))
		return fail(EINVAL,
			    "it is from another dataset: the files differ in content or order");
	if (same_text(name, "shuffle_mode"))
		return fail(EINVAL, "it was saved with another order; set shuffle_mode=%s",
			    *then ? "chunked" : "global, if it was shuffled");
	for (size_t i = 0; *then && *now && i < ARRAY_SIZE(checksummed); i++)
		if (same_text(name, checksummed[i]))
			return fail(EINVAL, "it was saved with other %s", name);
	return fail(EINVAL, "it was saved with %s %s, but now that is %s", name,
		    *then ? then : "unset", *now ? now : "unset");
}

/* What only the state has comes first, since it may be why the number of samples differs. */
static int compare_facts(struct json_object *saved, const struct order_facts *facts,
			 bool has_digest)
{
	struct fact fact;
	int err = 0;

	json_object_object_foreach(saved, name, value)
	{
		if (!json_tree_text(value))
			return fail(EINVAL, "its %s isn't a string", name);
		if (!*find_fact(facts, name).text)
			return compare_fact(
				name, *json_tree_text(value) ? json_tree_text(value) : "empty", "",
				&facts->digest);
	}
	for (const char *rest = facts->text; err == 0 && take_fact(&rest, &fact);) {
		const char *then = json_tree_text(json_object_object_get(saved, fact.name.text));

		if (!has_digest || !same_text(fact.name.text, "fingerprint"))
			err = compare_fact(fact.name.text, then ? then : "", fact.value.text,
					   &facts->digest);
	}
	return err;
}

static int compare_digest(int64_t files, const char *then, const struct digest *digest)
{
	struct digest_text now = spell_digest(digest);
	uint64_t part, first = 1, last = digest->files;
	struct phrase which;
	size_t same = 0;

	if (!then || same_text(then, now.text))
		return 0;
	if ((uint64_t)files != digest->files)
		return fail(EINVAL,
			    "it is from another dataset, of %ld files, and this one has %lu", files,
			    digest->files);
	while (then[same] == now.text[same])
		same++;
	if ((part = same / PART_DIGITS) < DIGEST_PARTS) {
		first = digest_part_start(digest->files, part) + 1;
		last = digest_part_start(digest->files, part + 1);
	}
	which = first < last ? phrase_of("one of files %lu to %lu", first, last)
			     : phrase_of("file %lu", first);
	return fail(EINVAL, "it is from another dataset: %s of %lu (%s%s) differs in its %s",
		    which.text, digest->files, first < last ? "from " : "",
		    digest->paths[part < DIGEST_PARTS ? part : 0].text,
		    digest->has_images ? "name, label or place" KEEP_IMAGES : "size or content");
}

/* Repairs touch a few images, so other bytes in over a third of a sample mean other data. */
static int compare_contents(const char *then, const struct digest *digest)
{
	struct digest_text now = spell_parts(digest->contents);
	size_t compared = 0, differing = 0, example = 0;

	for (size_t i = 0; then && strlen(then) == strlen(now.text) && i < DIGEST_PARTS; i++) {
		const char *part = then + i * PART_DIGITS;

		if (!digest->contents[i] || strncmp(part, "0000", PART_DIGITS) == 0)
			continue;
		compared++;
		if (strncmp(part, now.text + i * PART_DIGITS, PART_DIGITS) != 0 && !differing++)
			example = i;
	}
	if (differing < 2 || 3 * differing <= compared)
		return 0;
	return fail(
		EINVAL,
		"it is from another dataset: the images have the same names, but %zu of the %zu "
		"that were compared have other content, such as %s; to go on with these, start "
		"at an epoch with the epoch option",
		differing, compared, digest->paths[example].text);
}

static bool read_list(struct json_object *state, const char *name, uint64_t *numbers, size_t most,
		      uint64_t largest)
{
	struct json_object *list = json_tree_member(state, name, json_type_array);
	size_t count = list ? json_object_array_length(list) : 0;

	for (size_t i = 0; i < MIN(count, most); i++)
		if ((numbers[i] = (uint64_t)json_tree_count(json_object_array_get_idx(list, i))) >
		    largest)
			return false;
	return count <= most && (list || !json_object_object_get_ex(state, name, NULL));
}

static int read_position(struct json_object *state, bool has_blocks, struct position *at)
{
	struct json_object *cursor = json_tree_member(state, "cursor", json_type_int);
	int64_t epoch = json_tree_count(json_object_object_get(state, "epoch"));
	int64_t step = json_tree_count(json_object_object_get(state, "step"));
	uint64_t numbers[MAX_BUCKETS] = { 0 };

	if (!cursor || epoch < 0 || step < 0 ||
	    !(has_blocks ? read_list(state, "layouts", numbers, 2 * (size_t)MAX_LAYOUTS, INT64_MAX)
			 : read_list(state, "taken", numbers, MAX_BUCKETS, UINT32_MAX)))
		return fail(EINVAL, "its position is missing or damaged");
	*at = (struct position){ (uint64_t)epoch, (uint64_t)step, json_object_get_int64(cursor) };
	if (has_blocks)
		memcpy(at->layouts, numbers, sizeof(at->layouts));
	for (size_t i = 0; !has_blocks && i < MAX_BUCKETS; i++)
		at->taken[i] = (uint32_t)numbers[i];
	return 0;
}

int state_read(const char *text, const struct order_facts *facts, struct position *at)
{
	scoped_json struct json_object *state = NULL;
	struct json_object *saved;
	const char *digest, *images;
	size_t size = strnlen(text, MIB);
	int64_t version, files;
	int err;

	if (json_tree_parse(text, size, &state) < 0)
		return fail_within(-EINVAL, "it isn't one that ringfeed saved");
	version = json_tree_count(json_object_object_get(state, "version"));
	saved = json_tree_member(state, "order", json_type_object);
	if (version > STATE_VERSION)
		return fail(ENOTSUP, "it is in version %ld of the format; ringfeed %s reads %d",
			    version, RF_VERSION, STATE_VERSION);
	if (version < 1 || !saved)
		return fail(EINVAL, "it isn't one that ringfeed saved");
	/* It takes the fingerprint's place, which is there for readers that know no other. */
	digest = json_tree_text(json_object_object_get(state, "digest"));
	files = json_tree_count(json_object_object_get(state, "files"));
	images = json_tree_text(json_object_object_get(state, "images"));
	err = compare_facts(saved, facts, digest) ?: compare_digest(files, digest, &facts->digest);
	if (err == 0)
		err = compare_contents(images, &facts->digest);
	return err < 0 ? err : read_position(state, *find_fact(facts, "shuffle_block").text, at);
}
