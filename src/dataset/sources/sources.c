#include "dataset/sources/sources.h"

#include <limits.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "dataset/sources/braces.h"
#include "dataset/sources/duplicates.h"
#include "dataset/sources/hub.h"
#include "dataset/sources/image_run.h"
#include "dataset/sources/parts.h"
#include "dataset/sources/splits.h"
#include "dataset/sources/token_files.h"
#include "format/companions.h"
#include "format/images/image_folder.h"
#include "format/mds/mds.h"
#include "format/recordio/recordio.h"
#include "format/words.h"
#include "io/listing.h"

#define MAX_FOLDER_LEVELS 8

static int add_file(source_vec *sources, const char *name, const char *path)
{
	char absolute[2 * PATH_MAX];

	return make_absolute(path, absolute) ?: sources_add(sources, name, absolute);
}

/* Returns 1, or 0 if it is to be a source of its own. */
static int add_image(source_vec *sources, const char *name, const char *path, bool may_continue,
		     const struct opener *opener)
{
	char absolute[2 * PATH_MAX];

	return make_absolute(path, absolute)
		       ?: image_run_add(sources, name, absolute, may_continue, opener->options);
}

/* Returns 1, or 0 if `index` is no MDS index. */
static int add_mds_shards(source_vec *sources, const char *name, const char *index,
			  const struct opener *opener)
{
	scoped(strings_free) string_vec paths = { 0 };
	int result = mds_list_shards(index, &paths);

	/* Whatever shards are there can still be checked. */
	if (result < 0 && opener_pass_over(opener, result) == 0) {
		char pattern[2 * PATH_MAX];

		snprintf(pattern, sizeof(pattern), "%.*s*.mds*",
			 (int)(strlen(index) - strlen("index.json")), index);
		strings_free(&paths);
		result = glob_list(pattern, &paths) < 0 ? result : 1;
	}
	for (size_t i = 0; result > 0 && i < paths.count; i++)
		result = add_file(sources, name, paths.at[i]) ?: 1;
	return result;
}

static int add_image_folder(source_vec *sources, const char *name, const struct layout *layout,
			    const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	int err;

	if (!options->classes && layout_check_classes(layout) < 0)
		return fail(EINVAL, "%s, or set classes if that is meant", rf_last_error());
	if (!options->format && layout_check_images_are_all(layout) < 0)
		return fail(EINVAL,
			    "%s, give a table with the files option, a pattern such as *.%s or a "
			    "file list with lines of 'PATH LABEL', or set format=folder if that is "
			    "meant",
			    rf_last_error(),
			    layout->kind == FILE_AUDIO	 ? "wav"
			    : layout->kind == FILE_VIDEO ? "mp4"
							 : "jpg");
	err = add_file(sources, name, layout->folder);
	if (err == 0)
		sources->at[sources->count - 1].kind = layout->kind;
	return err;
}

static int add_files(source_vec *sources, const char *name, const struct layout *layout,
		     const struct opener *opener)
{
	const char *subfolder = layout_first_subfolder(layout);
	size_t before = sources->count;
	int err;

	if (!layout->files.count && layout->has_only_previews)
		return fail(ENOENT, "%s: the folder holds no data files%s", layout->folder,
			    layout->subfolders.count ? "; give one of its subfolders or, to read "
						       "its subfolders, add /* to it"
						     : "");
	err = layout_check_files_are_all(layout);
	for (size_t i = 0; err == 0 && i < layout->files.count; i++)
		err = add_file(sources, name, path_join(layout->folder, layout->files.at[i]).text);
	for (size_t i = 0; err == 0 && !layout->has_only_previews && i < layout->images.count; i++)
		err = add_file(sources, name, path_join(layout->folder, layout->images.at[i]).text);
	if (err == 0 && subfolder)
		log_line(&opener->log, RF_LOG_WARNING,
			 "%s: its subfolders, such as %s, aren't read", layout->folder, subfolder);
	return err < 0 ? err : refuse_copies(sources, before);
}

