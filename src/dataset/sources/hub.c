#include "dataset/sources/hub.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/json_tree.h"
#include "base/options.h"
#include "dataset/sources/splits.h"
#include "format/images/image_folder.h"
#include "io/file.h"
#include "io/listing.h"

#define LARGEST_STATE (64 * MIB)
#define FIRST_ROW (64 * KIB)
#define MAX_LEVELS 4
#define DIGITS "0123456789"
#define SHARD_NUMBERS "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*"

static bool has_entry(const struct layout *layout, const char *name)
{
	return strings_search(&layout->entries, name) >= 0;
}

static bool is_columnar_name(const char *name)
{
	return find_suffix(name, WORDS(".parquet", ".arrow"));
}

/* Up to `most` bytes. A file that cannot be read is empty. */
static void read_start(const char *folder, const char *name, size_t most, byte_vec *bytes)
{
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped_fd int fd = file_open(&file, path_join(folder, name).text);

	if (fd >= 0 && vec_resize(bytes, MIN(file.size, most)) == 0 &&
	    file_read(&file, fd, bytes->at, bytes->count, 0) < 0)
		bytes->count = 0;
}

/* Where the Hub's numbers begin in train_sft-00000-of-00003.parquet, or NULL. */
static const char *find_shard_numbers(const char *name)
{
	const char *dash = is_columnar_name(name) ? strchr(name, '-') : NULL;

	while (dash && fnmatch(SHARD_NUMBERS, dash, 0) != 0)
		dash = strchr(dash + 1, '-');
	return dash;
}

/* The Hub's own shards may have a split of any name. */
static struct word split_of_file(const char *name)
{
	const char *numbers = find_shard_numbers(name);
	struct word split;

	snprintf(split.text, sizeof(split.text), "%.*s", numbers ? (int)(numbers - name) : NAME_MAX,
		 numbers ? name : split_words(name).text);
	return split;
}

/* The one that is spelt so, or else the only one that has that word, or one like it. */
static const char *match_split(const char *const *names, size_t count, const char *split)
{
	for (int strictness = 2; strictness >= 0; strictness--) {
		const char *found = NULL;
		size_t matches = 0;

		for (size_t i = 0; i < count; i++) {
			if (strictness == 2 ? same_text(names[i], split)
					    : mentions_split(names[i], split, strictness)) {
				found = names[i];
				matches++;
			}
		}
		if (matches)
			return matches == 1 ? found : NULL;
	}
	return NULL;
}

static int fail_choice(const char *folder, const char *const *names, size_t count,
		       const char *split)
{
	char list[512] = "";

	for (size_t i = 0; i < count; i++)
		text_append(list, sizeof(list), "%s%s", i ? ", " : "", names[i]);
	if (split)
		return fail(EINVAL, "%s: it has no split named %s, only %s", folder, split, list);
	return fail(EINVAL,
		    "%s: it has several splits (%s); set split to one of them, or give '%s%s*' "
		    "to read them all",
		    folder, list, folder, text_ends_with(folder, "/") ? "" : "/");
}

static struct word without_digits(const char *name, size_t length)
{
	struct word rest = { "" };

	for (size_t i = 0, used = 0; i < MIN(length, NAME_MAX); i++)
		if (!strchr(DIGITS, name[i]))
			rest.text[used++] = name[i];
	return rest;
}

void hub_enter(struct split_choice *choice, const char *folder)
{
	struct folder_name name = folder_name(folder);

	if (is_split_name(without_digits(name.text, strlen(name.text)).text) ||
	    (choice->wanted && same_text(name.text, choice->wanted)))
		memcpy(choice->own.text, name.text, sizeof(name.text));
}

static int check_own(const char *folder, const struct split_choice *choice, const char *otherwise)
{
	const char *own = *choice->own.text ? choice->own.text : otherwise;

	return !choice->wanted || match_split(&own, 1, choice->wanted)
		       ? 0
		       : fail_choice(folder, &own, 1, choice->wanted);
}

int hub_list_saved(const char *folder, struct split_choice *choice, string_vec *paths)
{
	scoped(bytes_free) byte_vec text = { 0 };
	scoped_json struct json_object *state = NULL;
	struct json_object *files;

	read_start(folder, "state.json", LARGEST_STATE, &text);
	if (!text.count || json_tree_parse(text.at, text.count, &state) < 0 ||
	    !(files = json_tree_member(state, "_data_files", json_type_array)))
		return 0;
	if (check_own(folder, choice,
		      json_tree_text(json_tree_member(state, "_split", json_type_string))
			      ?: "train") < 0)
		return -EINVAL;
	for (size_t i = 0; i < json_object_array_length(files); i++) {
		const char *name = json_tree_text(json_tree_member(
			json_object_array_get_idx(files, i), "filename", json_type_string));

		if (!name)
			return fail(EBADMSG, "%s: its state.json lists a file with no name",
				    folder);
		if (strings_add(paths, "%s", path_join(folder, name).text) < 0)
			return -ENOMEM;
	}
	return paths->count ? 1 : fail(ENODATA, "%s: it holds no samples", folder);
}

