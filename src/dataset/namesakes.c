/*
 * A name's key is what tells it from the others of its side. Each part of the path loses what it
 * begins and ends with on the whole side. What is left is taken as words and numbers, less leading
 * zeroes and the words that every name of either side has.
 */
#include "dataset/namesakes.h"

#include <limits.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "dataset/sources/splits.h"
#include "format/unpack.h"

#define MAX_PARTS 16
#define MAX_WORDS 64

struct span {
	const char *at;
	size_t length;
};

/* What the parts at one depth have in common, counting from the file's own name. */
struct trim {
	struct span one;
	size_t head, tail;
};

struct side {
	const struct names *names;
	size_t root;  /* the length of the folder that all are in */
	size_t depth; /* how many parts below it count */
	struct trim trims[MAX_PARTS];
	struct span words[MAX_WORDS]; /* that every name has */
	size_t word_count;
	struct names keys;
	VEC(size_t) order;
};

int names_add(struct names *names, const char *folder, const char *path)
{
	if (vec_push(&names->starts, names->text.count) < 0 ||
	    (folder && (bytes_append(&names->text, folder, strlen(folder)) < 0 ||
			bytes_append(&names->text, "/", 1) < 0)))
		return -ENOMEM;
	return bytes_append(&names->text, path, strlen(path) + 1);
}

const char *names_at(const struct names *names, size_t which)
{
	return (const char *)names->text.at + names->starts.at[which];
}

void names_free(struct names *names)
{
	vec_free(&names->text);
	vec_free(&names->starts);
}

void matching_free(struct matching *matching)
{
	vec_free(&matching->partners);
}

static void side_free(struct side *side)
{
	names_free(&side->keys);
	vec_free(&side->order);
}

const char *name_stem(const char *path, size_t *length)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	const char *dot = memrchr(name, '.', unpacked_name_length(name));

	*length = dot ? (size_t)(dot - name) : strlen(name);
	return name;
}

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
	return (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z') || (uint8_t)c >= 0x80;
}

static bool same_span(struct span a, struct span b)
{
	return a.length == b.length && memcmp(a.at, b.at, a.length) == 0;
}

/* Takes the next word or number, which has no leading zeroes. */
static bool take_word(struct span *rest, struct span *word)
{
	const char *at = rest->at, *end = at + rest->length;

	while (at < end && !is_digit(*at) && !is_letter(*at))
		at++;
	while (at + 1 < end && *at == '0' && is_digit(at[1]))
		at++;
	word->at = at;
	while (at < end && (is_digit(*word->at) ? is_digit(*at) : is_letter(*at)))
		at++;
	word->length = (size_t)(at - word->at);
	*rest = (struct span){ at, (size_t)(end - at) };
	return word->length;
}

/* Returns how many parts it has. Those that it lacks are empty. */
static size_t split(const struct side *side, size_t which, struct span parts[MAX_PARTS])
{
	const char *path = names_at(side->names, which) + side->root;
	size_t count = 1;

	parts[0].at = name_stem(path, &parts[0].length);
	for (; count < side->depth && parts[count - 1].at > path; count++) {
		const char *end = parts[count - 1].at - 1;
		const char *slash = count + 1 < MAX_PARTS ? memrchr(path, '/', (size_t)(end - path))
							  : NULL;

		parts[count].at = slash ? slash + 1 : path;
		parts[count].length = (size_t)(end - parts[count].at);
	}
	for (size_t i = count; i < side->depth; i++)
		parts[i] = (struct span){ path, 0 };
	return count;
}

static void find_root(struct side *side)
{
	const char *one = names_at(side->names, 0);
	struct span parts[MAX_PARTS];
	size_t root = strlen(one), depth = 1;

	for (size_t i = 0; i < side->names->starts.count; i++)
		while (root &&
		       (one[root - 1] != '/' || strncmp(one, names_at(side->names, i), root) != 0))
			root--;
	side->root = root;
	for (size_t i = 0; i < side->names->starts.count; i++)
		depth = MAX(depth, split(side, i, parts));
	side->depth = depth;
}

