#include "format/parquet/encodings.h"

#define MAX_DELTA_BLOCK (1 << 20)

/* The bits lie within the span, lowest first. */
static inline uint64_t unpack(struct span packed, uint64_t bit, uint32_t bits)
{
	const uint8_t *at = packed.data + bit / 8;
	unsigned __int128 word = 0;

	if (bits <= 32 && bit / 8 + 8 <= packed.size)
		return load_u64(at) >> bit % 8 & (((uint64_t)1 << bits) - 1);
	memcpy(&word, at, divide_up(bit % 8 + bits, 8));
	return (uint64_t)(word >> bit % 8 & (((unsigned __int128)1 << bits) - 1));
}

/* Some writers leave out the padding of a last run. */
static struct span take_packed(struct cursor *cursor, uint64_t *count, uint32_t bits)
{
	struct span packed = cursor_take(cursor, MIN(*count / 8 * bits, cursor_left(cursor)));

	*count = bits ? MIN(*count, packed.size * 8 / bits) : *count;
	return packed;
}

static void begin_run(struct runs *runs)
{
	uint32_t header = (uint32_t)cursor_varint(&runs->cursor);

	runs->left = (uint64_t)(header >> 1) * (header & 1 ? 8 : 1);
	runs->next_bit = 0;
	runs->packed = (struct span){ 0 };
	if (header & 1)
		runs->packed = take_packed(&runs->cursor, &runs->left, runs->bits);
	else
		runs->value = (uint32_t)cursor_fixed(&runs->cursor, divide_up(runs->bits, 8));
	if (runs->cursor.has_failed)
		*runs = (struct runs){ runs->cursor, .left = UINT64_MAX };
}

void runs_take(struct runs *runs, uint32_t *to, size_t count)
{
	for (size_t part; count; count -= part, to += part, runs->left -= part) {
		struct runs run;

		while (!runs->left)
			begin_run(runs);
		run = *runs;
		part = MIN(count, run.left);
		for (size_t i = 0; !run.packed.data && i < part; i++)
			to[i] = run.value;
		for (size_t i = 0; run.packed.data && i < part; i++)
			to[i] = (uint32_t)unpack(run.packed, run.next_bit + i * run.bits, run.bits);
		runs->next_bit += part * run.bits;
	}
}

static void begin_miniblock(struct deltas *deltas)
{
	struct cursor *cursor = &deltas->cursor;

	if (!cursor_left(&deltas->widths)) {
		deltas->least = (uint64_t)cursor_zigzag(cursor);
		deltas->widths = cursor_split(cursor, deltas->miniblocks);
	}
	deltas->bits = (uint32_t)cursor_fixed(&deltas->widths, 1);
	deltas->left_in_miniblock = deltas->per_miniblock;
	deltas->packed = take_packed(cursor, &deltas->left_in_miniblock, deltas->bits);
	deltas->next_bit = 0;
	if (deltas->bits > 64 || !deltas->left_in_miniblock)
		cursor_fail(cursor);
}

static void deltas_begin(struct deltas *deltas, struct cursor cursor)
{
	uint64_t per_block = cursor_varint(&cursor);

	*deltas = (struct deltas){ .miniblocks = cursor_varint(&cursor) };
	deltas->left = cursor_varint(&cursor);
	deltas->value = (uint64_t)cursor_zigzag(&cursor);
	deltas->per_miniblock = per_block / MAX(deltas->miniblocks, 1);
	if (per_block > MAX_DELTA_BLOCK || !deltas->miniblocks || !deltas->per_miniblock ||
	    deltas->per_miniblock % 8)
		cursor_fail(&cursor);
	deltas->cursor = cursor;
}

static uint64_t deltas_take(struct deltas *deltas)
{
	if (!deltas->left--)
		cursor_fail(&deltas->cursor);
	if (deltas->has_begun && !deltas->left_in_miniblock)
		begin_miniblock(deltas);
	if (deltas->cursor.has_failed)
		return 0;
	if (deltas->has_begun) {
		deltas->value += deltas->least +
				 unpack(deltas->packed, deltas->next_bit, deltas->bits);
		deltas->next_bit += deltas->bits;
		deltas->left_in_miniblock--;
	}
	deltas->has_begun = true;
	return deltas->value;
}

