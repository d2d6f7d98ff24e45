#include "dataset/sources/parts.h"

#include "base/cleanup.h"
#include "base/options.h"
#include "format/columnar/columnar.h"
#include "format/identify.h"
#include "format/images/named_files.h"

#define PROBED 512
#define LARGEST_EMPTY MIB

/* The parts of all sources with one name, which its first file decides. */
struct group {
	const char *name;
	string_vec parts;
};

typedef VEC(struct group) parts_vec;

static void groups_free(parts_vec *groups)
{
	vec_each (group, groups)
		strings_free(&group->parts);
	vec_free(groups);
}

struct column_name leaf_column_name(const char *source_name, const char *leaf, bool is_lone)
{
	struct column_name name = { "" };

	text_append(name.text, sizeof(name.text), "%s", source_name);
	if (!*source_name || !is_lone)
		text_append(name.text, sizeof(name.text), "%s%s", *source_name ? "." : "", leaf);
	return name;
}

bool name_is_within(const char *name, const char *group)
{
	while (*group && ascii_lower(*name) == ascii_lower(*group))
		name++, group++;
	return !*group && *name == '.';
}

/* By its own name, by that of a field that describes it, or by that of a struct that it is in. */
static bool is_asked_for(const char *name, const struct leaf *leaf, const string_vec *asked)
{
	vec_each (item, asked) {
		const char *rest = name_is_within(*item, name) ? *item + strlen(name) : "";

		if (same_text_in_any_case(*item, name) ||
		    (!leaf->is_extra && name_is_within(name, *item)) ||
		    name_is_within(rest, ".null") || name_is_within(rest, ".counts") ||
		    is_one_of(rest, WORDS(".null", ".counts", ".lengths")))
			return true;
	}
	return false;
}

static bool is_replaced(const char *name, const string_vec *files)
{
	vec_each (item, files)
		if (strncmp(*item, name, strlen(name)) == 0 && (*item)[strlen(name)] == '=')
			return true;
	return false;
}

/* With no `fields`. */
static bool is_usual(const char *name, const struct leaf *leaf, const char *path,
		     const struct opener *opener)
{
	bool is_packable = leaf->type.kind == LEAF_NUMBER && leaf->type.levels;

	if (leaf->is_extra)
		return false;
	if (leaf->refusal)
		log_line(&opener->log, RF_LOG_WARNING, "%s: the column %s is left out, since %s",
			 path, name, leaf->refusal);
	else if (opener->options->packing && !is_packable)
		log_line(&opener->log, RF_LOG_WARNING,
			 "packing leaves out %s, which isn't a list of numbers", name);
	return !leaf->refusal && (!opener->options->packing || is_packable);
}

