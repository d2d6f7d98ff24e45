#include "dataset/sources/layout.h"

#include <dirent.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "dataset/sources/splits.h"
#include "format/companions.h"
#include "format/images/image_folder.h"
#include "format/unpack.h"
#include "format/words.h"
#include "io/listing.h"

#define MAX_PREVIEWS 4

/* Shards may lie beside a million images, and this search runs at every opening. */
#define FOLDERS_SEARCHED 64
#define ENTRIES_SEARCHED 256
#define LEVELS_SEARCHED 8
#define FILES_COUNTED 64

#define DIGITS "0123456789"

static bool has_word(const char *name, const char *const *words)
{
	struct word lower = lower_case(name, strlen(name));

	while (*words && !strstr(lower.text, *words))
		words++;
	return *words;
}

/* "jsonl" for a.jsonl.gz, and "tfrecord" for a.tfrecord-00001-of-00016. */
static struct word kind_of(const char *name)
{
	const char *end = name + unpacked_name_length(name);
	const char *dot = memrchr(name, '.', (size_t)(end - name));

	return dot ? lower_case(dot + 1, MIN((size_t)(end - dot - 1), strcspn(dot + 1, "-")))
		   : (struct word){ "" };
}

static bool is_table_name(const char *name)
{
	return is_one_of(kind_of(name).text, WORDS("csv", "tsv", "jsonl", "ndjson", "parquet",
						   "arrow", "lst", "xlsx", "xls", "mat"));
}

static bool is_aside(const char *subfolder)
{
	return *subfolder == '_' ||
	       is_one_of(lower_case(subfolder, strlen(subfolder)).text,
			 WORDS("log", "logs", "wandb", "mlruns", "lightning_logs", "tensorboard",
			       "figures", "plots", "assets", "docs", "scripts"));
}

bool are_only_previews(const char *const *names, size_t count, enum file_kind kind)
{
	size_t images = 0;

	for (size_t i = 0; i < count; i++) {
		const char *name = basename(names[i]);

		if (sample_kind_of(name) == kind &&
		    (++images > MAX_PREVIEWS || name + strcspn(name, DIGITS) < strrchr(name, '.') ||
		     !has_word(name, WORDS("preview", "cover", "banner", "logo", "teaser", "sample",
					   "example", "overview", "readme", "thumbnail", "figure",
					   "plot", "distribution", "dataset", "folder", "demo"))))
			return false;
	}
	return true;
}

/* Sorted, 1.jpg and 1.txt are neighbours. */
static bool is_named_as_sample(const string_vec *entries, size_t at, enum file_kind kind)
{
	const char *name = entries->at[at], *dot = strrchr(name, '.');

	for (size_t i = at - MIN(at, 1); dot && i < MIN(at + 2, entries->count); i++)
		if (sample_kind_of(entries->at[i]) == kind &&
		    strncmp(entries->at[i], name, (size_t)(dot + 1 - name)) == 0)
			return true;
	return false;
}

static int add_entry(struct layout *layout, size_t at, const struct opener *opener)
{
	const char *name = layout->entries.at[at];
	struct long_path path;

	/* Once there are too many for previews, a folder that is named as one changes nothing. */
	if (sample_kind_of(name) == layout->kind && layout->images.count > MAX_PREVIEWS)
		return vec_push(&layout->images, name);
	if (opener)
		opener_heartbeat(opener, layout->folder);
	path = path_join(layout->folder, name);
	if (accompanies_data(path.text))
		return 0;
	if (path_is_folder(path.text))
		return vec_push(&layout->subfolders, name);
	if (sample_kind_of(name) == layout->kind)
		return vec_push(&layout->images, name);
	layout->has_shards |= is_shard_name(name);
	if (!layout->annotation &&
	    is_one_of(kind_of(name).text, WORDS("txt", "json", "xml", "cls")) &&
	    is_named_as_sample(&layout->entries, at, layout->kind))
		layout->annotation = name;
	return vec_push(&layout->files, name);
}

static int sort_entries(struct layout *layout, const struct opener *opener)
{
	int err = 0;

	layout->subfolders.count = layout->files.count = layout->images.count = 0;
	for (size_t i = 0; err == 0 && i < layout->entries.count; i++)
		err = add_entry(layout, i, opener);
	layout->has_only_previews = !layout->annotation &&
				    are_only_previews(layout->images.at, layout->images.count,
						      layout->kind);
	return err;
}

int layout_read(struct layout *layout, const char *folder, const struct opener *opener)
{
	*layout = (struct layout){ folder };
	return folder_list(folder, &layout->entries) ?: sort_entries(layout, opener);
}

/* Audio or video if the first files below it are more of that than images, and hold no shards. */
static enum file_kind commonest_media(const char *folder)
{
	scoped(strings_free) string_vec paths = { 0 };
	size_t counts[FILE_OTHER + 1] = { 0 };
	enum file_kind kind;