static void narrow(struct trim *trim, struct span part, bool is_tail)
{
	size_t *most = is_tail ? &trim->tail : &trim->head;
	size_t limit = MIN(*most, part.length - (is_tail ? trim->head : 0)), same = 0;

	while (same < limit && (is_tail ? part.at[part.length - 1 - same] ==
						  trim->one.at[trim->one.length - 1 - same]
					: part.at[same] == trim->one.at[same]))
		same++;
	*most = same;
}

/* No part of a number that varies is trimmed. */
static void find_trims(struct side *side)
{
	struct span parts[MAX_PARTS];
	bool varies[MAX_PARTS] = { false };

	split(side, 0, parts);
	for (size_t part = 0; part < side->depth; part++)
		side->trims[part] = (struct trim){ parts[part], parts[part].length,
						   parts[part].length };
	for (size_t i = 0; i < side->names->starts.count; i++) {
		split(side, i, parts);
		for (size_t part = 0; part < side->depth; part++) {
			varies[part] |= !same_span(parts[part], side->trims[part].one);
			narrow(&side->trims[part], parts[part], false);
		}
	}
	for (size_t part = 0; part < side->depth; part++)
		for (struct trim *trim = &side->trims[part];
		     varies[part] && trim->head && is_digit(trim->one.at[trim->head - 1]);)
			trim->head--;
	for (size_t i = 0; i < side->names->starts.count; i++) {
		split(side, i, parts);
		for (size_t part = 0; part < side->depth; part++)
			narrow(&side->trims[part], parts[part], true);
	}
	for (struct trim *trim = side->trims; trim < side->trims + side->depth; trim++)
		while (trim->tail && is_digit(trim->one.at[trim->one.length - trim->tail]))
			trim->tail--;
}

static void split_and_trim(const struct side *side, size_t which, struct span parts[MAX_PARTS])
{
	split(side, which, parts);
	for (size_t i = 0; i < side->depth; i++) {
		parts[i].at += side->trims[i].head;
		parts[i].length -= side->trims[i].head + side->trims[i].tail;
	}
}

static bool has_word(const struct span *parts, size_t depth, struct span wanted)
{
	for (size_t i = 0; i < depth; i++)
		for (struct span rest = parts[i], word; take_word(&rest, &word);)
			if (same_span(word, wanted))
				return true;
	return false;
}

static void find_words(struct side *side)
{
	struct span parts[MAX_PARTS];

	split_and_trim(side, 0, parts);
	for (size_t i = 0; i < side->depth; i++)
		for (struct span rest = parts[i], word; take_word(&rest, &word);)
			if (!is_digit(*word.at) && side->word_count < MAX_WORDS)
				side->words[side->word_count++] = word;
	for (size_t i = 1; side->word_count && i < side->names->starts.count; i++) {
		size_t kept = 0;

		split_and_trim(side, i, parts);
		for (size_t word = 0; word < side->word_count; word++)
			if (has_word(parts, side->depth, side->words[word]))
				side->words[kept++] = side->words[word];
		side->word_count = kept;
	}
}

static struct side side_of(const struct names *names, size_t depth)
{
	struct side side = { names, .depth = depth };

	find_root(&side);
	find_trims(&side);
	find_words(&side);
	return side;
}

