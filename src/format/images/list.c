/* Lists of files: "path", "path label", or MXNet's "id<TAB>label...<TAB>path". */
#include "format/images/list.h"

#include "base/cleanup.h"
#include "base/number.h"
#include "base/utf8.h"
#include "format/companions.h"
#include "format/file_kind.h"
#include "format/file_list.h"
#include "format/images/named_files.h"
#include "format/line_index.h"
#include "format/words.h"

#define SEPARATORS " \t,"
#define LONGEST_LINE (1 * MIB)

struct item {
	char *path;
	char *labels; /* trimmed, and "" if there are none */
};

/* How many numbers `text` is, or -1. Fills in `floats` and `first` where they aren't NULL. */
static long take_numbers(const char *text, byte_vec *floats, struct number *first)
{
	size_t left = strlen(text);
	long count = 0;

	for (; left; count++) {
		struct number number;
		size_t size = number_parse(text, left, '.', &number);
		float value;

		if (!size || !strchr(SEPARATORS, text[size]))
			return -1;
		if (!count && first)
			*first = number;
		value = number.kind == NUMBER_SIGNED	 ? (float)number.whole
			: number.kind == NUMBER_UNSIGNED ? (float)number.large
							 : (float)number.real;
		if (floats && bytes_append(floats, &value, sizeof(value)) < 0)
			return -1;
		size += strspn(text + size, SEPARATORS);
		text += size;
		left -= size;
	}
	return count;
}

static bool split_as_mxnet(char *line, struct item *item)
{
	char *first = strchr(line, '\t');
	char *last = strrchr(line, '\t');
	bool is_item;

	if (first == last || take_numbers(text_trim(last + 1), NULL, NULL) >= 0)
		return false;
	*last = '\0';
	/* With an id and an image, a label that is no number is still a label. */
	is_item = take_numbers(line, NULL, NULL) >= 2 ||
		  (first > line && line + strspn(line, "0123456789 ") == first &&
		   has_sample_extension(last + 1));
	if (!is_item) {
		*last = '\t';
		return false;
	}
	*item = (struct item){ text_trim(last + 1), text_trim(first + 1) };
	return true;
}

/* A path may hold spaces, so it ends at a tab, at an image's extension, or before a last number. */
static char *find_path_end(char *line)
{
	char *space = strrchr(line, ' ');

	if (strchr(line, '\t'))
		return strchr(line, '\t');
	for (char *end = line + strlen(line); end > line; end--) {
		char after = *end;
		bool found;

		if (!strchr(SEPARATORS, after))
			continue;
		*end = '\0';
		found = has_sample_extension(line);
		*end = after;
		if (found)
			return end;
	}
	return space && take_numbers(space + 1, NULL, NULL) > 0 ? space : line + strlen(line);
}

static struct item split_line(char *line)
{
	struct item item;
	char *end;

	line = text_trim(line);
	if (split_as_mxnet(line, &item))
		return item;
	end = find_path_end(line);
	item.labels = end + strspn(end, SEPARATORS);
	*end = '\0';
	item.path = text_trim(line);
	return item;
}

static bool list_probe(const struct probe_data *probe)
{
	size_t at = bom_size(probe->head, probe->size);
	size_t items = 0, named = 0;

	if (same_text(probe->extension, "lst"))
		return true;
	if (!is_one_of(probe->extension, WORDS("", "txt", "list")))
		return false;
	while (at < probe->size && items < 16) {
		const uint8_t *end = memchr(probe->head + at, '\n', probe->size - at);
		size_t size = end ? (size_t)(end - probe->head) - at : probe->size - at;
		char line[PATH_MAX];
		struct item item;

		snprintf(line, sizeof(line), "%.*s", (int)size, probe->head + at);
		at += size + 1;
		item = split_line(line);
		if (*item.path && (!has_sample_extension(item.path) ||
				   has_doubtful_extension(item.path) || strstr(item.path, "://")))
			return false;
		items += *item.path != '\0';
		named += take_numbers(item.labels, NULL, NULL) < 0;
	}
	/* A few labels that aren't numbers are mistakes in a list, and many are captions. */
	return 2 * named < items;
}

