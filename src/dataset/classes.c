#include "dataset/classes.h"

#include "base/cleanup.h"
#include "base/utf8.h"
#include "dataset/sources/hub.h"
#include "dataset/sources/splits.h"
#include "format/file_list.h"
#include "format/identify.h"
#include "format/images/image_folder.h"
#include "format/images/list.h"
#include "io/listing.h"
#include "io/stream.h"

static int read_names(const char *path, string_vec *classes)
{
	scoped_stream FILE *stream = is_url(path) ? NULL : fopen(path, "re");
	char line[PATH_MAX];
	int err = is_url(path) ? stream_open(path, &stream) : 0;

	if (err < 0)
		return err;
	while (err == 0 && stream && fgets(line, sizeof(line), stream)) {
		const char *name = text_trim(line + bom_size((uint8_t *)line, strlen(line)));

		err = *name ? strings_add(classes, "%s", name) : 0;
	}
	return !stream || ferror(stream) ? fail_errno("%s", path) : err;
}

/* One with no subfolders is a class itself. */
static int read_folder(const char *folder, string_vec *classes)
{
	char absolute[2 * PATH_MAX];
	int err = image_folder_classes(folder, classes);

	if (err < 0 || classes->count || (err = make_absolute(folder, absolute)) < 0)
		return err;
	return strings_add(classes, "%s", folder_name(absolute).text);
}

static int read_given(const char *given, string_vec *classes)
{
	scoped_free char *names = strdup(given);
	int err = names ? 0 : fail_no_memory();

	if (path_is_folder(given))
		return read_folder(given, classes);
	if (is_url(given) || access(given, F_OK) == 0 ||
	    (strchr(given, '/') && !strchr(given, ',')))
		return read_names(given, classes);
	for (char *rest = names; err == 0 && rest;)
		err = strings_add(classes, "%s", text_trim(strsep(&rest, ",")));
	return err;
}

