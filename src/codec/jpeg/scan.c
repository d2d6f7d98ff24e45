#include "codec/jpeg/scan.h"

#include "base/crc32c.h"
#include "simd/jpeg_kernels.h"

/* The end of the data is checked after each unit, which can read no more than this past it. */
#define OVERRUN (MAX_BLOCKS_IN_UNIT * DCTSIZE2 * 4 + 16)

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/*
 * An entry point is all that decoding needs to begin at a unit. One is noted only once every unit
 * before it has been found sound, so jumping there changes no outcome. Hints are a header, and then
 * one for every `spacing` units but the first.
 */
struct entry_point {
	uint32_t bit;
	uint16_t means[MAX_CHANNELS];
} __attribute__((packed));

struct hints_header {
	uint32_t checksum; /* of the image, and then of all that follows here */
	uint32_t entries;
};

/* Where a coefficient goes, by the position after it. The end of a block puts a 0 in the last. */
#define P TERM_PLACE
/* clang-format off */
static const uint8_t places[DCTSIZE2 + BAD_CODE] = {
	0,
	P(0), P(1), P(8), P(16), P(9), P(2), P(3), P(10),
	P(17), P(24), P(32), P(25), P(18), P(11), P(4), P(5),
	P(12), P(19), P(26), P(33), P(40), P(48), P(41), P(34),
	P(27), P(20), P(13), P(6), P(7), P(14), P(21), P(28),
	P(35), P(42), P(49), P(56), P(57), P(50), P(43), P(36),
	P(29), P(22), P(15), P(23), P(30), P(37), P(44), P(51),
	P(58), P(59), P(52), P(45), P(38), P(31), P(39), P(46),
	P(53), P(60), P(61), P(54), P(47), P(55), P(62),
	[DCTSIZE2 ... DCTSIZE2 + BAD_CODE - 1] = P(63),
};
/* clang-format on */

INLINE void refill(struct bit_reader *reader)
{
	reader->bits |= be64toh(load_u64(reader->at)) >> reader->count;
	reader->at += (63 - reader->count) / 8;
	reader->count |= 56;
}

INLINE size_t peek(const struct bit_reader *reader)
{
	return reader->bits >> (64 - LOOKUP_BITS);
}

INLINE void drop(struct bit_reader *reader, uint32_t count)
{
	reader->bits <<= count;
	reader->count -= count;
}

INLINE uint32_t take_value(struct bit_reader *reader, uint32_t bits, uint32_t bias)
{
	uint32_t value = (uint32_t)(reader->bits >> (-bits & 63)) + bias;

	drop(reader, bits);
	return value;
}

/* Returns the value, of which the low 16 bits count. */
INLINE uint32_t take_step(struct bit_reader *reader, const struct code_table *table, size_t lookup,
			  size_t *position)
{
	const struct step *step = &table->steps[lookup];
	struct step found;
	uint32_t value;

	if (likely(step->bits)) {
		*position += step->advance;
		return take_value(reader, step->bits, step->bias);
	}
	refill(reader);
	found = code_table_search(table, reader->bits);
	*position += found.advance;
	value = take_value(reader, found.bits, found.bias);
	refill(reader);
	return value;
}

INLINE void take_leap(struct bit_reader *reader, const struct code_table *table, size_t lookup,
		      size_t *position, JCOEF *block)
{
	const struct leap *leap = &table->leaps[lookup];
	size_t after = *position + leap->both.advance;
	uint32_t value;

	/* A full block has no symbol to end it, so the second step may be the next block's. */
	if (unlikely(!leap->both.bits || (after & DCTSIZE2))) {
		value = take_step(reader, table, lookup, position);
	} else {
		value = take_value(reader, leap->both.bits, leap->both.bias);
		if (block)
			block[places[*position + leap->first_advance]] = leap->first_value;
		*position = after;
	}
	if (block)
		block[places[*position]] = (JCOEF)value;
}

/* Looking up before the refill keeps the refill off the path from one lookup to the next. */
INLINE size_t peek_and_refill(struct bit_reader *reader)
{
	size_t lookup = peek(reader);

	refill(reader);
	return lookup;
}

/* A block ends at its last term, or by a code from any before that. */
INLINE bool is_bad_end(size_t position)
{
	return position > DCTSIZE2 && position - END_OF_BLOCK >= DCTSIZE2 + LONGEST_CODE;
}