struct list {
	struct scanner *scanner;
	struct shard lines;
	byte_vec line;
	byte_vec rows; /* in place of lines, if it is a part of a table */
	char label_name[FIELD_NAME_MAX];
	string_vec classes;
	long fewest, most; /* numbers on a line, or -1 for a name */
	bool has_reals;
	struct file_list_builder builder;
};

static void list_free(struct list *list)
{
	shard_free(&list->lines);
	vec_free(&list->line);
	vec_free(&list->rows);
	strings_free(&list->classes);
	file_list_builder_free(&list->builder);
}

static int for_each_item(struct list *list, int (*visit)(struct list *list, struct item item))
{
	for (size_t at = 0, row = 0; at < list->rows.count; row++) {
		const char *path = (const char *)list->rows.at + at,
			   *labels = path + strlen(path) + 1;
		int err;

		at += strlen(path) + strlen(labels) + 2;
		list->line.count = 0;
		err = bytes_append(&list->line, labels, strlen(labels) + 1)
			      ?: visit(list, (struct item){ (char *)path,
							    text_trim((char *)list->line.at) });
		if (err < 0)
			return fail_within(err, "record %zu", row);
	}
	for (uint64_t i = 0; i < list->lines.count; i++) {
		const uint64_t *at = &list->lines.offsets.at[i];
		const uint8_t *bytes;
		int err = at[1] - at[0] > LONGEST_LINE
				  ? fail(EFBIG, "a list's line is over the limit of 1 MiB")
				  : scanner_peek(list->scanner, at[0], at[1] - at[0], &bytes);

		list->line.count = 0;
		if (err == 0)
			err = bytes_append(&list->line, bytes, at[1] - at[0])
				       ?: bytes_append(&list->line, "", 1)
				       ?: visit(list, split_line((char *)list->line.at));
		if (err < 0)
			return fail_within(err, "record %lu at offset %lu", i, at[0]);
	}
	return 0;
}

static int infer_from_item(struct list *list, struct item item)
{
	struct number first = { NUMBER_SIGNED };
	long count = take_numbers(item.labels, NULL, &first);

	if (list->fewest <= list->most && !count != (!list->fewest && !list->most))
		return fail(EBADMSG, "%s has %s label, unlike the files before it", item.path,
			    count ? "a" : "no");
	list->fewest = MIN(list->fewest, count);
	list->most = MAX(list->most, count);
	list->has_reals |= first.kind != NUMBER_SIGNED;
	return 0;
}

static int note_class(struct list *list, struct item item)
{
	return strings_add(&list->classes, "%s", item.labels);
}

static enum file_list_labels kind_of_labels(const struct list *list)
{
	if (list->fewest < 0)
		return LABELS_CLASS;
	if (list->most <= 0)
		return LABELS_NONE;
	return list->most == 1 && !list->has_reals ? LABELS_WHOLE : LABELS_FLOATS;
}

static int add_item(struct list *list, struct item item)
{
	enum file_list_labels kind = kind_of_labels(list);
	struct file_list_builder *builder = &list->builder;
	struct number first;
	long count = take_numbers(item.labels, NULL, &first);
	int err = file_list_add_file(
		builder, item.path,
		(uint32_t)(kind == LABELS_CLASS ? strings_search(&list->classes, item.labels)
						: count));

	if (err == 0 && kind == LABELS_WHOLE)
		return bytes_append(&builder->names, &first.whole, sizeof(first.whole));
	if (err == 0 && kind == LABELS_FLOATS &&
	    take_numbers(item.labels, &builder->names, NULL) < 0)
		return -ENOMEM;
	return err;
}

static int add_label_field(const struct list *list, field_vec *fields)
{
	struct field label = { .dtype = RF_INT64 };

	if (kind_of_labels(list) == LABELS_FLOATS)
		label = (struct field){ .dtype = RF_FLOAT32,
					.rule = FIELD_LIST,
					.ragged = list->fewest < list->most,
					.ndim = list->most > 1,
					.shape = { (uint64_t)list->most } };
	return fields_add(fields, list->label_name, strlen(list->label_name), label);
}