/* Goes down through each first subfolder. */
static bool leads_to_columnar(const char *folder, const char *name)
{
	struct long_path path = path_join(folder, name);

	for (int level = 0; level < MAX_LEVELS; level++) {
		scoped(layout_free) struct layout layout = { 0 };

		if (layout_read(&layout, path.text, NULL) < 0 || !layout.has_only_previews)
			return false;
		vec_each (file, &layout.files)
			if (is_columnar_name(*file))
				return true;
		if (!layout_first_subfolder(&layout))
			return false;
		path = path_join(path.text, layout_first_subfolder(&layout));
	}
	return false;
}

static bool has_file_of_split(const struct layout *layout, const char *split)
{
	vec_each (file, &layout->files)
		if (match_split(WORDS(split_of_file(*file).text), 1, split))
			return true;
	return false;
}

/* A repository may also have scripts, notes and folders of figures. */
static const char *find_wrapped(const struct layout *layout, const char *split)
{
	const char *first = layout_first_subfolder(layout);
	bool has_data = has_entry(layout, "data") &&
			path_is_folder(path_join(layout->folder, "data").text);

	if (!first || !layout->has_only_previews || layout_has_data_files(layout))
		return NULL;
	if (has_data && leads_to_columnar(layout->folder, "data"))
		return "data";
	if (layout_count_subfolders(layout) > 1 || (layout->files.count && !has_data))
		return NULL;
	if (split)
		return *split_words(first).text ? NULL : first;
	return leads_to_columnar(layout->folder, first) ||
			       (has_data && has_entry(layout, "README.md") &&
				!layout_is_of_images(layout))
		       ? first
		       : NULL;
}

/* Among many classes of images, one may be trains. */
static bool are_classes(const struct layout *layout)
{
	size_t splits = 0;

	vec_each (name, &layout->subfolders)
		splits += *split_words(*name).text != '\0';
	return splits == 1 && layout_count_subfolders(layout) > 2 && layout_is_of_images(layout);
}

int hub_find_subfolder(const struct layout *layout, struct split_choice *choice,
		       const char **subfolder)
{
	const name_vec *names = &layout->subfolders;
	const char *split = choice->wanted;
	bool is_dict = has_entry(layout, "dataset_dict.json");
	bool are_splits = find_split(names->at, names->count);

	if (are_splits && hub_find_metadata(layout, NULL))
		return fail(EINVAL,
			    "%s: its %s is for several splits; put one in each split's folder, or "
			    "to read "
			    "them all, give that table with files=image={file_name}",
			    layout->folder, hub_find_metadata(layout, NULL));
	*subfolder = split && !has_file_of_split(layout, split) && !are_classes(layout)
			     ? match_split(names->at, names->count, split)
			     : NULL;
	if (*subfolder)
		choice->wanted = NULL;
	else if (is_dict && !split && names->count == 1)
		*subfolder = names->at[0];
	else if (!is_dict)
		*subfolder = find_wrapped(layout, split);
	if (!*subfolder &&
	    (is_dict || (are_splits && !layout->files.count && names->count > !split &&
			 (split || !layout_is_of_images(layout)))))
		return fail_choice(layout->folder, names->at, names->count, split);
	return 0;
}

static bool has_stem(const char *name, const char *stem)
{
	return strncmp(name, stem, strlen(stem)) == 0 && name[strlen(stem)] == '.';
}

static void keep_split(struct layout *layout, const char *split, bool by_stem,
		       const struct opener *opener)
{
	const char *stray = NULL;
	size_t kept = 0;

	vec_each (file, &layout->files) {
		if (by_stem ? has_stem(*file, split) : same_text(split_of_file(*file).text, split))
			layout->files.at[kept++] = *file;
		else if (!*split_of_file(*file).text)
			stray = stray ?: *file;
	}
	if (stray && !by_stem)
		log_line(&opener->log, RF_LOG_WARNING,
			 "%s: files that name no split, such as %s, aren't read", layout->folder,
			 stray);
	layout->files.count = kept;
	layout->subfolders.count = layout->images.count = 0;
}

