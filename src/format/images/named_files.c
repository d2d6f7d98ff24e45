#include "format/images/named_files.h"

#include "base/cleanup.h"
#include "base/options.h"
#include "format/cells.h"
#include "format/words.h"

#define MAX_PLACEHOLDERS 8
#define MAX_WIDTH 32
#define NUMBER_CHARACTERS "0123456789+-.,eE "

/* Text, and then {column} or {column:05}, unless it is the last. */
struct piece {
	const char *text;
	size_t length;
	char column[FIELD_NAME_MAX];
	uint64_t width;
	struct cells cells;
};

struct template {
	struct piece pieces[MAX_PLACEHOLDERS + 1];
	size_t placeholders;
	struct cells labels;
};

static void template_free(struct template *template)
{
	for (size_t i = 0; i < template->placeholders; i++)
		cells_free(&template->pieces[i].cells);
	cells_free(&template->labels);
}

static bool take_placeholder(const char **text, struct piece *piece)
{
	size_t length = strcspn(++*text, "{}:");

	snprintf(piece->column, sizeof(piece->column), "%.*s", (int)MIN(length, FIELD_NAME_MAX),
		 *text);
	*text += length;
	if (**text == ':' && (*++*text != '0' || !text_take_number(text, &piece->width)))
		return false;
	*text += piece->width && **text == 'd';
	return length && piece->width <= MAX_WIDTH && *(*text)++ == '}';
}

static int template_parse(struct template *template, const char *item)
{
	size_t name = strspn(item, NAME_CHARACTERS);
	bool is_sound = name && name < FIELD_NAME_MAX && item[name] == '=';

	for (const char *at = item + name + 1; is_sound; template->placeholders++) {
		struct piece *piece = &template->pieces[template->placeholders];

		*piece = (struct piece){ at, strcspn(at, "{") };
		at += piece->length;
		if (!*at && template->placeholders)
			return 0;
		is_sound = *at && template->placeholders < MAX_PLACEHOLDERS &&
			   take_placeholder(&at, piece);
		if (!is_sound)
			break;
	}
	return fail(
		EINVAL,
		"files must be like image=images/{id}.jpg or image={folder}/{id:06}.png, with 1 to "
		"%d columns in braces, not '%s'",
		MAX_PLACEHOLDERS, item);
}

/* A path may have commas too. */
static const char *end_of_item(const char *item)
{
	for (item = strchrnul(item, ','); *item; item = strchrnul(item + 1, ',')) {
		const char *name = item + 1 + strspn(item + 1, " ");

		if (*name != '=' && name[strspn(name, NAME_CHARACTERS)] == '=')
			break;
	}
	return item;
}

int named_files_split(const char *option, string_vec *items)
{
	int err = 0;

	for (const char *end = option; err == 0 && *end; option = end + 1) {
		option += strspn(option, " ");
		end = end_of_item(option);
		err = strings_add(items, "%.*s", (int)(end - option), option)
			      ?: template_parse(&(struct template){ 0 },
						items->at[items->count - 1]);
	}
	return err;
}

static const char *first_filled(const struct cells *cells)
{
	for (size_t row = 0; row < cells->starts.count; row++)
		if (cell_at(cells, row)[strspn(cell_at(cells, row), " ")])
			return cell_at(cells, row);
	return NULL;
}

/* Returns 1, or 0 if there are none. A `target` of words is as likely to be a transcript. */
static int read_labels(struct cells *labels, struct scanner *scanner)
{
	const char *given = named_options(scanner->options)->label_field, *first;
	int result;

	if (*scanner->part == PART_FILES || (given && same_text(given, "none")))
		return 0;
	if (given)
		result = cells_read(labels, scanner, WORDS(given), false)
				 ?: fail(EINVAL, "label_field: it has no column named %s", given);
	else
		result = cells_read(labels, scanner,
				    WORDS("label", "labels", "class", "category", "target"), true);
	first = first_filled(labels);
	if (result > 0 && (!first || (!given && same_text_in_any_case(labels->name, "target") &&
				      first[strspn(first, NUMBER_CHARACTERS)]))) {
		cells_free(labels);
		return 0;
	}
	return result;
}