/* Begins on the deltas at the cursor, and moves that past them. */
static void split_deltas(struct deltas *deltas, struct cursor *cursor)
{
	struct deltas ahead;

	deltas_begin(deltas, *cursor);
	ahead = *deltas;
	for (uint64_t left = ahead.left - !!ahead.left; left && !ahead.cursor.has_failed;
	     left -= MIN(left, ahead.per_miniblock))
		begin_miniblock(&ahead);
	*cursor = ahead.cursor;
}

int dictionary_begin(struct dictionary *dictionary, const struct parquet_column *column,
		     uint64_t count)
{
	struct cursor page = { dictionary->page.at, dictionary->page.at + dictionary->page.count };

	dictionary->count = count;
	dictionary->arrays.count = 0;
	cursor_take(&page, count * column->width);
	for (; !column->width && count && !page.has_failed; count--)
		if (vec_push(&dictionary->arrays, cursor_take(&page, cursor_fixed(&page, 4))) < 0)
			return -ENOMEM;
	return page.has_failed || column->physical == PHYSICAL_BOOLEAN
		       ? fail(EBADMSG, "its dictionary is damaged")
		       : 0;
}

static bool is_for_type(uint64_t encoding, enum physical_type physical)
{
	switch (encoding) {
	case ENCODING_PLAIN:
	case ENCODING_RLE_DICTIONARY:
		return true;
	case ENCODING_RLE:
		return physical == PHYSICAL_BOOLEAN;
	case ENCODING_DELTA_BINARY_PACKED:
		return physical == PHYSICAL_INT32 || physical == PHYSICAL_INT64;
	case ENCODING_DELTA_LENGTH_BYTE_ARRAY:
	case ENCODING_DELTA_BYTE_ARRAY:
		return physical >= PHYSICAL_BYTE_ARRAY;
	case ENCODING_BYTE_STREAM_SPLIT:
		return physical != PHYSICAL_BOOLEAN && physical != PHYSICAL_BYTE_ARRAY;
	default:
		return false;
	}
}

int values_begin(struct values *values, uint64_t encoding, struct cursor cursor)
{
	encoding = encoding == ENCODING_PLAIN_DICTIONARY ? ENCODING_RLE_DICTIONARY : encoding;
	if (encoding == ENCODING_ALP)
		return fail(ENOTSUP, "it is in the ALP encoding, which isn't read");
	if (!is_for_type(encoding, values->column->physical))
		return fail(ENOTSUP, "it is in encoding %lu, which isn't read for its type",
			    encoding);
	*values = (struct values){ values->column, values->dictionary, (enum encoding)encoding,
				   .built = values->built };
	values->built.count = 0;
	if (encoding == ENCODING_RLE_DICTIONARY) {
		values->runs.bits = (uint32_t)cursor_fixed(&cursor, 1);
		if (values->runs.bits > 32)
			cursor_fail(&cursor);
		values->runs.cursor = cursor;
		values->runs.bits = MIN(values->runs.bits, 32);
	} else if (encoding == ENCODING_RLE) {
		values->runs = (struct runs){ cursor_split(&cursor, cursor_fixed(&cursor, 4)), 1 };
	} else if (encoding == ENCODING_DELTA_BINARY_PACKED) {
		deltas_begin(&values->deltas, cursor);
	} else if (encoding != ENCODING_PLAIN && encoding != ENCODING_BYTE_STREAM_SPLIT) {
		if (encoding == ENCODING_DELTA_BYTE_ARRAY)
			split_deltas(&values->prefixes, &cursor);
		split_deltas(&values->deltas, &cursor);
	}
	values->cursor = cursor;
	/* Nothing grows past the page, since every byte of a value comes from it once. */
	return encoding == ENCODING_DELTA_BYTE_ARRAY || encoding == ENCODING_BYTE_STREAM_SPLIT
		       ? vec_reserve(&values->built, cursor_left(&cursor) + 1)
		       : 0;
}

static bool check(struct values *values, bool is_sound)
{
	if (!is_sound)
		cursor_fail(&values->cursor);
	return is_sound;
}

static inline void look_up(uint8_t *to, const uint8_t *from, const uint32_t *places, size_t count,
			   size_t width)
{
	for (size_t i = 0; i < count; i++)
		memcpy(to + i * width, from + places[i] * width, width);
}