static int make_keys(struct side *side, const struct side *other)
{
	byte_vec *text = &side->keys.text;
	struct span parts[MAX_PARTS];

	for (size_t i = 0; i < side->names->starts.count; i++) {
		if (vec_push(&side->keys.starts, text->count) < 0 || vec_push(&side->order, i) < 0)
			return -ENOMEM;
		split_and_trim(side, i, parts);
		for (size_t part = side->depth; part--;)
			for (struct span rest = parts[part], word; take_word(&rest, &word);)
				if (!has_word(side->words, side->word_count, word) &&
				    !has_word(other->words, other->word_count, word) &&
				    (bytes_append(text, word.at, word.length) < 0 ||
				     bytes_append(text, " ", 1) < 0))
					return -ENOMEM;
		if (bytes_append(text, "", 1) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Namesakes, such as 1.jpg and 1.png, keep their order. */
static int compare_keys(const void *left, const void *right, void *keys)
{
	size_t a = *(const size_t *)left, b = *(const size_t *)right;
	int order = strcmp(names_at(keys, a), names_at(keys, b));

	return order ? order : (a > b) - (a < b);
}

static const char *key_at(const struct side *side, size_t rank)
{
	return names_at(&side->keys, side->order.at[rank]);
}

/* An orphan of the first side is the one to name, since that is mostly the images. */
static void merge(const struct side *first, const struct side *second, struct matching *matching)
{
	size_t i = 0, j = 0;

	while (i < first->order.count) {
		int order = j < second->order.count ? strcmp(key_at(first, i), key_at(second, j))
						    : -1;

		if (order < 0) {
			matching->orphan = names_at(first->names, first->order.at[i]);
			matching->orphan_is_first = true;
			return;
		}
		if (order == 0) {
			matching->is_in_order &= first->order.at[i] == second->order.at[j];
			matching->partners.at[second->order.at[j]] = first->order.at[i++];
		} else if (!matching->orphan) {
			matching->orphan = names_at(second->names, second->order.at[j]);
		}
		j++;
	}
	if (!matching->orphan && j < second->order.count)
		matching->orphan = names_at(second->names, second->order.at[j]);
}

static int match_sides(struct side *first, struct side *second, struct matching *matching)
{
	*matching = (struct matching){ .is_in_order = true };
	if (make_keys(first, second) < 0 || make_keys(second, first) < 0 ||
	    vec_resize(&matching->partners, second->order.count) < 0)
		return -ENOMEM;
	if (!first->keys.starts.at || !second->keys.starts.at || !matching->partners.at)
		return fail(EINVAL, "there are no files to pair");
	if (!same_bytes(&first->keys.text, &second->keys.text)) {
		qsort_r(first->order.at, first->order.count, sizeof(size_t), compare_keys,
			&first->keys);
		qsort_r(second->order.at, second->order.count, sizeof(size_t), compare_keys,
			&second->keys);
	}
	merge(first, second, matching);
	return 0;
}

/* Replaces the matching if the files' own names pair them, and leave no doubt. */
static int match_without_folders(const struct names *first, const struct names *second,
				 struct matching *matching)
{
	scoped(side_free) struct side a = side_of(first, 1);
	scoped(side_free) struct side b = side_of(second, 1);
	scoped(matching_free) struct matching found = { 0 };

	if (match_sides(&a, &b, &found) < 0)
		return -ENOMEM;
	for (size_t i = 1; i < a.order.count; i++)
		if (found.orphan || same_text(key_at(&a, i - 1), key_at(&a, i)))
			return 0;
	matching_free(matching);
	*matching = found;
	found = (struct matching){ 0 };
	return 0;
}

int names_match(const struct names *first, const struct names *second, struct matching *matching)
{
	scoped(side_free) struct side a = side_of(first, MAX_PARTS);
	scoped(side_free) struct side b = side_of(second, MAX_PARTS);
	int err = match_sides(&a, &b, matching);

	/* Images may be in class folders, and their masks all in one. */
	if (err == 0 && matching->orphan && (a.depth == 1) != (b.depth == 1))
		return match_without_folders(first, second, matching);
	return err;
}

static bool is_split(struct span word)
{
	char name[NAME_MAX + 1];

	snprintf(name, sizeof(name), "%.*s", (int)word.length, word.at);
	return is_split_name(name);
}

bool names_are_of_others(const struct names *first, const struct names *second)
{
	struct trim a = side_of(first, 1).trims[0], b = side_of(second, 1).trims[0];
	struct span rests[] = { { a.one.at, a.head }, { b.one.at, b.head } }, one, other;

	/* Names that are all alike, as in 1/t1.png and 1/t2.png, only say which side they are. */
	if (a.head == a.one.length || b.head == b.one.length)
		return false;
	while (take_word(&rests[0], &one) && take_word(&rests[1], &other))
		if (!same_span(one, other))
			return (is_digit(*one.at) && is_digit(*other.at)) ||
			       (is_split(one) && is_split(other));
	return false;
}
