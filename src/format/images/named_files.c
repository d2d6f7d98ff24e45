#include "format/images/named_files.h"

#include "base/cleanup.h"
#include "base/options.h"
#include "format/cells.h"
#include "format/words.h"

#define MAX_PLACEHOLDERS 8
#define MAX_WIDTH 32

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

static int read_labels(struct template *template, struct scanner *scanner)
{
	const char *given = named_options(scanner->options)->label_field;

	if (*scanner->part != PART_LABELLED_FILES || (given && same_text(given, "none")))
		return 0;
	if (given)
		return cells_read(&template->labels, scanner, WORDS(given), false)
			       ?: fail(EINVAL, "label_field: it has no column named %s", given);
	return cells_read(&template->labels, scanner,
			  WORDS("label", "labels", "class", "target", "category"), true);
}

/* A row with an empty cell gets "", which is no file. */
static int add_path(const struct template *template, size_t row, byte_vec *rows)
{
	size_t before = rows->count;

	for (const struct piece *piece = template->pieces;; piece++) {
		const char *cell = *piece->column ? cell_at(&piece->cells, row) : "";
		size_t length;

		cell += strspn(cell, " ");
		for (length = strlen(cell); length && cell[length - 1] == ' ';)
			length--;
		if (*piece->column && !length) {
			rows->count = before;
			return bytes_append(rows, "", 1)
				       ?: fail(EBADMSG, "record %zu has no %s to name a file by",
					       row, piece->column);
		}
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
	const char *any_label = "";

	for (size_t row = 0; !*any_label && row < labels->starts.count; row++)
		any_label = cell_at(labels, row);
	for (size_t row = 0; row < template->pieces->cells.starts.count; row++) {
		const char *label = labels->starts.count ? cell_at(labels, row) : "";
		int err = add_path(template, row, rows);

		/* It will be a damaged sample, and mustn't upset what the labels are taken for. */
		if (err == -EBADMSG && scanner->tolerance != TOLERATE_NOTHING)
			label = any_label;
		else if (err < 0)
			return err;
		if (bytes_append(rows, label, strlen(label) + 1) < 0)
			return -ENOMEM;
	}
	return 0;
}

int named_files_read(struct scanner *scanner, byte_vec *rows, char label_name[FIELD_NAME_MAX])
{
	scoped(template_free) struct template template = { 0 };
	int result = template_parse(&template, part_text(scanner->part))
			     ?: read_labels(&template, scanner);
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