/* Returns the position after the mean. */
INLINE size_t begin_block(struct bit_reader *reader, const struct unit_block *it, uint32_t *means,
			  JCOEF *block)
{
	size_t position = 0;

	means[it->channel] += take_step(reader, it->dc, peek_and_refill(reader), &position);
	if (block)
		*block = (JCOEF)means[it->channel];
	return unlikely(position == BAD_CODE) ? BAD_CODE : 1;
}

/* Returns whether the block was sound. */
INLINE bool end_block(struct bit_reader *reader, const struct code_table *table, size_t position,
		      JCOEF *block)
{
	while (position < DCTSIZE2) {
		take_leap(reader, table, peek_and_refill(reader), &position, block);
		if (position >= DCTSIZE2)
			break;
		take_leap(reader, table, peek(reader), &position, block);
	}
	return !is_bad_end(position);
}

INLINE JCOEF *block_of(const struct term_rows *rows, const struct unit_block *it, size_t column)
{
	JCOEF *block = block_in_row(rows->pairs[it->channel][it->y], column * it->across + it->x);

	if (!block)
		__builtin_unreachable();
	return block;
}

static size_t bit_of(const struct scan *scan, const struct bit_reader *reader)
{
	return (size_t)(reader->at - scan->data.at) * 8 - reader->count;
}

static size_t end_of_interval(const struct scan *scan)
{
	return scan->ends.at[scan->cursor.unit / scan->interval] * 8;
}

#define fail_bad_code() fail(EBADMSG, "Corrupt JPEG data: bad Huffman code")
#define fail_overrun() fail(EBADMSG, "Corrupt JPEG data: premature end of data segment")

/* They lie within one restart interval. With no `rows`, they are only passed over. */
INLINE int read_units(struct scan *scan, uint32_t count, const struct term_rows *rows,
		      size_t column)
{
	struct bit_reader reader = scan->cursor.reader;
	size_t end = end_of_interval(scan);

	for (scan->cursor.unit += count; count; count--, column++) {
		for (const struct unit_block *it = scan->blocks;
		     it < scan->blocks + scan->block_count; it++) {
			JCOEF *block = rows ? block_of(rows, it, column) : NULL;
			size_t position = begin_block(&reader, it, scan->cursor.means, block);

			if (unlikely(!end_block(&reader, it->ac, position, block)))
				return fail_bad_code();
		}
		if (unlikely(bit_of(scan, &reader) > end))
			return fail_overrun();
	}
	scan->cursor.reader = reader;
	return 0;
}

WITH_QUICK_SHIFTS static int read_run(struct scan *scan, uint32_t count,
				      const struct term_rows *rows, size_t column)
{
	return rows ? read_units(scan, count, rows, column) : read_units(scan, count, NULL, 0);
}

/*
 * Reads a row's first `count` units, and at once the next as many from `later`, where it ends up.
 * Each lookup waits for the one before, so a second stream fills the processor's idle time.
 */
WITH_QUICK_SHIFTS static int read_two_runs(struct scan *scan, struct cursor *later, uint32_t count,
					   const struct term_rows *rows)
{
	struct bit_reader left = scan->cursor.reader, right = later->reader;
	size_t end = end_of_interval(scan);

	for (size_t column = 0; column < count; column++) {
		for (const struct unit_block *it = scan->blocks;
		     it < scan->blocks + scan->block_count; it++) {
			JCOEF *left_block = block_of(rows, it, column);
			JCOEF *right_block = block_of(rows, it, column + count);
			size_t left_at = begin_block(&left, it, scan->cursor.means, left_block);
			size_t right_at = begin_block(&right, it, later->means, right_block);
			const struct code_table *ac = it->ac;

			while ((left_at | right_at) < DCTSIZE2) {
				take_leap(&left, ac, peek_and_refill(&left), &left_at, left_block);
				take_leap(&right, ac, peek_and_refill(&right), &right_at,
					  right_block);
				if ((left_at | right_at) >= DCTSIZE2)
					break;
				take_leap(&left, ac, peek(&left), &left_at, left_block);
				take_leap(&right, ac, peek(&right), &right_at, right_block);
			}
			if (unlikely(!end_block(&left, ac, left_at, left_block) ||
				     !end_block(&right, ac, right_at, right_block)))
				return fail_bad_code();
		}
		if (unlikely(MAX(bit_of(scan, &left), bit_of(scan, &right)) > end))
			return fail_overrun();
	}
	later->reader = right;
	later->unit += count;
	scan->cursor = *later;
	return 0;
}

