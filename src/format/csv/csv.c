#include "format/csv/csv.h"

#include "base/utf8.h"
#include "format/encoding.h"
#include "format/words.h"

/* A shard's notes. */
struct csv_notes {
	struct csv_dialect dialect;
	uint32_t width;
	uint64_t header_size; /* 0 unless a row that repeats it is to be refused */
	uint8_t header[];
};

static bool csv_probe(const struct probe_data *probe)
{
	if (is_one_of(probe->extension, WORDS("csv", "tsv", "tab", "psv")) ||
	    probe->options->delimiter)
		return true;
	if (same_text(probe->extension, "txt"))
		return csv_likeness(probe) == LIKE_A_TABLE;
	return csv_rows_agree(probe);
}

static bool has_field(const field_vec *fields, const char *name)
{
	vec_each (field, fields)
		if (same_text_in_any_case(field->name, name))
			return true;
	return false;
}

/* `name` has room for FIELD_NAME_MAX bytes and a suffix. */
static int name_column(const struct csv_layout *layout, struct csv_cell cell, uint32_t column,
		       char *name)
{
	size_t size;

	cell = csv_trim(cell);
	if (cell.size >= FIELD_NAME_MAX)
		return fail(EINVAL,
			    "the name of column %u is longer than the limit of %d bytes; if there "
			    "is no header, set header=off",
			    column, FIELD_NAME_MAX - 1);
	if (text_check(cell.text, cell.size) < 0)
		return fail_within(-EBADMSG, "its header");
	size = csv_unquote(&layout->dialect, cell, (uint8_t *)name);
	for (size_t i = 0; i < size; i++)
		if ((uint8_t)name[i] < ' ')
			name[i] = ' ';
	name[size] = '\0';
	if (!size)
		snprintf(name, FIELD_NAME_MAX, "%u", column);
	return 0;
}

static int add_columns(struct scanner *scanner, const struct csv_layout *layout, field_vec *fields)
{
	struct csv_cursor cursor = { &layout->dialect, layout->header, layout->header_end,
				     .is_done = !layout->header };
	bool has_warned = false;

	if (layout->columns > MAX_FIELDS)
		return fail(E2BIG, "it has %u columns, over the limit of %d", layout->columns,
			    MAX_FIELDS);
	for (uint32_t column = 0; column < layout->columns; column++) {
		struct csv_cell cell = { .text = (const uint8_t *)"" };
		char name[FIELD_NAME_MAX + 16];
		int err;

		csv_next_cell(&cursor, &cell);
		err = name_column(layout, cell, column, name);
		if (err < 0)
			return err;
		if (layout->header && has_field(fields, name)) {
			text_append(name, sizeof(name), ".%u", column);
			if (has_field(fields, name))
				return fail(EINVAL, "two columns would be called '%s'", name);
			if (!has_warned)
				scanner_warn(scanner, "column %u repeats a name, so is called '%s'",
					     column, name);
			has_warned = true;
		}
		err = fields_add(fields, name, strlen(name), text_field(FIELD_COLUMN));
		if (err < 0)
			return err;
	}
	return 0;
}

static int write_notes(const struct scanner *scanner, const struct csv_layout *layout,
		       byte_vec *bytes)
{
	struct csv_notes notes = { layout->dialect, layout->width };

	if (scanner->options->header == RF_HEADER_AUTO && layout->columns > 1)
		notes.header_size = (uint64_t)(layout->header_end - layout->header);
	return bytes_append(bytes, &notes, sizeof(notes))
		       ?: bytes_append(bytes, layout->header, notes.header_size);
}

static int index_csv(struct scanner *scanner, struct shard *shard)
{
	struct csv_layout layout = { 0 };
	int err = csv_find_layout(scanner, &layout);

	if (err < 0 || !layout.width)
		return err;
	return add_columns(scanner, &layout, &shard->fields)
		       ?: write_notes(scanner, &layout, &shard->notes)
		       ?: csv_index(scanner, &layout, shard)
		       ?: csv_leave_out_totals(scanner, &layout.dialect, shard);
}

/* As happens where files were joined end to end. */
static bool repeats_header(const struct csv_notes *notes, struct record record)
{
	size_t bom = bom_size(record.data, record.size);

	return notes->header_size && record.size - bom >= notes->header_size &&
	       record.data[bom] == notes->header[0] &&
	       memcmp(record.data + bom, notes->header, notes->header_size) == 0 &&
	       csv_is_blank(&notes->dialect, record.data + bom + notes->header_size,
			    record.data + record.size);
}

static int put_cell(const struct csv_dialect *dialect, struct csv_cell cell, struct sink *sink,
		    uint32_t field)
{
	if (!sink_wants(sink, field))
		return 0;
	if (cell.has_doubled_quotes)
		cell.size = csv_unquote(dialect, cell, (uint8_t *)cell.text);
	return sink_put(sink, field, (struct value){ cell.text, cell.size, RF_TEXT });
}

static int csv_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	const struct csv_notes *notes = (const void *)shard->notes.at;
	struct csv_cursor cursor = { NULL, record.data, record.data + record.size };
	size_t columns = shard->fields.count;
	bool has_excess = false;
	uint32_t width = 0;
	int err = text_check(record.data, record.size);

	if (err < 0)
		return err;
	if (repeats_header(notes, record))
		return fail(EBADMSG, "it repeats the header; if it is data, set header=on");
	cursor.dialect = &notes->dialect;

	/* A row of the wrong shape is the better explanation of a value that doesn't fit. */
	for (struct csv_cell cell; csv_next_cell(&cursor, &cell); width++) {
		if (cell.flaw)
			return fail(EBADMSG, "the quote that begins column %u %s; " CSV_QUOTE_HINT,
				    width,
				    cell.flaw == CSV_UNCLOSED ? "is never closed"
							      : "closes in mid-cell");
		if (width >= columns)
			has_excess |= width >= notes->width || csv_trim(cell).size;
		else if (err == 0)
			err = put_cell(&notes->dialect, cell, sink, shard_field(shard, width));
	}
	if (width < columns || has_excess)
		return fail(EBADMSG,
			    "it has %u column%s separated by %s, where the table has %zu%s", width,
			    width == 1 ? "" : "s",
			    csv_delimiter_phrase(notes->dialect.delimiter).text, columns,
			    has_excess ? "" : "; even an empty last cell needs its delimiter");
	if (!csv_is_blank(&notes->dialect, cursor.at, cursor.end))
		return fail(EBADMSG, "it is now several rows, so the file has changed");
	return err;
}

bool csv_has_totals(struct scanner *scanner, const struct shard *shard)
{
	const struct csv_notes *notes = (const void *)shard->notes.at;
	size_t warned = scanner->validators->warnings.count;
	struct shard copy = *shard;
	int err = shard->count ? csv_leave_out_totals(scanner, &notes->dialect, &copy) : 0;

	scanner->validators->warnings.count = warned;
	return err < 0 || copy.count < shard->count;
}

static bool csv_can_parse(const struct shard *shard)
{
	const struct csv_notes *notes = (const void *)shard->notes.at;

	return shard->notes.count >= sizeof(*notes) &&
	       shard->notes.count - sizeof(*notes) >= notes->header_size &&
	       *(const uint8_t *)&notes->dialect.has_quote <= 1 &&
	       *(const uint8_t *)&notes->dialect.is_padded <= 1;
}

const struct format_ops format_csv = {
	.name = "csv",
	.probe = csv_probe,
	.index = index_csv,
	.parse = csv_parse,
	.can_parse = csv_can_parse,
	.is_text = true,
};