static int list_classes(const struct shard *shard, string_vec *classes)
{
	const char *name = file_list_names(shard);
	const char *end = name + file_list_names_size(shard);

	for (uint32_t i = 0; i < file_list_header(shard)->classes; i++, name += strlen(name) + 1) {
		if (name == end)
			return fail(EBADMSG, "%s: its index is damaged", shard->path);
		if (strings_add(classes, "%s", name) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int add_own_classes(const struct shard *shard, string_vec *classes)
{
	size_t first = classes->count;
	int err = list_classes(shard, classes);

	if (err < 0 || shard->format != &format_list || classes->count == first)
		return err;
	return list_check_classes(shard, classes->at + first);
}

/* Files are in the order of their classes, so a class has some if a search finds its label. */
static bool class_has_files(const struct shard *shard, uint32_t class)
{
	uint64_t low = 0;

	if (file_list_header(shard)->is_flat)
		return true;
	for (uint64_t count = shard->count; count > 1; count -= count / 2)
		low += sample_file(shard, low + count / 2)->label <= class ? count / 2 : 0;
	return shard->format != &format_folder || sample_file(shard, low)->label == class;
}

static int relabel(struct shard *shard, const string_vec *sorted, const uint32_t *numbers,
		   const char *given)
{
	scoped(strings_free) string_vec own = { 0 };
	int err = list_classes(shard, &own);

	shard->relabelling = calloc(own.count + 1, sizeof(uint32_t));
	if (!shard->relabelling)
		return fail_no_memory();
	for (uint32_t i = 0; err == 0 && i < own.count; i++) {
		long found = strings_search(sorted, own.at[i]);
		bool has_files = class_has_files(shard, i);

		shard->relabelling[i] = found < 0 ? UINT32_MAX : numbers[found];
		if (found < 0 && has_files && !file_list_header(shard)->is_flat &&
		    (given || sorted->count))
			return fail(EINVAL, "%s: its class %s isn't among the classes of %s",
				    shard->path, own.at[i], given);
		/* A copy that lost a class's files would otherwise train without a word. */
		if (!has_files && !given)
			return fail(ENOENT,
				    "%s/%s: the class has no %ss; if that is meant, set classes%s",
				    shard->path, own.at[i],
				    same_text(shard->fields.at->name, "audio")
					    ? "audio file"
					    : shard->fields.at->name,
				    same_text(own.at[i], "labels")
					    ? ", or for YOLO's labels, format=yolo"
					    : "");
	}
	return err;
}

static int relabel_all(struct table *table, const char *given)
{
	scoped_free uint32_t *numbers = calloc(table->classes.count + 1, sizeof(*numbers));
	scoped(strings_free) string_vec sorted = { 0 };
	int err = numbers ? 0 : fail_no_memory();

	for (size_t i = 0; err == 0 && i < table->classes.count; i++)
		err = strings_add(&sorted, "%s", table->classes.at[i]);
	strings_sort_unique(&sorted);
	if (err == 0 && sorted.count < table->classes.count)
		return fail(EINVAL, "classes: %s names a class twice", given);
	for (uint32_t i = 0; err == 0 && i < table->classes.count; i++)
		numbers[strings_search(&sorted, table->classes.at[i])] = i;
	for (size_t i = 0; err == 0 && i < table->shards.count; i++)
		err = relabel(&table->shards.at[i], &sorted, numbers, given);
	return err;
}

/* The list, or the folder that a file's class folder is in. */
static struct folder_path split_of(const struct shard *shard, uint64_t record)
{
	struct folder_path path;
	char file[2 * PATH_MAX];

	snprintf(path.text, sizeof(path.text), "%s", shard->path);
	if (!file_list_header(shard)->is_flat)
		return path;
	snprintf(file, sizeof(file), "%s/%s", shard->path, sample_file_name(shard, record));
	return folder_parent(folder_parent(path_is_folder(shard->path) ? file : shard->path).text);
}

/* Whoever picks some classes of val/ picks the same of train/, and those count from 0. */
static bool picks_classes(const struct table *table, const char *split)
{
	scoped(strings_free) string_vec all = { 0 };

	if (image_folder_classes(split, &all) < 0)
		return true;
	vec_each (class, &all)
		if (strings_search(&table->classes, *class) < 0 &&
		    folder_has_kind(path_join(split, *class).text,
				    file_kind_of(sample_file_name(table->shards.at, 0))))
			return true;
	return false;
}

struct list_reader {
	struct heartbeat heartbeat;
	const struct opener *opener;
	struct cache *cache;
	const char *path, *part;
};

static void show_reading(struct heartbeat *heartbeat)
{
	const struct list_reader *reader = (struct list_reader *)heartbeat;

	opener_heartbeat(reader->opener, reader->path);
}

static int read_list_or_folder(const void *context, const char *path, string_vec *classes)
{
	struct list_reader reader = *(const struct list_reader *)context;
	const struct scanner outer = { reader.opener->options, .cache = reader.cache,
				       .heartbeat = &reader.heartbeat };
	scoped(side_scan_free) struct side_scan scan = { .scanner.fd = -1, .file.copy_fd = -1 };
	const struct format_ops *format = &format_list;
	int err;

	if (path_is_folder(path))
		return image_folder_classes(path, classes);
	if (!same_text(path_extension(path).text, path_extension(reader.path).text))
		return 0;
	if ((err = side_scan_open(&scan, &outer, path)) < 0)
		return err;
	scan.scanner.part = reader.part;
	if (!reader.part)
		err = format_identify(&scan.scanner, &format);
	if (err == 0 && format == &format_list)
		err = list_find_classes(&scan.scanner, classes);
	return err < 0 ? fail_within(err, "%s", path) : 0;
}

/* Returns 1, or 0 if it isn't a held-out table with training shards that have classes. */
static int follow_training_shards(struct table *table, const struct list_reader *reader,
				  char training[PATH_MAX])
{
	scoped(strings_free) string_vec paths = { 0 };
	scoped(strings_free) string_vec classes = { 0 };
	int err = hub_find_training(reader->path, &paths);

	vec_each (shard, &table->shards)
		if (strings_search(&paths, shard->path) >= 0)
			return 0;
	for (size_t i = 0; err == 0 && i < paths.count; i++)
		err = read_list_or_folder(reader, paths.at[i], &classes);
	if (err < 0)
		return fail_within(
			err, "%s takes its class numbers from beside it, unless classes is set",
			reader->path);
	if (!classes.count)
		return 0;
	snprintf(training, PATH_MAX, "%s", paths.at[0]);
	strings_sort_unique(&classes);
	strings_free(&table->classes);
	table->classes = classes;
	classes = (string_vec){ 0 };
	return 1;
}

static int follow_training_split(struct table *table, const struct opener *opener,
				 struct cache *cache, char training[PATH_MAX])
{
	struct folder_path split = split_of(table->shards.at, 0);
	struct list_reader reader = {
		{ .on_heartbeat = show_reading }, opener, cache, split.text, table->part
	};
	int result = table->part ? follow_training_shards(table, &reader, training) : 0;

	if (result)
		return result;
	vec_each (shard, &table->shards)
		if (!same_text(split_of(shard, 0).text, split.text) ||
		    !same_text(split_of(shard, shard->count - 1).text, split.text))
			return 0;
	if (table->format == &format_list)
		return take_training_classes_by(read_list_or_folder, &reader, split.text,
						&table->classes, training);
	if (file_list_header(table->shards.at)->is_flat && picks_classes(table, split.text))
		return 0;
	return take_training_classes(split.text, &table->classes, training);
}

static int compare_in_any_case(const void *a, const void *b)
{
	const char *one = *(char *const *)a, *other = *(char *const *)b;

	while (*one && ascii_lower(*one) == ascii_lower(*other))
		one++, other++;
	return (uint8_t)ascii_lower(*one) - (uint8_t)ascii_lower(*other);
}

/* In a table that people type, Dog and dog may be one class or two. */
static int check_spelt_one_way(struct table *table)
{
	string_vec *classes = &table->classes;

	if (classes->count < 2)
		return 0;
	qsort((void *)classes->at, classes->count, sizeof(char *), compare_in_any_case);
	for (size_t i = 1; i < classes->count; i++)
		if (same_text_in_any_case(classes->at[i - 1], classes->at[i]))
			return fail(EINVAL,
				    "%s: the labels %s and %s differ only in case; spell them "
				    "alike, or list both in classes if they are two",
				    table->shards.at->path, classes->at[i - 1], classes->at[i]);
	strings_sort(classes);
	return 0;
}

/* Objects' labels are the files' own ids, so those must mean the same in each. */
static int take_categories(struct table *table)
{
	int err = list_classes(table->shards.at, &table->classes);

	vec_each (shard, &table->shards) {
		scoped(strings_free) string_vec own = { 0 };

		err = err ?: list_classes(shard, &own);
		for (size_t id = 0; err == 0 && id < MIN(own.count, table->classes.count); id++)
			if (*own.at[id] && *table->classes.at[id] &&
			    !same_text(own.at[id], table->classes.at[id]))
				return fail(EINVAL, "category %zu is %s in %s, but %s in %s", id,
					    table->classes.at[id], table->shards.at->path,
					    own.at[id], shard->path);
	}
	return err;
}

int classes_number(struct table *table, const struct opener *opener, struct cache *cache)
{
	const char *given = opener->options->classes;
	size_t with_classes = 0, flat = 0;
	char training[PATH_MAX];
	int err = 0;

	if (table->format == &format_coco)
		return given ? 0 : take_categories(table);
	vec_each (shard, &table->shards) {
		with_classes += shard_lists_files(shard) && shard->variant == LABELS_CLASS;
		flat += shard_lists_files(shard) && file_list_header(shard)->is_flat;
		if (err == 0 && shard_lists_files(shard) && !given)
			err = add_own_classes(shard, &table->classes);
	}
	if (err < 0 || !with_classes)
		return err;
	if (with_classes < table->shards.count)
		return fail(EINVAL, "%s: some of these lists name classes, and others number them",
			    table->shards.at[0].path);
	strings_sort_unique(&table->classes);
	if (given && (err = read_given(given, &table->classes)) < 0)
		return fail_within(err, "classes");
	if (given)
		return relabel_all(table, given);
	if (table->part && (err = check_spelt_one_way(table)) < 0)
		return err;
	if (flat < with_classes || table->classes.count != 1 ||
	    !is_plain_name(table->classes.at[0]))
		err = follow_training_split(table, opener, cache, training);
	/* Images in one folder, or in one for each split, have no labels, unless it is a class. */
	if (flat == with_classes &&
	    (table->classes.count == 1 ||
	     find_split((const char *const *)table->classes.at, table->classes.count)))
		strings_free(&table->classes);
	/* Nor do those of val/images/, when val/ is given. */
	if (err >= 0 && table->format == &format_folder && !opener->options->format &&
	    table->classes.count == 1 && is_plain_name(table->classes.at[0])) {
		strings_free(&table->classes);
		err = 0;
	}
	return err < 0 ? err : relabel_all(table, err > 0 ? training : NULL);
}