static struct bit_reader reader_at(const struct scan *scan, size_t bit)
{
	struct bit_reader reader = { scan->data.at + bit / 8 };

	refill(&reader);
	drop(&reader, bit % 8);
	return reader;
}

static int restart(struct scan *scan)
{
	uint32_t interval = scan->cursor.unit / scan->interval;

	if (interval == scan->ends.count && scan->last_marker < 0)
		return fail_truncated();
	if (interval == scan->ends.count)
		return fail(EBADMSG, "Corrupt JPEG data: found marker 0x%02x instead of RST%u",
			    scan->last_marker, (interval - 1) % 8);
	scan->cursor = (struct cursor){
		reader_at(scan, interval ? scan->ends.at[interval - 1] * 8 : 0), scan->cursor.unit
	};
	return 0;
}

static struct entry_point *entry_points(const struct scan *scan)
{
	return (struct entry_point *)(scan->hints + sizeof(struct hints_header));
}

static void note_entry_point(struct scan *scan)
{
	struct entry_point *entry = &entry_points(scan)[scan->entries++];

	entry->bit = (uint32_t)bit_of(scan, &scan->cursor.reader);
	for (size_t i = 0; i < MAX_CHANNELS; i++)
		entry->means[i] = (uint16_t)scan->cursor.means[i];
}

/* Moves as near to `unit` as an entry point does. The checksum stops accidents, and no more. */
static void jump_towards(const struct scan *scan, struct cursor *cursor, uint32_t unit)
{
	uint32_t number = MIN(unit / scan->spacing, scan->entries);
	const struct entry_point *entry;

	if (number * scan->spacing <= cursor->unit)
		return;
	entry = &entry_points(scan)[number - 1];
	if (entry->bit / 8 <= scan->data.count &&
	    (number * scan->spacing - 1) / scan->interval < scan->ends.count)
		*cursor = (struct cursor){ reader_at(scan, entry->bit),
					   number * scan->spacing,
					   { entry->means[0], entry->means[1], entry->means[2] } };
}

/* `rows` begin at unit `first`. */
static int read_until(struct scan *scan, uint32_t end, const struct term_rows *rows, uint32_t first)
{
	for (uint32_t unit; (unit = scan->cursor.unit) < end;) {
		uint32_t into_interval = unit % scan->interval;
		uint32_t next_entry = scan->entries < scan->most_entries
					      ? (scan->entries + 1) * scan->spacing
					      : UINT32_MAX;
		uint32_t count = MIN(MIN(end, next_entry) - unit, scan->interval - into_interval);
		int err = into_interval ? 0 : restart(scan);

		if (err < 0 || (err = read_run(scan, count, rows, unit - first)) < 0)
			return err;
		if (scan->cursor.unit == next_entry)
			note_entry_point(scan);
	}
	return 0;
}

/* Reads most of a row as two halves, if it lies in one restart interval and its entries are known.
 */
static int read_halves(struct scan *scan, uint32_t count, const struct term_rows *rows)
{
	struct cursor later = scan->cursor;
	uint32_t first = later.unit, into_interval = first % scan->interval;
	int err;

	if ((first + count) / scan->spacing > scan->entries ||
	    count > scan->interval - into_interval)
		return 0;
	jump_towards(scan, &later, first + count / 2);
	err = into_interval ? 0 : restart(scan);
	return err < 0 || later.unit == first
		       ? err
		       : read_two_runs(scan, &later, later.unit - first, rows);
}

int scan_read(struct scan *scan, uint32_t first, uint32_t count, const struct term_rows *rows)
{
	if (scan->entries)
		jump_towards(scan, &scan->cursor, first);
	return read_until(scan, first, NULL, 0)
		       ?: (scan->entries ? read_halves(scan, count, rows) : 0)
		       ?: read_until(scan, first + count, rows, first);
}

static uint32_t checksum_of_hints(const struct scan *scan, uint32_t entries)
{
	return crc32c(scan->fingerprint, scan->hints + sizeof(uint32_t),
		      sizeof(uint32_t) + entries * sizeof(struct entry_point));
}