int hub_pick_files(struct layout *layout, struct split_choice *choice, const struct opener *opener)
{
	scoped(strings_free) string_vec names = { 0 };
	const char *split = choice->wanted, *chosen;
	bool has_such_stem = false, are_splits;

	vec_each (file, &layout->files) {
		has_such_stem |= split && has_stem(*file, split);
		if (*split_of_file(*file).text &&
		    strings_add(&names, "%s", split_of_file(*file).text) < 0)
			return -ENOMEM;
	}
	are_splits = 2 * names.count >= layout->files.count;
	strings_sort_unique(&names);
	chosen = split ? match_split((const char *const *)names.at, names.count, split) : NULL;
	if (chosen || has_such_stem) {
		keep_split(layout, chosen ?: split, !chosen, opener);
		choice->wanted = NULL;
		return 1;
	}
	if ((names.count > 1 && (are_splits || split)) ||
	    (split && names.count && *split_words(names.at[0]).text))
		return fail_choice(layout->folder, (const char *const *)names.at, names.count,
				   split);
	return 0;
}

int hub_check_unsplit(const struct layout *layout, const struct split_choice *choice)
{
	for (size_t i = 0; choice->wanted && i < layout->images.count; i++)
		if (*split_words(layout->images.at[i]).text &&
		    !mentions_split(layout->images.at[i], choice->wanted, false))
			return fail(
				EINVAL,
				"%s: split doesn't pick among images, such as %s; give a pattern",
				layout->folder, layout->images.at[i]);
	return check_own(layout->folder, choice, "train");
}

/* Sorted, each has the next number. Writers count from 0 or from 1. */
int hub_check_shards(const struct layout *layout)
{
	uint64_t first = 0, count = 0, total = 0;
	const char *last = NULL;

	vec_each (file, &layout->files) {
		const char *numbers = find_shard_numbers(*file), *at;
		uint64_t number, of;

		if (!numbers)
			continue;
		at = numbers + 1;
		text_take_number(&at, &number);
		at += strlen("-of-");
		if (!text_take_number(&at, &of))
			continue;
		first = count ? first : MIN(number, 1);
		total = count ? total : of;
		last = *file;
		if (number != first + count++ || of != total) {
			total = UINT64_MAX;
			break;
		}
	}
	if (count == total)
		return 0;
	return fail(ENOENT,
		    "%s: its shards' numbers show that one is missing, or is there twice, next to "
		    "%s; if "
		    "that is meant, give a pattern that matches them",
		    layout->folder, last);
}

static bool has_word(const byte_vec *text, const char *word)
{
	const uint8_t *at = text->at, *end = at + text->count;

	for (; at && (at = memmem(at, (size_t)(end - at), word, strlen(word))); at++)
		if (at == text->at || at[-1] != '_')
			return true;
	return false;
}

const char *hub_find_metadata(const struct layout *layout, const struct rf_options *options)
{
	for (const char *const *name = WORDS("metadata.csv", "metadata.jsonl", "metadata.parquet");
	     *name; name++) {
		scoped(bytes_free) byte_vec start = { 0 };

		if (!has_entry(layout, *name))
			continue;
		read_start(layout->folder, *name, FIRST_ROW, &start);
		if ((options && named_options(options)->files) ||
		    (has_word(&start, "file_name") &&
		     folder_find_kind(layout->folder, options) != FILE_OTHER))
			return *name;
	}
	return NULL;
}

/* What a table's shards have in common, whatever their split. */
static struct word family_of(const char *name)
{
	const char *numbers = find_shard_numbers(name);
	struct word rest = without_digits(name, numbers ? (size_t)(numbers - name) : strlen(name));
	struct phrase split = split_words(rest.text);
	char *at = *split.text ? strcasestr(rest.text, split.text) : NULL;

	if (at)
		memmove(at, at + strlen(split.text), strlen(at + strlen(split.text)) + 1);
	return rest;
}

static bool is_held_out(const char *name)
{
	return *split_words(name).text && !mentions_split(name, "train", false);
}

int hub_find_training(const char *path, string_vec *paths)
{
	scoped(strings_free) string_vec names = { 0 };
	struct folder_path own = folder_parent(path);
	const char *name = strrchr(path, '/') + 1;
	bool is_beside = is_held_out(name);
	struct long_path folder = is_beside ? path_join(own.text, ".")
					    : path_join(folder_parent(own.text).text, "train");

	if ((!is_beside && !(is_split_name(folder_name(own.text).text) &&
			     is_held_out(folder_name(own.text).text))) ||
	    !path_is_folder(folder.text) || folder_list(folder.text, &names) < 0)
		return 0;
	vec_each (other, &names)
		if ((!is_beside || mentions_split(*other, "train", false)) &&
		    same_text(family_of(*other).text, family_of(name).text) &&
		    strings_add(paths, "%s",
				path_join(is_beside ? own.text : folder.text, *other).text) < 0)
			return -ENOMEM;
	return 0;
}