/* Finds the items, what kind their labels are, and any classes. */
static int infer_labels(struct list *list)
{
	int err = list->scanner->part
			  ? named_files_read(list->scanner, &list->rows, list->label_name)
			  : line_index(list->scanner, &list->lines, true, NULL, NULL);

	err = err ?: for_each_item(list, infer_from_item);
	if (err == 0 && kind_of_labels(list) == LABELS_CLASS)
		err = for_each_item(list, note_class);
	strings_sort_unique(&list->classes);
	return err;
}

int list_find_classes(struct scanner *scanner, string_vec *classes)
{
	scoped(list_free) struct list list = { scanner, .label_name = "label", .fewest = LONG_MAX,
					       .most = -1 };
	int err = infer_labels(&list);

	for (size_t i = 0; err == 0 && i < list.classes.count; i++)
		err = strings_add(classes, "%s", list.classes.at[i]);
	return err;
}

static int index_list(struct scanner *scanner, struct shard *shard)
{
	scoped(list_free) struct list list = { scanner, .label_name = "label", .fewest = LONG_MAX,
					       .most = -1 };
	scoped_free char *root = NULL;
	int err = file_list_root(scanner->file, &format_list, scanner->options, &root)
			  ?: infer_labels(&list);

	shard->variant = kind_of_labels(&list);
	for (size_t i = 0; err == 0 && i < list.classes.count; i++)
		err = file_list_add_class(&list.builder, list.classes.at[i]);
	if (err < 0 || (err = for_each_item(&list, add_item)) < 0)
		return err;
	err = file_list_finish(&list.builder, scanner, root, shard);
	if (err == -ENOENT && scanner->part)
		return fail(ENOENT, "%s (counting from %s; set root to count from elsewhere)",
			    rf_last_error(), root);
	if (err == -ENOENT)
		return fail(ENOENT,
			    "%s (it is read as a list of files, counting from %s; root "
			    "changes that, and %s)",
			    rf_last_error(), root,
			    accompanies_data(scanner->file->path)
				    ? "naming the .rec beside it reads what was packed"
				    : "format=lines reads it as text");
	if (err == 0 && scanner->part)
		snprintf(shard->fields.at->name, FIELD_NAME_MAX, "%.*s",
			 (int)strcspn(part_text(scanner->part), "="), part_text(scanner->part));
	return err < 0 || shard->variant == LABELS_NONE ? err
							: add_label_field(&list, &shard->fields);
}

/* A few numbers among names, such as 747 among aircraft, are names too. */
int list_check_classes(const struct shard *shard, char *const *classes)
{
	uint32_t count = file_list_header(shard)->classes, numbers = 0;
	scoped_free bool *is_number = calloc(count, sizeof(*is_number));
	uint64_t numbered = 0, first_named = shard->count;

	if (!is_number)
		return fail_no_memory();
	for (uint32_t i = 0; i < count; i++)
		numbers += is_number[i] = take_numbers(classes[i], NULL, NULL) > 0;
	for (uint64_t i = 0; numbers && i < shard->count; i++) {
		uint32_t label = sample_file(shard, i)->label;

		if (label < count && is_number[label])
			numbered++;
		else if (label < count)
			first_named = MIN(first_named, i);
	}
	if (first_named == shard->count || (2 * numbers < count && 2 * numbered < shard->count))
		return 0;
	return fail(EINVAL,
		    "%s: record %lu: the label of %s, '%s', isn't a number, though %lu others are; "
		    "mend it, or set classes if they are all names",
		    shard->path, first_named, sample_file_name(shard, first_named),
		    classes[sample_file(shard, first_named)->label], numbered);
}

const struct format_ops format_list = { "list",		  list_probe,
					index_list,	  file_list_parse,
					file_list_locate, .has_file_per_sample = true,
					.is_text = true };