static int add_leaves(struct group *group, const struct columnar_file *file, const char *path,
		      const string_vec *files, const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	scoped(strings_free) string_vec asked = { 0 };
	size_t listed = 0;
	int err = options->fields ? strings_split(&asked, options->fields) : 0;

	if (err < 0 ||
	    (options->length_field && (err = strings_add(&asked, "%s", options->length_field)) < 0))
		return err;
	vec_each (leaf, &file->leaves)
		listed += leaf_is_listed(leaf);
	vec_each (leaf, &file->leaves) {
		struct column_name name = leaf_column_name(group->name, leaf->name,
							   listed == 1 && leaf_is_listed(leaf));

		if (is_replaced(name.text, files) ||
		    !(is_asked_for(name.text, leaf, &asked) ||
		      (!options->fields && is_usual(name.text, leaf, path, opener))))
			continue;
		if (leaf->refusal)
			return fail(ENOTSUP, "%s: the column %s cannot be delivered, since %s",
				    path, name.text, leaf->refusal);
		if (strings_add(&group->parts, "%c%s", PART_LEAF, leaf->name) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Leaves `file` NULL if it isn't columnar, or isn't there. On failure it still needs closing. */
static int read_schema(const char *path, const struct opener *opener, struct columnar_file **file,
		       bool *is_empty)
{
	struct scanner outer = { opener->options, .heartbeat = &(struct heartbeat){ 0 } };
	struct word extension = path_extension(path);
	struct probe_data probe = { .path = path, .extension = extension.text };
	const struct format_ops *format = NULL;
	scoped(side_scan_free) struct side_scan scan;
	int err;

	*is_empty = false;
	opener_heartbeat(opener, path);
	if (side_scan_open(&scan, &outer, path) < 0)
		return 0;
	probe.size = MIN(scan.file.size, PROBED);
	if (opener->options->format)
		format_by_name(opener->options->format, &format);
	else if (scanner_peek(&scan.scanner, 0, probe.size, &probe.head) == 0)
		format = format_probe(&probe, &format_parquet, false)
				 ?: format_probe(&probe, &format_arrow, false);
	if (!format || !format->columnar)
		return 0;
	if ((err = columnar_open(&scan.scanner, format->columnar, scan.file.size <= LARGEST_EMPTY,
				 file)) < 0)
		return fail_within(err, "%s", path);
	*is_empty = scan.file.size <= LARGEST_EMPTY && !(*file)->rows;
	return 0;
}

static int add_files(struct group *group, const string_vec *files, const struct rf_options *options)
{
	int first = options->decimal == RF_DECIMAL_COMMA ? PART_COMMA_LABELLED_FILES
							 : PART_LABELLED_FILES;

	vec_each (item, files)
		if (strings_add(&group->parts, "%c%s", item == files->at ? first : PART_FILES,
				*item) < 0)
			return -ENOMEM;
	return 0;
}

static int plan_group(struct group *group, const source_vec *sources, const struct source *first,
		      const struct opener *opener)
{
	const char *option = first == sources->at ? named_options(opener->options)->files : NULL;
	struct phrase named_by_metadata = phrase_of("%s={file_name}", file_kind_name(first->kind));
	scoped(columnar_close) struct columnar_file *file = NULL;
	scoped(strings_free) string_vec files = { 0 };
	bool is_empty = false;
	int err = option || first->is_metadata
			  ? named_files_split(option ?: named_by_metadata.text, &files)
			  : 0;

	if (err < 0 || (err = add_files(group, &files, opener->options)) < 0)
		return err;
	/* An empty shard may lack columns. A check also goes on past one that it cannot read. */
	for (;; first++) {
		err = read_schema(first->path, opener, &file, &is_empty);
		if (!(err < 0 ? opener->on_damage != NULL : is_empty))
			break;
		columnar_close(&file);
		if (first + 1 == sources->at + sources->count ||
		    !same_text(first[1].name, group->name))
			return 0;
	}
	return err < 0 || !file ? err : add_leaves(group, file, first->path, &files, opener);
}

static struct group *find_group(const parts_vec *groups, const char *name)
{
	vec_each (group, groups)
		if (same_text(group->name, name))
			return group;
	return NULL;
}

/* Takes what the source owns. */
static int add_with_parts(source_vec *all, struct source *source, const string_vec *parts)
{
	const struct source whole = *source;

	if (vec_push(all, whole) < 0)
		return -ENOMEM;
	*source = (struct source){ 0 };
	vec_each (part, parts) {
		if (sources_add(all, whole.name, whole.path) < 0)
			return -ENOMEM;
		all->at[all->count - 1].spec = whole.spec;
		if (!(all->at[all->count - 1].part = strdup(*part)))
			return fail_no_memory();
	}
	return 0;
}

int parts_add(source_vec *sources, const struct opener *opener)
{
	scoped(groups_free) parts_vec groups = { 0 };
	scoped(sources_free) source_vec all = { 0 };
	within_opener(opener);
	source_vec emptied;
	size_t parts = 0;
	int err = 0;

	vec_each (source, sources) {
		if (find_group(&groups, source->name))
			continue;
		if ((err = vec_push(&groups, (struct group){ source->name })) < 0 ||
		    (err = plan_group(&groups.at[groups.count - 1], sources, source, opener)) < 0)
			return remote_check(opener->remote) ?: err;
		parts += groups.at[groups.count - 1].parts.count;
	}
	if (!parts)
		return 0;
	vec_each (source, sources)
		if ((err = add_with_parts(&all, source,
					  &find_group(&groups, source->name)->parts)) < 0)
			return err;
	emptied = *sources;
	*sources = all;
	all = emptied;
	return 0;
}