static int add_metadata(source_vec *sources, const char *name, const char *path,
			enum file_kind kind)
{
	int err = add_file(sources, name, path);

	if (err < 0)
		return err;
	sources->at[sources->count - 1].is_metadata = true;
	sources->at[sources->count - 1].kind = kind;
	return 0;
}

static int add_layout(source_vec *sources, const char *name, struct layout *layout,
		      struct split_choice *choice, const struct opener *opener)
{
	const char *format = opener->options->format;
	const char *metadata = format ? NULL : hub_find_metadata(layout, opener->options);
	bool is_of_images;
	int picked = 0;

	if (!metadata && (!format || same_text(format, "folder")) &&
	    layout_find_media(layout, opener->options) < 0)
		return -ENOMEM;
	is_of_images = format ? same_text(format, "folder") : layout_is_of_images(layout);
	if (!metadata && (!is_of_images || choice->wanted))
		picked = hub_pick_files(layout, choice, opener);
	if (picked < 0 || hub_check_unsplit(layout, choice) < 0)
		return picked ?: -EINVAL;
	if (metadata)
		return add_metadata(sources, name, path_join(layout->folder, metadata).text,
				    folder_find_kind(layout->folder, opener->options));
	if (is_of_images && !picked)
		return add_image_folder(sources, name, layout, opener);
	if (hub_check_shards(layout) < 0 && opener_pass_over(opener, -ENOENT) < 0)
		return -ENOENT;
	return add_files(sources, name, layout, opener);
}

/* Returns 1, or 0 if the folder doesn't list its own shards. */
static int add_listed_shards(source_vec *sources, const char *name, const char *folder,
			     struct split_choice *choice, const struct opener *opener)
{
	struct long_path index = path_join(folder, "index.json");
	scoped(strings_free) string_vec paths = { 0 };
	int result = path_exists(index.text) ? add_mds_shards(sources, name, index.text, opener)
					     : 0;

	if (result > 0)
		return hub_check_unsplit(&(struct layout){ folder }, choice) ?: 1;
	result = result ?: hub_list_saved(folder, choice, &paths);
	for (size_t i = 0; result > 0 && i < paths.count; i++)
		result = add_file(sources, name, paths.at[i]) ?: 1;
	return result;
}

/* Ultralytics has images/train, and Roboflow train/images. */
static int add_yolo_folder(source_vec *sources, const char *name, const char *folder,
			   const struct opener *opener)
{
	const char *split = named_options(opener->options)->split;
	scoped(layout_free) struct layout layout = { 0 };
	struct long_path path = { "" };
	int err = make_absolute(folder, path.text);

	for (int level = 0; err == 0 && level < 3; level++) {
		const char *below = level == 1 ? "images" : split;

		if (!below || !path_is_folder(path_join(path.text, below).text))
			continue;
		path = path_join(path.text, below);
		split = level == 1 ? split : NULL;
	}
	if (err < 0 || (err = layout_read(&layout, path.text, opener)) < 0)
		return err;
	if (split)
		return fail(ENOENT, "%s: it has no split named %s", folder, split);
	if (find_split(layout.subfolders.at, layout.subfolders.count))
		return fail(EINVAL, "%s: it has splits; set split, as in split=train", path.text);
	if (layout.images.count && layout_count_subfolders(&layout))
		return fail(EINVAL,
			    "%s: it has both images and folders; give just one folder of images",
			    path.text);
	return add_file(sources, name, path.text);
}