void scan_load_hints(struct scan *scan, uint32_t units, const struct decoding *decoding)
{
	struct hints_header header;
	size_t room;

	if (!decoding->hints || scan->data.count > UINT32_MAX / 8 ||
	    !(scan->hints = decoding->hints->load(decoding->hints, &room)) ||
	    room < sizeof(header) + sizeof(struct entry_point))
		return;
	room = (room - sizeof(header)) / sizeof(struct entry_point);
	scan->spacing = (uint32_t)MAX(divide_up(units, room), 2);
	scan->most_entries = (units - 1) / scan->spacing;
	scan->fingerprint = crc32c(scan->spacing, decoding->data, decoding->size);
	memcpy(&header, scan->hints, sizeof(header));
	if (header.entries <= scan->most_entries &&
	    header.checksum == checksum_of_hints(scan, header.entries))
		scan->entries = scan->stored_entries = header.entries;
}

void scan_store_hints(const struct scan *scan, const struct decoding *decoding)
{
	struct hints_header header = { .entries = scan->entries };

	if (scan->entries == scan->stored_entries)
		return;
	memcpy(scan->hints, &header, sizeof(header));
	header.checksum = checksum_of_hints(scan, header.entries);
	memcpy(scan->hints, &header, sizeof(header));
	decoding->hints->store(decoding->hints,
			       sizeof(header) + header.entries * sizeof(struct entry_point));
}

/* Copies the data as far as the first marker that isn't the next restart. */
static int unstuff(struct scan *scan, const uint8_t *at, const uint8_t *end, bool has_restarts)
{
	uint8_t *out = scan->data.at;

	for (scan->ends.count = 0;; at++) {
		const uint8_t *mark = memchr(at, 0xff, (size_t)(end - at)) ?: end;

		out = mempcpy(out, at, (size_t)(mark - at));
		for (at = mark; at < end && *at == 0xff;)
			at++;
		if (at < end && !*at) {
			*out++ = 0xff;
			continue;
		}
		scan->last_marker = at < end ? *at : -1;
		if (vec_push(&scan->ends, (size_t)(out - scan->data.at)) < 0)
			return -ENOMEM;
		if (!has_restarts ||
		    scan->last_marker != JPEG_RST0 + (int)(scan->ends.count - 1) % 8)
			break;
	}
	scan->data.count = (size_t)(out - scan->data.at);
	/* So that a damaged image fails the same way whatever came before it. */
	memset(out, 0, OVERRUN);
	return 0;
}

static bool add_blocks(struct scan *scan, j_decompress_ptr info, uint32_t channel)
{
	const jpeg_component_info *component = &info->comp_info[channel];
	uint32_t dc = (uint32_t)component->dc_tbl_no, ac = (uint32_t)component->ac_tbl_no;
	uint32_t across = info->num_components > 1 ? (uint32_t)component->h_samp_factor : 1;
	uint32_t down = info->num_components > 1 ? (uint32_t)component->v_samp_factor : 1;

	if (info->cur_comp_info[channel] != component || dc >= NUM_HUFF_TBLS ||
	    ac >= NUM_HUFF_TBLS ||
	    !code_table_build(&scan->dc[dc], info->dc_huff_tbl_ptrs[dc], true) ||
	    !code_table_build(&scan->ac[ac], info->ac_huff_tbl_ptrs[ac], false))
		return false;
	for (uint32_t i = 0; i < across * down; i++)
		scan->blocks[scan->block_count++] = (struct unit_block){
			&scan->dc[dc], &scan->ac[ac], channel, across, i % across, i / across
		};
	return true;
}

int scan_begin(struct scan *scan, j_decompress_ptr info)
{
	const uint8_t *data = info->src->next_input_byte;
	size_t size = info->src->bytes_in_buffer;

	if (info->arith_code || jpeg_has_multiple_scans(info))
		return 0;
	scan->block_count = 0;
	for (int i = 0; i < info->num_components; i++)
		if (!add_blocks(scan, info, (uint32_t)i))
			return 0;
	if (vec_reserve(&scan->data, size + OVERRUN) < 0 ||
	    unstuff(scan, data, data + size, info->restart_interval) < 0)
		return -ENOMEM;
	scan->interval = info->restart_interval ?: UINT32_MAX;
	scan->cursor.unit = scan->entries = scan->stored_entries = scan->most_entries = 0;
	return 1;
}

void scan_free(struct scan *scan)
{
	vec_free(&scan->data);
	vec_free(&scan->ends);
}
