/* Spreadsheets often end in a row of totals, or begin with one, which is no sample. */
#include <math.h>

#include "base/number.h"
#include "format/csv/csv.h"
#include "format/csv/sample.h"

/* Averages or notes may follow the totals. */
#define LAST_ROWS 4
#define MAX_SUMMED_COLUMNS 64

/* An ordinary row shows itself against so many others, which spares a walk through the file. */
#define NEARBY_ROWS 32

/* As coincidence() counts. Fewer than one table in a thousand reaches it by chance. */
#define MIN_COINCIDENCE 4

struct column_sum {
	bool is_stated; /* as a plain number */
	double stated, sum, least, most;
	unsigned digits;  /* that are significant in `stated` */
	uint64_t addends; /* that aren't 0 */
};

/* A row that may hold totals, and the sums of the rows that it is held against. */
struct totals {
	const char *label; /* a word for totals, or NULL */
	uint32_t label_column, columns;
	bool is_marked; /* by that word or an empty first cell, and holds only figures besides */
	struct column_sum at[MAX_SUMMED_COLUMNS];
};

struct rows {
	struct scanner *scanner;
	const struct csv_dialect *dialect;
	const struct shard *shard;
};

static int cells_of(const struct rows *rows, uint64_t row, struct csv_cursor *cursor)
{
	const uint64_t *offsets = rows->shard->offsets.at;
	size_t size = offsets[row + 1] - offsets[row];
	const uint8_t *at;
	int err = scanner_peek(rows->scanner, offsets[row], size, &at);

	if (err < 0)
		return err;
	*cursor = (struct csv_cursor){ rows->dialect, at, at + size };
	return 0;
}

/* "Total", "total:", "Total (5)" */
static const char *label_of(struct csv_cell cell)
{
	static const char *const words[] = {
		"total", "totals",  "grand total", "subtotal", "sum",	 "all",	   "overall",
		"mean",	 "average", "gesamt",	   "summe",    "totale", "totaal",
	};
	const uint8_t *bracket = memchr(cell.text, '(', cell.size);

	if (bracket)
		cell.size = (size_t)(bracket - cell.text);
	cell = csv_trim(cell);
	cell.size -= cell.size && cell.text[cell.size - 1] == ':';
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (csv_cell_is(cell, words[i]))
			return words[i];
	return NULL;
}

/* With any unit, currency or grouping. */
static bool is_figure(struct csv_cell cell)
{
	for (size_t i = 0; i < cell.size; i++)
		if (cell.text[i] >= '0' && cell.text[i] <= '9')
			return true;
	return cell.size >= 5 && memcmp(cell.text, "=SUM(", 5) == 0;
}

/* False unless it is a plain number, with either decimal mark. */
static bool take_value(struct csv_cell cell, double *value)
{
	struct number number;

	cell = csv_trim(cell);
	if (!cell.size ||
	    number_parse((const char *)cell.text, cell.size,
			 memchr(cell.text, ',', cell.size) ? ',' : '.', &number) != cell.size)
		return false;
	if (number.kind == NUMBER_SIGNED)
		*value = (double)number.whole;
	else
		*value = number.kind == NUMBER_UNSIGNED ? (double)number.large : number.real;
	return isfinite(*value);
}

static unsigned count_significant_digits(struct csv_cell cell)
{
	unsigned seen = 0, significant = 0;

	for (size_t i = 0; i < cell.size && (cell.text[i] | ' ') != 'e'; i++) {
		if (cell.text[i] >= '1' && cell.text[i] <= '9')
			significant = ++seen;
		else
			seen += seen && cell.text[i] == '0';
	}
	return significant;
}

static void take_stated(struct csv_cursor cursor, struct totals *totals)
{
	bool has_figure = false, has_gap = false, has_word = false;
	struct csv_cell cell;

	for (uint32_t column = 0; csv_next_cell(&cursor, &cell); column++) {
		has_gap |= !column && !csv_trim(cell).size;
		if (!totals->label && (totals->label = label_of(cell)))
			totals->label_column = column;
		else if (is_figure(cell))
			has_figure = true;
		else
			has_word |= !csv_is_missing(cell) && !csv_cell_is(csv_trim(cell), "-");
		if (column < MAX_SUMMED_COLUMNS && take_value(cell, &totals->at[column].stated)) {
			totals->at[column].is_stated = true;
			totals->at[column].digits = count_significant_digits(cell);
			totals->columns = column + 1;
		}
	}
	totals->is_marked = has_figure && !has_word && (totals->label || has_gap);
}

/* The same label or gap in another row makes it one of its column's values, or a subtotal. */
static void start_again(struct totals *totals)
{
	for (struct column_sum *at = totals->at; at < totals->at + totals->columns; at++)
		*at = (struct column_sum){ at->is_stated, at->stated, .digits = at->digits };
	totals->is_marked = false;
}