static int add_folder(source_vec *sources, const char *name, const char *folder,
		      const struct opener *opener)
{
	struct split_choice choice = { named_options(opener->options)->split };
	struct long_path path = { "" };
	int err = make_absolute(folder, path.text);

	for (int level = 0; err == 0; level++) {
		scoped(layout_free) struct layout layout = { 0 };
		const char *subfolder = NULL;

		hub_enter(&choice, path.text);
		err = add_listed_shards(sources, name, level ? path.text : folder, &choice, opener)
			      ?: layout_read(&layout, level ? path.text : folder, opener)
			      ?: hub_find_subfolder(&layout, &choice, &subfolder);
		if (err == 0 && (!subfolder || level == MAX_FOLDER_LEVELS))
			return add_layout(sources, name, &layout, &choice, opener);
		if (err == 0)
			path = path_join(path.text, subfolder);
	}
	return MIN(err, 0);
}

/*
 * An index stands for its data, unless a format is named that it could itself be in. A list may
 * have been edited since its .rec was made.
 */
static int add_path(source_vec *sources, const char *name, const char *path,
		    const struct opener *opener)
{
	const char *format = opener->options->format;
	char data[PATH_MAX + 16];
	int result;

	if (path_is_folder(path))
		return (format && same_text(format, "yolo") ? add_yolo_folder : add_folder)(
			sources, name, path, opener);
	if (named_options(opener->options)->split && !*name && path_exists(path))
		return fail(EINVAL, "split picks from a folder, but %s is a file", path);
	if (format && is_one_of(format, WORDS("list", "lines", "csv", "tsv")))
		return add_file(sources, name, path);
	if (!format && text_ends_with(path, ".lst") && find_data_of(path, data) &&
	    (opener->options->root || !recordio_matches_list(data, path)))
		return add_file(sources, name, path);
	if (same_text(basename(path), "index.json") &&
	    (result = add_mds_shards(sources, name, path, opener)))
		return MIN(result, 0);
	return add_file(sources, name, find_data_of(path, data) ? data : path);
}

/* Swept up with its shards, an MDS index would have them all read twice. */
static bool is_swept_up(const char *match, const char *pattern)
{
	if (text_ends_with(pattern, ".lst"))
		return false;
	return accompanies_data(match) ||
	       (!text_ends_with(pattern, ".json") && text_ends_with(match, "index.json"));
}

/* A preview that a wildcard sweeps up beside class folders would add a class. */
static bool has_previews(const string_vec *matches, const char *pattern)
{
	if (text_ends_with(pattern, "/*") &&
	    are_only_previews((const char *const *)matches->at, matches->count, FILE_IMAGE))
		vec_each (match, matches)
			if (file_kind_of(*match) != FILE_IMAGE && !accompanies_data(*match))
				return true;
	return false;
}

static int add_matches(source_vec *sources, const char *name, const char *pattern,
		       const struct opener *opener)
{
	scoped(strings_free) string_vec matches = { 0 };
	size_t before = sources->count;
	int err = glob_list(pattern, &matches);
	bool skips_images = has_previews(&matches, pattern);

	for (size_t i = 0; err >= 0 && i < matches.count; i++) {
		scoped_free char *match = take(matches.at[i]);

		if (is_swept_up(match, pattern) ||
		    (skips_images && file_kind_of(match) == FILE_IMAGE))
			continue;
		err = add_image(sources, name, match, sources->count > before, opener)
			      ?: add_path(sources, name, match, opener);
	}
	if (err >= 0 && sources->count == before)
		return fail(ENOENT, "%s: no data file matches", pattern);
	return err < 0 ? err : refuse_copies(sources, before);
}

/* With weights, each source that was given has to stay one. */
static int add_named(source_vec *sources, const char *name, const char *path, bool begins_spec,
		     const struct opener *opener)
{
	size_t before = sources->count;
	bool may_continue = before && sources->at[before - 1].is_listed &&
			    !(begins_spec && opener->options->weights);
	int result = add_image(sources, name, path, may_continue, opener);
	bool is_file = result > 0 || !path_is_folder(path);

	if (result == 0)
		result = add_path(sources, name, path, opener);
	for (size_t i = before; i < sources->count; i++)
		sources->at[i].is_listed = is_file;
	return MIN(result, 0);
}