	folder_first_files(folder, &paths, FILES_COUNTED);
	vec_each (path, &paths) {
		const char *name = basename(*path);
		bool is_direct = name == *path + strlen("./");

		if (!is_direct && (is_shard_name(name) || is_table_name(name)))
			return FILE_OTHER;
		if (!is_direct || !are_only_previews(&name, 1, sample_kind_of(name)))
			counts[sample_kind_of(name)]++;
	}
	kind = counts[FILE_VIDEO] >= counts[FILE_AUDIO] ? FILE_VIDEO : FILE_AUDIO;
	return counts[kind] > counts[FILE_IMAGE] ? kind : FILE_OTHER;
}

enum file_kind folder_find_kind(const char *folder, const struct rf_options *options)
{
	const struct named_options *named = options ? named_options(options) : NULL;
	enum file_kind kind = FILE_OTHER;

	if (!options || !options_have_ops(options))
		kind = commonest_media(folder);
	else if (named->audio && !named->video && folder_has_kind(folder, FILE_AUDIO))
		kind = FILE_AUDIO;
	else if (options_decode_media(options) && folder_has_kind(folder, FILE_VIDEO))
		kind = FILE_VIDEO;
	return kind == FILE_OTHER && folder_has_kind(folder, FILE_IMAGE) ? FILE_IMAGE : kind;
}

static bool has_files_of_no_kind(const struct layout *layout)
{
	vec_each (name, &layout->files)
		if (!has_sample_extension(*name))
			return true;
	return false;
}

int layout_find_media(struct layout *layout, const struct rf_options *options)
{
	enum file_kind kind = FILE_OTHER;

	if (layout->has_shards)
		return 0;
	/* Unless a kind is asked for, a folder with other data in it stays a folder of that. */
	if (options_decode_media(options))
		kind = folder_find_kind(layout->folder, options);
	else if (!options->image && !has_files_of_no_kind(layout))
		kind = commonest_media(layout->folder);
	if (kind == FILE_IMAGE || kind == FILE_OTHER)
		return 0;
	layout->kind = kind;
	layout->annotation = NULL;
	return sort_entries(layout, NULL);
}

void layout_free(struct layout *layout)
{
	strings_free(&layout->entries);
	vec_free(&layout->subfolders);
	vec_free(&layout->files);
	vec_free(&layout->images);
}

const char *layout_first_subfolder(const struct layout *layout)
{
	vec_each (name, &layout->subfolders)
		if (!is_aside(*name))
			return *name;
	return NULL;
}

size_t layout_count_subfolders(const struct layout *layout)
{
	size_t count = 0;

	vec_each (name, &layout->subfolders)
		count += !is_aside(*name);
	return count;
}

bool layout_has_data_files(const struct layout *layout)
{
	vec_each (name, &layout->files)
		if (is_table_name(*name))
			return true;
	return layout->has_shards;
}

/* Shards often lie beside the images that they were made from; a table of labels is no shard. */
bool layout_is_of_images(const struct layout *layout)
{
	if (layout->has_shards)
		return false;
	if (!layout->has_only_previews || layout->kind != FILE_IMAGE)
		return true;
	if (layout->files.count && !layout_first_subfolder(layout))
		return false;
	vec_each (name, &layout->subfolders)
		if (folder_has_kind(path_join(layout->folder, *name).text, FILE_IMAGE))
			return true;
	return layout->images.count && !layout->files.count && !layout->subfolders.count;
}

/* An archive is often unpacked into a folder of its own name. */
static bool is_wrapper(const struct layout *layout)
{
	scoped(layout_free) struct layout inner = { 0 };
	struct long_path path = path_join(layout->folder, layout->subfolders.at[0]);

	return layout_read(&inner, path.text, NULL) == 0 && inner.has_only_previews &&
	       inner.subfolders.count > 1;
}

int layout_check_classes(const struct layout *layout)
{
	const char *split = find_split(layout->subfolders.at, layout->subfolders.count);
	size_t named_so = 0;

	/* As LibriSpeech's dev-clean and train-clean-100 are. */
	vec_each (name, &layout->subfolders)
		named_so += layout->kind != FILE_IMAGE && *split_words(*name).text;
	if (named_so > 1 && named_so == layout->subfolders.count)
		split = layout->subfolders.at[0];
	if (split)
		return fail(EINVAL,
			    "%s: its subfolders, such as %s, look like splits, but would be its "
			    "classes; give one of them or set split",
			    layout->folder, split);
	if (layout->subfolders.count == 1 && is_wrapper(layout))
		return fail(EINVAL,
			    "%s: its only class would be %s, which itself holds only folders; give "
			    "that",
			    layout->folder, layout->subfolders.at[0]);
	return 0;
}

