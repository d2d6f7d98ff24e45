#include "dataset/sources/hub.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "base/json_tree.h"
#include "dataset/sources/splits.h"
#include "format/images/image_folder.h"
#include "format/words.h"
#include "io/file.h"
#include "io/listing.h"

#define LARGEST_STATE (64 * MIB)
#define FIRST_ROW (64 * KIB)
#define MAX_LEVELS 4
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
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
	    read_fully(fd, bytes->at, bytes->count, 0) < 0)
		bytes->count = 0;
}

static const char *usual_split(const char *word)
{
	if (is_one_of(word, WORDS("train", "training")))
		return "train";
	if (is_one_of(word, WORDS("validation", "valid", "val", "dev")))
		return "validation";
	return is_one_of(word, WORDS("test", "testing", "eval", "evaluation")) ? "test" : NULL;
}

/* That of the first of its words which names one, or NULL. */
static const char *usual_split_in(const char *name)
{
	struct word lower = lower_case(name, strlen(name));
	const char *found = NULL;

	for (const char *at = lower.text; !found && *at; at += MAX(strspn(at, LETTERS), 1))
		found = usual_split(lower_case(at, strspn(at, LETTERS)).text);
	return found;
}

/* The Hub's own shards may have a split of any name, as in train_sft-00000-of-00003.parquet. */
static struct word split_of_file(const char *name)
{
	struct word split = { "" };

	for (const char *dash = strchr(name, '-'); dash && is_columnar_name(name);
	     dash = strchr(dash + 1, '-')) {
		if (fnmatch(SHARD_NUMBERS, dash, 0) == 0) {
			snprintf(split.text, sizeof(split.text), "%.*s", (int)(dash - name), name);
			return split;
		}
	}
	snprintf(split.text, sizeof(split.text), "%s", usual_split_in(name) ?: "");
	return split;
}

/* The one that is spelt so, or else the only one that means the same. */
static const char *match_split(const char *const *names, size_t count, const char *split)
{
	const char *usual = usual_split(split), *found = NULL;
	size_t matches = 0;

	for (size_t i = 0; i < count; i++) {
		if (same_text(names[i], split))
			return names[i];
		if (usual && same_text(usual_split_in(names[i]) ?: "", usual)) {
			found = names[i];
			matches++;
		}
	}
	return matches == 1 ? found : NULL;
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
		    "%s: it has several splits (%s); set split to one of them, or add /* to "
		    "it to read them all",
		    folder, list);
}

int hub_list_saved(const char *folder, const char **split, string_vec *paths)
{
	scoped(bytes_free) byte_vec text = { 0 };
	scoped_json struct json_object *state = NULL;
	struct json_object *files;
	const char *own;

	read_start(folder, "state.json", LARGEST_STATE, &text);
	if (!text.count || json_tree_parse(text.at, text.count, &state) < 0 ||
	    !(files = json_tree_member(state, "_data_files", json_type_array)))
		return 0;
	own = json_tree_text(json_tree_member(state, "_split", json_type_string)) ?: "train";
	if (*split && !match_split(&own, 1, *split) &&
	    !match_split(WORDS(folder_name(folder).text), 1, *split))
		return fail_choice(folder, &own, 1, *split);
	*split = NULL;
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
		return usual_split_in(first) ? NULL : first;
	return leads_to_columnar(layout->folder, first) ||
			       (has_data && has_entry(layout, "README.md") &&
				!layout_is_of_images(layout))
		       ? first
		       : NULL;
}

int hub_find_subfolder(const struct layout *layout, const char **split, const char **subfolder)
{
	const name_vec *names = &layout->subfolders;
	bool is_dict = has_entry(layout, "dataset_dict.json");

	*subfolder = *split && !has_file_of_split(layout, *split)
			     ? match_split(names->at, names->count, *split)
			     : NULL;
	if (*subfolder)
		*split = NULL;
	else if (is_dict && !*split && names->count == 1)
		*subfolder = names->at[0];
	else if (!is_dict)
		*subfolder = find_wrapped(layout, *split);
	if (!*subfolder && (is_dict || (!layout->files.count && names->count > !*split &&
					find_split(names->at, names->count) &&
					(*split || !layout_is_of_images(layout)))))
		return fail_choice(layout->folder, names->at, names->count, *split);
	return 0;
}

int hub_pick_files(struct layout *layout, const char **split)
{
	scoped(strings_free) string_vec names = { 0 };
	const char *chosen;
	size_t kept = 0;

	vec_each (file, &layout->files)
		if (*split_of_file(*file).text &&
		    strings_add(&names, "%s", split_of_file(*file).text) < 0)
			return -ENOMEM;
	strings_sort_unique(&names);
	chosen = *split ? match_split((const char *const *)names.at, names.count, *split) : NULL;
	if (!chosen) {
		if (names.count > 1 || (*split && names.count && usual_split_in(names.at[0])))
			return fail_choice(layout->folder, (const char *const *)names.at,
					   names.count, *split);
		return 0;
	}
	vec_each (file, &layout->files)
		if (same_text(split_of_file(*file).text, chosen))
			layout->files.at[kept++] = *file;
	layout->files.count = kept;
	layout->subfolders.count = layout->images.count = 0;
	*split = NULL;
	return 1;
}

int hub_check_unsplit(const struct layout *layout, const char *split)
{
	struct folder_name name = folder_name(layout->folder);
	const char *own = usual_split_in(name.text) ?: "train";

	if (!split || same_text(name.text, split) || match_split(&own, 1, split))
		return 0;
	return fail_choice(layout->folder, &own, 1, split);
}

const char *hub_find_metadata(const struct layout *layout)
{
	for (const char *const *name = WORDS("metadata.csv", "metadata.jsonl", "metadata.parquet");
	     *name; name++) {
		scoped(bytes_free) byte_vec start = { 0 };

		if (!has_entry(layout, *name))
			continue;
		read_start(layout->folder, *name, FIRST_ROW, &start);
		if (start.count &&
		    (is_columnar_name(*name) || memmem(start.at, start.count, "file_name", 9)) &&
		    folder_has_images(layout->folder))
			return *name;
	}
	return NULL;
}