/* A further image of a list isn't touched yet, and there may be a million. */
static void announce(const source_vec *sources, const char *path, const struct opener *opener)
{
	if (!sources->count || !sources->at[sources->count - 1].images.count ||
	    !has_sample_extension(path) || strpbrk(path, "*?["))
		opener_heartbeat(opener, path);
}

/* Text that names a file is taken as that, before any reading as a pattern or as NAME=PATH. */
static int add_pattern(source_vec *sources, const char *name, const char *pattern,
		       const struct opener *opener)
{
	scoped(strings_free) string_vec paths = { 0 };
	int err = !strchr(pattern, '{') || (!is_web_url(pattern) && path_exists(pattern))
			  ? strings_add(&paths, "%s", pattern)
			  : braces_expand(pattern, &paths);

	if (err < 0)
		return fail_within(err, "%s", pattern);
	vec_each (path, &paths) {
		const char *format = opener->options->format;
		size_t first = sources->count;
		char url[PATH_MAX];
		const char *own = is_web_url(*path) ? url : *path;

		if (own == url && (err = remote_split_secret(opener->remote, *path, url)) < 0)
			return err;
		announce(sources, own, opener);
		if (strpbrk(own + url_root_length(own), "*?[") && !path_exists(own))
			err = add_matches(sources, name, own, opener);
		else
			err = add_named(sources, name, own, path == paths.at, opener);
		if (err == 0 && format && same_text(format, "tokens"))
			err = token_files_select(sources, first);
		if (err < 0)
			return err;
	}
	return 0;
}

/* As in split=train/part-*.npy, where the '=' belongs to a folder's name. */
static bool begins_with_folder(const char *spec)
{
	char first[PATH_MAX];

	snprintf(first, sizeof(first), "%.*s", (int)strcspn(spec, "/"), spec);
	return path_exists(first);
}

static int add_spec(source_vec *sources, const char *spec, const struct opener *opener)
{
	size_t length = strspn(spec, NAME_CHARACTERS);
	char name[SOURCE_NAME_MAX] = "";

	if (!is_web_url(spec + length + (spec[length] == '=')) && !is_web_url(spec))
		announce(sources, spec, opener);
	if (length && spec[length] == '=' && !begins_with_folder(spec)) {
		if (length >= sizeof(name) || strncmp(spec, "__", 2) == 0)
			return fail(
				EINVAL,
				"%s: a name has at most %zu characters and doesn't begin with __",
				spec, sizeof(name) - 1);
		memcpy(name, spec, length);
		spec += length + 1;
	}
	if (!*spec)
		return fail(EINVAL, "the source%s%s has an empty path", *name ? " " : "", name);
	length = strspn(spec, NAME_CHARACTERS "+");
	if (length && strncmp(spec + length, "://", 3) == 0 && !is_url(spec) &&
	    !begins_with_folder(spec))
		return fail(ENOTSUP, "%.*s://: ringfeed reads " KNOWN_SCHEMES, (int)length, spec);
	return add_pattern(sources, name, spec, opener);
}

int sources_check_given(const char *const *specs, size_t count)
{
	bool given = specs && count;

	for (size_t i = 0; given && i < count; i++)
		given = specs[i];
	return given ? 0 : fail(EINVAL, "no source was given");
}

int sources_add_spec(source_vec *sources, const char *spec, const struct opener *opener)
{
	within_opener(opener);
	size_t first = sources->count;
	int err = add_spec(sources, spec, opener);

	err = remote_check(opener->remote) ?: err;
	for (size_t added = first; err == 0 && added < sources->count; added++)
		sources->at[added].spec = first ? sources->at[first - 1].spec + 1 : 0;
	return err;
}

int sources_resolve(source_vec *sources, const char *const *specs, size_t count,
		    const struct opener *opener)
{
	int err = 0;

	for (size_t i = 0; err == 0 && i < count; i++)
		err = sources_add_spec(sources, specs[i], opener);
	return err ?: parts_add(sources, opener);
}