static void take_from_dictionary(struct values *values, uint8_t *to, size_t count)
{
	const uint8_t *from = values->dictionary->page.at;
	uint32_t places[BLOCK], last = 0, width = values->column->width;

	runs_take(&values->runs, places, count);
	for (size_t i = 0; i < count; i++)
		last = MAX(last, places[i]);
	if (!check(values, last < values->dictionary->count))
		return;
	if (width == 4)
		look_up(to, from, places, count, 4);
	else if (width == 8)
		look_up(to, from, places, count, 8);
	else
		look_up(to, from, places, count, width);
}

static void take_booleans(struct values *values, uint8_t *to, size_t count)
{
	uint32_t flags[BLOCK];

	if (values->encoding == ENCODING_RLE) {
		runs_take(&values->runs, flags, count);
		for (size_t i = 0; i < count; i++)
			to[i] = flags[i] & 1;
	} else if (check(values,
			 values->encoding == ENCODING_PLAIN &&
				 values->taken + count <= cursor_left(&values->cursor) * 8)) {
		for (size_t i = 0; i < count; i++, values->taken++)
			to[i] = values->cursor.at[values->taken / 8] >> values->taken % 8 & 1;
	}
}

/* The page has every value's first byte, then every second byte, and so on. */
static bool take_split(struct values *values, uint8_t *to, size_t count)
{
	size_t width = values->column->width, all = cursor_left(&values->cursor) / width;

	if (!check(values,
		   values->taken + count <= all && all * width == cursor_left(&values->cursor)))
		return false;
	for (size_t byte = 0; byte < width; byte++)
		for (size_t i = 0; i < count; i++)
			to[i * width + byte] = values->cursor.at[byte * all + values->taken + i];
	values->taken += count;
	return true;
}

void values_take_numbers(struct values *values, uint8_t *to, size_t count)
{
	size_t width = values->column->width;
	struct span span;

	if (values->column->physical == PHYSICAL_BOOLEAN) {
		take_booleans(values, to, count);
	} else if (values->encoding == ENCODING_PLAIN) {
		span = cursor_take(&values->cursor, count * width);
		memcpy(to, span.data, span.size);
	} else if (values->encoding == ENCODING_RLE_DICTIONARY) {
		take_from_dictionary(values, to, count);
	} else if (values->encoding == ENCODING_BYTE_STREAM_SPLIT) {
		take_split(values, to, count);
	} else if (values->encoding == ENCODING_DELTA_BINARY_PACKED) {
		for (size_t i = 0; i < count; i++)
			memcpy(to + i * width, &(uint64_t){ deltas_take(&values->deltas) }, width);
	} else {
		for (size_t i = 0; i < count && (span = values_take_bytes(values)).size == width;
		     i++)
			memcpy(to + i * width, span.data, width);
	}
}

static struct span take_bytes(struct values *values)
{
	const struct dictionary *dictionary = values->dictionary;
	struct cursor *cursor = &values->cursor;
	size_t width = values->column->width;
	byte_vec *built = &values->built;
	struct span span = { cursor->at };
	uint32_t number;

	switch (values->encoding) {
	case ENCODING_PLAIN:
		return cursor_take(cursor, width ?: cursor_fixed(cursor, 4));
	case ENCODING_RLE_DICTIONARY:
		runs_take(&values->runs, &number, 1);
		if (!check(values, number < dictionary->count))
			return span;
		return width ? (struct span){ dictionary->page.at + number * width, width }
			     : dictionary->arrays.at[number];
	case ENCODING_BYTE_STREAM_SPLIT:
		return take_split(values, built->at, 1) ? (struct span){ built->at, width } : span;
	case ENCODING_DELTA_LENGTH_BYTE_ARRAY:
		return cursor_take(cursor, (uint32_t)deltas_take(&values->deltas));
	default:
		number = (uint32_t)deltas_take(&values->prefixes);
		span = cursor_take(cursor, (uint32_t)deltas_take(&values->deltas));
		if (!check(values, number <= built->count))
			return span;
		memcpy(built->at + number, span.data, span.size);
		built->count = number + span.size;
		return (struct span){ built->at, built->count };
	}
}

struct span values_take_bytes(struct values *values)
{
	struct span span = take_bytes(values);

	check(values, !values->column->width || span.size == values->column->width);
	return span;
}