static void add_row(struct csv_cursor cursor, struct totals *totals)
{
	uint32_t columns = MAX(totals->columns, totals->label_column + 1);
	bool recurs = false;
	struct csv_cell cell;

	for (uint32_t column = 0; column < columns && csv_next_cell(&cursor, &cell); column++) {
		struct column_sum *at = &totals->at[MIN(column, MAX_SUMMED_COLUMNS - 1)];
		double value;

		if (column == totals->label_column && totals->label)
			recurs = label_of(cell) == totals->label;
		else if (column == totals->label_column)
			totals->is_marked &= csv_trim(cell).size > 0;
		if (column >= totals->columns || !at->is_stated || !take_value(cell, &value))
			continue;
		at->sum += value;
		at->addends += value != 0;
		at->least = MIN(at->least, value);
		at->most = MAX(at->most, value);
	}
	if (recurs)
		start_again(totals);
}

/* Fractions may have been added as float32. */
static double tolerance_of(const struct column_sum *column)
{
	return (column->stated == trunc(column->stated) ? 1e-9 : 1e-6) * fabs(column->stated);
}

static bool adds_up(const struct column_sum *column)
{
	return fabs(column->sum - column->stated) <= tolerance_of(column);
}

static bool stands_out(const struct column_sum *column)
{
	return fabs(column->stated) > MAX(column->most, -column->least);
}

static bool is_exceeded(const struct column_sum *column)
{
	return (column->least == 0 || column->most == 0) &&
	       fabs(column->sum) > fabs(column->stated) + tolerance_of(column);
}

/* The first column may number the rows, and so needn't add up, here or in coincidence(). */
static bool may_add_up(const struct totals *totals)
{
	bool may = false;

	for (uint32_t i = 0; i < totals->columns; i++) {
		if (i && is_exceeded(&totals->at[i]))
			return false;
		may |= stands_out(&totals->at[i]) && !is_exceeded(&totals->at[i]);
	}
	return may;
}

static bool any_adds_up(const struct totals *totals)
{
	for (uint32_t i = 0; i < totals->columns; i++)
		if (totals->at[i].addends >= 2 && adds_up(&totals->at[i]))
			return true;
	return false;
}

/* 0 unless all the columns add up. Each digit that agrees and each further addend is less likely.
 */
static uint64_t coincidence(const struct totals *totals)
{
	uint64_t count = 0;

	for (uint32_t i = 0; i < totals->columns; i++) {
		const struct column_sum *column = &totals->at[i];

		if (i && !adds_up(column))
			return 0;
		if (adds_up(column) && stands_out(column) && column->addends >= 2)
			count += column->digits + column->addends - 2;
	}
	return count;
}

/* Returns 1, or 0 if it gave up on a row that has nothing but its figures to speak for it. */
static int add_rows(const struct rows *rows, uint64_t from, uint64_t to, struct totals *totals)
{
	for (uint64_t row = from; row < to; row++) {
		struct csv_cursor cursor;
		int err = cells_of(rows, row, &cursor);

		if (err < 0)
			return err;
		add_row(cursor, totals);
		if ((row + 1 - from) % NEARBY_ROWS == 0 && !totals->is_marked &&
		    !may_add_up(totals))
			return 0;
	}
	return 1;
}

/* Holds the first row against those below it, and any other against those above. */
static int sum_others(const struct rows *rows, uint64_t row, struct totals *totals)
{
	struct csv_cursor cursor;
	int result = cells_of(rows, row, &cursor);

	if (result < 0)
		return result;
	take_stated(cursor, totals);
	if (!totals->is_marked && !may_add_up(totals))
		return 0;
	if (!row)
		return add_rows(rows, 1, rows->shard->count, totals);
	if (row > NEARBY_ROWS) {
		struct totals nearby = *totals;

		result = add_rows(rows, row - NEARBY_ROWS, row, &nearby);
		if (result <= 0)
			return result;
	}
	return add_rows(rows, 0, row, totals);
}

/* Returns 1 if the row is to be left out. */
static int judge_row(const struct rows *rows, uint64_t row)
{
	const struct shard *shard = rows->shard;
	struct totals totals = { 0 };
	int result = sum_others(rows, row, &totals);
	bool is_announced = totals.is_marked && totals.label && row && row + 1 == shard->count;
	bool is_borne_out = totals.is_marked && any_adds_up(&totals);

	if (result <= 0)
		return result;
	if (is_announced && is_borne_out)
		return 1;
	if (!is_announced && !is_borne_out && coincidence(&totals) < MIN_COINCIDENCE)
		return 0;
	return fail(EINVAL,
		    "record %lu of %lu, at offset %lu, could be a Total of the rows %s it, or "
		    "data: delete it, or set skip_rows=0 to keep every row",
		    row, shard->count, shard->offsets.at[row], row ? "above" : "below");
}

int csv_leave_out_totals(struct scanner *scanner, const struct csv_dialect *dialect,
			 struct shard *shard)
{
	const struct rows rows = { scanner, dialect, shard };
	uint64_t row = shard->count > LAST_ROWS ? shard->count - LAST_ROWS : 1;
	int result;

	if (!scanner->options->skip_rows || !shard->count)
		return 0;
	for (result = judge_row(&rows, 0); result == 0 && row < shard->count; row++)
		result = judge_row(&rows, row);
	if (result <= 0)
		return result;
	shard->offsets.count = shard->count--;
	scanner_warn(scanner, "its last row is left out, since it holds the totals of the others");
	return 0;
}