/* A file list's labels may be parted by commas, but a table's may as well have a decimal one. */
static int add_label(const char *label, size_t row, const char *part, byte_vec *rows)
{
	const char *comma = strchr(label, ',');
	size_t before = rows->count;

	if (bytes_append(rows, label, strlen(label) + 1) < 0)
		return -ENOMEM;
	if (!comma || comma != strrchr(label, ',') || comma[1] == ' ' || strchr(label, '.') ||
	    label[strspn(label, NUMBER_CHARACTERS)])
		return 0;
	rows->at[before + (size_t)(comma - label)] = '.';
	return *part == PART_COMMA_LABELLED_FILES ? 0
						  : fail(EINVAL,
							 "record %zu: its label, %s, could be one "
							 "number or two; set decimal=comma, or "
							 "part numbers with spaces",
							 row, label);
}

static int add_path(const struct template *template, size_t row, byte_vec *rows)
{
	for (const struct piece *piece = template->pieces;; piece++) {
		const char *cell = *piece->column ? cell_at(&piece->cells, row) : "";
		size_t length;

		cell += strspn(cell, " ");
		for (length = strlen(cell); length && cell[length - 1] == ' ';)
			length--;
		if (*piece->column && !length)
			return fail(EBADMSG, "record %zu has no %s to name a file by", row,
				    piece->column);
		if (bytes_append(rows, piece->text, piece->length) < 0 ||
		    bytes_append(rows, "00000000000000000000000000000000",
				 piece->width - MIN(piece->width, length)) < 0 ||
		    bytes_append(rows, cell, length + !*piece->column) < 0)
			return -ENOMEM;
		if (!*piece->column)
			return 0;
	}
}

static int add_rows(const struct template *template, struct scanner *scanner, byte_vec *rows)
{
	const struct cells *labels = &template->labels;
	const char *any_label = first_filled(labels);

	for (size_t row = 0; row < template->pieces->cells.starts.count; row++) {
		const char *label = any_label ? cell_at(labels, row) : "";
		size_t before = rows->count;
		int err = add_path(template, row, rows);

		if (err == 0 && any_label && !label[strspn(label, " ")])
			err = fail(EBADMSG,
				   "record %zu has no %s; set on_error=skip, or label_field=none",
				   row, labels->name);
		/* No file makes it a damaged sample, which mustn't upset what the labels are taken
		 * for. */
		if (err == -EBADMSG && scanner->tolerance != TOLERATE_NOTHING) {
			rows->count = before;
			err = bytes_append(rows, "", 1);
			label = any_label ?: "";
		}
		if (err < 0 || (err = add_label(label, row, scanner->part, rows)) < 0)
			return err;
	}
	return 0;
}

int named_files_read(struct scanner *scanner, byte_vec *rows, char label_name[FIELD_NAME_MAX])
{
	scoped(template_free) struct template template = { 0 };
	int result = template_parse(&template, part_text(scanner->part))
			     ?: read_labels(&template.labels, scanner);
	const struct cells *first = result > 0 ? &template.labels : &template.pieces->cells;

	if (result > 0)
		memcpy(label_name, template.labels.name, FIELD_NAME_MAX);
	for (struct piece *piece = template.pieces; result >= 0 && *piece->column; piece++) {
		result = cells_read(&piece->cells, scanner, WORDS(piece->column), false)
				 ?: fail(EINVAL, "files: it has no column named %s", piece->column);
		if (result > 0 && piece->cells.starts.count != first->starts.count)
			return fail(ESTALE, "it changed while it was being opened");
	}
	return result < 0 ? result : add_rows(&template, scanner, rows);
}
