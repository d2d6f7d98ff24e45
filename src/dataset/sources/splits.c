#include "dataset/sources/splits.h"

#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/images/image_folder.h"
#include "io/listing.h"

/* As far up as val/data/images. */
#define MAX_LEVELS 3
#define MAX_WORDS 16

static const char training_words[] = " train training trainset traindata ";
static const char held_out_words[] = " val valid validation valset dev test testing testset "
				     "testdata evaluation eval holdout heldout ";
static const char plain_words[] = " set data dataset split image images img imgs ";

/* A name's words and numbers, in lower case. */
struct words {
	bool is_training, is_held_out;
	size_t count, plain_count;
	struct phrase splits; /* those in the first two, each with a space on either side */
	struct phrase others[MAX_WORDS]; /* those in none of the lists above */
};

static int kind_of(char c)
{
	if (c >= '0' && c <= '9')
		return '0';
	if (c >= 'A' && c <= 'Z')
		return 'A';
	return (c >= 'a' && c <= 'z') || (uint8_t)c >= 0x80 ? 'a' : 0;
}

static size_t word_length(const char *at)
{
	size_t length = 1;
	int kind = kind_of(*at) == 'A' && kind_of(at[1]) == 'a' ? 'a' : kind_of(*at);

	while (kind && kind_of(at[length]) == kind)
		length++;
	return length;
}

static struct words words_of(const char *name)
{
	struct words words = { 0 };

	for (size_t length; *name; name += length) {
		struct phrase word;

		length = word_length(name);
		if (!kind_of(*name))
			continue;
		snprintf(word.text, sizeof(word.text), " %.*s ", (int)length, name);
		for (char *c = word.text; *c; c++)
			*c = ascii_lower(*c);
		if (strstr(training_words, word.text) || strstr(held_out_words, word.text))
			text_append(words.splits.text, sizeof(words.splits.text), "%s",
				    word.text + !!*words.splits.text);
		if (strstr(training_words, word.text))
			words.is_training = true;
		else if (strstr(held_out_words, word.text))
			words.is_held_out = true;
		else if (strstr(plain_words, word.text))
			words.plain_count++;
		else if (words.count < MAX_WORDS)
			words.others[words.count++] = word;
	}
	return words;
}

bool is_split_name(const char *name)
{
	struct words words = words_of(name);

	return (words.is_training || words.is_held_out) && !words.count;
}

struct phrase split_words(const char *name)
{
	struct phrase spaced = words_of(name).splits;

	return phrase_of("%s", text_trim(spaced.text));
}

bool mentions_split(const char *name, const char *word, bool exactly)
{
	static const char *const synonyms[] = { training_words, " val valid validation valset dev ",
						" test testing testset testdata eval evaluation " };
	struct phrase wanted = phrase_of(" %s ", word), own = words_of(name).splits;

	if (strstr(own.text, wanted.text))
		return true;
	for (char *rest = own.text; !exactly && rest;) {
		struct phrase each = phrase_of(" %s ", strsep(&rest, " "));

		for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
			if (strstr(synonyms[i], wanted.text) && strstr(synonyms[i], each.text))
				return true;
	}
	return false;
}

bool is_plain_name(const char *name)
{
	struct words words = words_of(name);

	return words.plain_count && !words.count;
}

static int count_lacking(const struct words *words, const struct words *in)
{
	int lacking = 0;

	for (size_t i = 0; i < words->count; i++) {
		bool found = false;

		for (size_t j = 0; j < in->count; j++)
			found |= same_text(words->others[i].text, in->others[j].text);
		lacking += !found;
	}
	return lacking;
}

const char *find_split(const char *const *names, size_t count)
{
	size_t splits = 0;

	for (size_t i = 0; i < count; i++) {
		struct words own = words_of(names[i]);

		splits += is_split_name(names[i]);
		for (size_t j = 0; own.is_training && !own.is_held_out && j < count; j++) {
			struct words other = words_of(names[j]);

			if (other.is_held_out && !count_lacking(&own, &other) &&
			    !count_lacking(&other, &own))
				return names[i];
		}
	}
	return count && splits == count ? names[0] : NULL;
}

/*
 * How many words tell `name` from being the training split of `own`, or -1 if it is other data:
 * classes named 0 to 9 don't make mnist/ a part of imagenet_train/.
 */
static int distance_to(const struct words *own, const char *name)
{
	struct words theirs;
	int only_theirs, only_own;

	if (*name == '.')
		return -1;
	theirs = words_of(name);
	only_theirs = count_lacking(&theirs, own);
	only_own = count_lacking(own, &theirs);
	if (!theirs.is_training || (only_theirs && (only_own || !own->is_held_out)))
		return -1;
	return only_theirs + only_own + theirs.is_held_out;
}