/* One folder says nothing of an image, and nor do images_1 and images_2. */
static bool folders_are_labels(const struct layout *layout)
{
	vec_each (name, &layout->subfolders)
		if (!has_word(*name, layout->kind == FILE_IMAGE
					     ? WORDS("image", "img")
					     : WORDS("audio", "wav", "video", "clip")))
			return layout->subfolders.count > 1;
	return false;
}

/* Beside class folders, a table mostly repeats them, and a .txt or .json only names them. */
static const char *find_labels(const struct layout *layout)
{
	bool has_labels = folders_are_labels(layout);

	vec_each (file, &layout->files) {
		struct word kind = kind_of(*file);
		bool is_named_so = has_word(*file, WORDS("label", "metadata", "annot", "caption"));

		if (is_table_name(*file) && (is_named_so || !has_labels))
			return *file;
		if (!has_labels &&
		    (same_text(kind.text, "json") ||
		     (same_text(kind.text, "txt") &&
		      (is_named_so || is_split_name(lower_case(*file, strcspn(*file, ".")).text)))))
			return *file;
	}
	return layout->annotation;
}

int layout_check_images_are_all(const struct layout *layout)
{
	const char *labels = find_labels(layout);

	if (layout->subfolders.count && !layout->has_only_previews)
		return fail(EINVAL,
			    "%s: its subfolders, such as %s, are its classes, so the %s directly "
			    "in it (%zu, such as %s) would be left out; move them",
			    layout->folder, layout->subfolders.at[0],
			    layout->kind == FILE_IMAGE ? "images" : "files", layout->images.count,
			    layout->images.at[0]);
	if (labels)
		return fail(EINVAL,
			    "%s: %s %s folder takes its labels from its subfolders, so %s would "
			    "go unread; move it if it isn't needed",
			    layout->folder, layout->kind == FILE_VIDEO ? "a" : "an",
			    file_kind_name(layout->kind), labels);
	return 0;
}

struct search {
	const struct layout *layout;
	const string_vec *kinds; /* of the files that are read */
	unsigned folders_left;
	struct long_path found;
};

/* Binary shards are often kept beside the text that they were made from, but not the reverse. */
static bool is_data(const struct search *search, const char *name)
{
	struct word kind = kind_of(name);

	if (strings_search(search->kinds, kind.text) >= 0)
		return *kind.text || strpbrk(name, DIGITS);
	return !search->layout->has_shards && (is_shard_name(name) || is_table_name(name));
}

static bool holds_data(struct search *search, const char *folder, unsigned level);

static bool leads_to_data(struct search *search, const char *folder, const char *name,
			  bool may_be_folder, unsigned level)
{
	struct long_path path;

	if (has_sample_extension(name))
		return false;
	search->found = path = path_join(folder, name);
	if (accompanies_data(path.text))
		return false;
	if (may_be_folder && path_is_folder(path.text))
		return !is_aside(name) && holds_data(search, path.text, level + 1);
	return is_data(search, name);
}

static bool holds_data(struct search *search, const char *folder, unsigned level)
{
	scoped(strings_free) string_vec names = { 0 };
	const struct dirent *entry;
	bool found = false;
	DIR *stream;

	if (!search->folders_left || level >= LEVELS_SEARCHED)
		return false;
	search->folders_left--;
	if (is_url(folder) && folder_list(folder, &names) == 0)
		for (size_t i = 0; !found && i < MIN(names.count, ENTRIES_SEARCHED); i++)
			found = leads_to_data(search, folder, names.at[i], true, level);
	if (is_url(folder) || !(stream = opendir(folder)))
		return found;
	for (int i = 0; !found && i < ENTRIES_SEARCHED && (entry = readdir(stream)); i++)
		found = leads_to_data(search, folder, entry->d_name, entry->d_type != DT_REG,
				      level);
	closedir(stream);
	return found;
}

int layout_check_files_are_all(const struct layout *layout)
{
	scoped(strings_free) string_vec kinds = { 0 };
	struct search search = { layout, &kinds, FOLDERS_SEARCHED };

	if (!layout_first_subfolder(layout))
		return 0;
	vec_each (file, &layout->files)
		if ((!layout->has_shards || is_shard_name(*file)) &&
		    strings_add(&kinds, "%s", kind_of(*file).text) < 0)
			return -ENOMEM;
	strings_sort_unique(&kinds);
	vec_each (name, &layout->subfolders)
		if (!is_aside(*name) &&
		    holds_data(&search, path_join(layout->folder, *name).text, 0))
			return fail(EINVAL,
				    "%s: only the files directly in it would be read, and not %s; "
				    "add /* to it to read its subfolders too, or give a pattern "
				    "that matches only the files that you mean",
				    layout->folder, search.found.text);
	return 0;
}