static bool is_there(const char *path)
{
	return path_stat(path, &(struct stat){ 0 }) == 0;
}

/* Adds the parts of `below`. Where seg_train/ has no seg_test/, its own seg_train/ serves. */
static void descend(char path[PATH_MAX], const char *below)
{
	for (size_t length; *below; below += length + (below[length] == '/')) {
		struct folder_name above = folder_name(path);
		size_t end = strlen(path);

		length = strcspn(below, "/");
		text_append(path, PATH_MAX, "/%.*s", (int)length, below);
		if (!is_there(path) && words_of(path + end).is_held_out)
			snprintf(path + end, PATH_MAX - end, "/%s", above.text);
	}
}

struct search {
	class_lister *lister;
	const void *context;
	const char *split;
	const string_vec *classes;
	char *training;
	string_vec *found;
};

static bool same_strings(const string_vec *a, const string_vec *b)
{
	for (size_t i = 0; a->count == b->count && i < a->count; i++)
		if (!same_text(a->at[i], b->at[i]))
			return false;
	return a->count == b->count;
}

/* The classes decide. A name such as val only lowers how many of them have to be shared. */
static int consider(struct search *search, const char *path, bool is_held_out)
{
	scoped(strings_free) string_vec theirs = { 0 };
	int err = !is_there(path) ? 0 : search->lister(search->context, path, &theirs);
	size_t shared = 0;

	if (err < 0 && is_held_out)
		return fail_within(
			err, "%s takes its class numbers from beside it, unless classes is set",
			search->split);
	vec_each (class, search->classes)
		shared += strings_search(&theirs, *class) >= 0;
	if (err < 0 || shared <= (is_held_out ? 0 : search->classes->count / 2))
		return 0;
	if (search->found->count && !same_strings(search->found, &theirs))
		return fail(EINVAL,
			    "%s: it could take its class numbers from %s or from %s; set classes",
			    search->split, search->training, path);
	snprintf(search->training, PATH_MAX, "%s", path);
	strings_free(search->found);
	*search->found = theirs;
	theirs = (string_vec){ 0 };
	return 0;
}

/* The nearest names go first. */
static int search_beside(struct search *search, const char *parent, const struct words *own,
			 const char *below)
{
	scoped(strings_free) string_vec names = { 0 };
	scoped(strings_free) string_vec related = { 0 };
	int err = 0;

	if (folder_list(parent, &names) < 0)
		return 0;
	vec_each (name, &names)
		if (distance_to(own, *name) >= 0 && strings_add(&related, "%s", *name) < 0)
			return -ENOMEM;
	for (int distance = 0; distance <= MAX_WORDS && !search->found->count; distance++) {
		vec_each (name, &related) {
			char path[PATH_MAX] = "";

			if (distance_to(own, *name) != distance)
				continue;
			text_append(path, sizeof(path), "%s/%s", parent, *name);
			descend(path, below);
			if ((err = consider(search, path, own->is_held_out)) < 0)
				return err;
		}
	}
	return 0;
}

int take_training_classes_by(class_lister *lister, const void *context, const char *split,
			     string_vec *classes, char training[PATH_MAX])
{
	scoped(strings_free) string_vec found = { 0 };
	struct search search = { lister, context, split, classes, .found = &found };
	struct folder_path at, below = { "" };

	search.training = training;
	snprintf(at.text, sizeof(at.text), "%s", split);
	for (int level = 0; level < MAX_LEVELS && classes->count && !found.count; level++) {
		struct folder_name name = folder_name(at.text);
		struct words own = words_of(name.text);
		struct folder_path longer = { "" };
		int err;

		if (!*name.text || !at.text[url_root_length(at.text)] ||
		    (own.is_training && !own.is_held_out))
			break;
		at = folder_parent(at.text);
		if ((err = search_beside(&search, at.text, &own, below.text)) < 0)
			return err;
		text_append(longer.text, sizeof(longer.text), "%s/%s", name.text, below.text);
		below = longer;
	}
	if (!found.count)
		return 0;
	vec_each (class, classes)
		if (strings_search(&found, *class) < 0)
			return fail(EINVAL,
				    "%s: its class %s isn't in %s, so the two would number their "
				    "classes differently; set classes for both",
				    split, *class, training);
	strings_free(classes);
	*classes = found;
	found = (string_vec){ 0 };
	return 1;
}

static int list_folder(const void *context, const char *path, string_vec *classes)
{
	return path_is_folder(path) ? image_folder_classes(path, classes) : 0;
}

int take_training_classes(const char *split, string_vec *classes, char training[PATH_MAX])
{
	return take_training_classes_by(list_folder, NULL, split, classes, training);
}
