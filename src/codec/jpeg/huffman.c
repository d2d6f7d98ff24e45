#include "codec/jpeg/huffman.h"

#include "libraries.h"

#ifdef HAVE_JPEGINT_H
#include <jerror.h>
#include <jpegint.h>

#define LONGEST_CODE 16
#define END_OF_BLOCK 128 /* as an advance */

/* Two such steps and a lookup fit in the 56 bits that a refill leaves. */
#define LONGEST_QUICK_STEP 22

/* The end of the data is checked after each unit, which can read no more than this past it. */
#define OVERRUN (D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16)

#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Where a coefficient goes, by the position after it. The end of a block puts a 0 in the last. */
static const uint8_t places[DCTSIZE2 + END_OF_BLOCK] = {
	0,  0,	1,  8,	16,
	9,  2,	3,  10, 17,
	24, 32, 25, 18, 11,
	4,  5,	12, 19, 26,
	33, 40, 48, 41, 34,
	27, 20, 13, 6,	7,
	14, 21, 28, 35, 42,
	49, 56, 57, 50, 43,
	36, 29, 22, 15, 23,
	30, 37, 44, 51, 58,
	59, 52, 45, 38, 31,
	39, 46, 53, 60, 61,
	54, 47, 55, 62, [DCTSIZE2... DCTSIZE2 + END_OF_BLOCK - 1] = 63,
};

/* A value's first bit gives its sign. */
static struct step make_step(uint32_t symbol, uint32_t code, uint32_t length, bool is_positive)
{
	uint32_t zeros = symbol >> 4, size = symbol & 15;

	return (struct step){ (uint8_t)(length + size),
			      (uint8_t)(size || zeros == 15 ? zeros + 1 : END_OF_BLOCK),
			      (uint16_t)((is_positive ? 0 : 1 - (1U << size)) - (code << size)) };
}

/* `seen` gets the number of bits that settle each step. */
static void add_steps(struct code_table *table, uint8_t *seen, uint32_t symbol, uint32_t code,
		      uint32_t length)
{
	uint32_t sign_bits = (symbol & 15) != 0, known = length + sign_bits;

	if (known > LOOKUP_BITS || length + (symbol & 15) > LONGEST_QUICK_STEP)
		return;
	for (uint32_t sign = 0; sign <= sign_bits; sign++) {
		struct step step = make_step(symbol, code, length, sign);
		size_t count = (size_t)1 << (LOOKUP_BITS - known);
		size_t first = (code << sign_bits | sign) * count;

		for (size_t i = first; i < first + count; i++)
			table->steps[i] = step;
		memset(seen + first, (int)known, count);
	}
}

static void add_leaps(struct code_table *table, const uint8_t *seen)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(table->leaps); i++) {
		struct step first = table->steps[i];
		uint32_t rest = (uint32_t)(((uint64_t)i << first.bits) % ARRAY_SIZE(table->steps));
		struct step second = table->steps[rest];
		uint32_t prefix = (uint32_t)((uint64_t)i << first.bits >> LOOKUP_BITS);

		if (!first.bits || !second.bits || first.advance == END_OF_BLOCK ||
		    first.bits + seen[rest] > LOOKUP_BITS ||
		    first.bits + second.bits > LONGEST_QUICK_STEP) {
			table->leaps[i] = (struct leap){ first, first.advance };
			continue;
		}
		table->leaps[i] = (struct leap){
			{ (uint8_t)(first.bits + second.bits),
			  (uint8_t)(first.advance + second.advance),
			  (uint16_t)(second.bias - (prefix << second.bits)) },
			first.advance,
			(JCOEF)(prefix + first.bias),
		};
	}
}

/* libjpeg has checked that the codes fit their lengths, and that there are at most 256. */
static void build_table(struct code_table *table, const JHUFF_TBL *source, bool is_dc)
{
	uint8_t seen[1 << LOOKUP_BITS] = { 0 };
	uint32_t code = 0, index = 0;

	if (memcmp(table->source.bits, source->bits, sizeof(source->bits)) == 0 &&
	    memcmp(table->source.huffval, source->huffval, sizeof(source->huffval)) == 0)
		return;
	table->source = *source;
	memset(table->steps, 0, sizeof(table->steps));
	for (uint32_t length = 1; length <= LONGEST_CODE; length++, code *= 2) {
		table->offsets[length] = index - code;
		for (uint32_t i = 0; i < source->bits[length]; i++)
			add_steps(table, seen, source->huffval[index++], code++, length);
		table->ends[length] = code;
	}
	if (!is_dc)
		add_leaps(table, seen);
}

static _Noreturn void refuse(j_decompress_ptr info, int reason)
{
	ERREXIT(info, reason);
	__builtin_unreachable();
}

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

static struct step search(j_decompress_ptr info, const struct code_table *table, uint64_t bits)
{
	for (uint32_t length = 1; length <= LONGEST_CODE; length++) {
		uint32_t code = (uint32_t)(bits >> (64 - length));

		if (code < table->ends[length])
			return make_step(table->source.huffval[code + table->offsets[length]], code,
					 length, bits << length >> 63);
	}
	refuse(info, JWRN_HUFF_BAD_CODE);
}

INLINE uint32_t take_value(struct bit_reader *reader, uint32_t bits, uint32_t bias)
{
	uint32_t value = (uint32_t)(reader->bits >> (-bits & 63)) + bias;

	drop(reader, bits);
	return value;
}

/* Returns the value, of which the low 16 bits count. */
INLINE uint32_t take_step(j_decompress_ptr info, struct bit_reader *reader,
			  const struct code_table *table, size_t lookup, size_t *position)
{
	const struct step *step = &table->steps[lookup];
	struct step found;
	uint32_t value;

	if (likely(step->bits)) {
		*position += step->advance;
		return take_value(reader, step->bits, step->bias);
	}
	refill(reader);
	found = search(info, table, reader->bits);
	*position += found.advance;
	value = take_value(reader, found.bits, found.bias);
	refill(reader);
	return value;
}

INLINE void take_leap(j_decompress_ptr info, struct bit_reader *reader,
		      const struct code_table *table, size_t lookup, size_t *position, JCOEF *block)
{
	const struct leap *leap = &table->leaps[lookup];
	size_t after = *position + leap->both.advance;
	uint32_t value;

	/* A full block has no symbol to end it, so the second step may be the next block's. */
	if (unlikely(!leap->both.bits || (after & DCTSIZE2))) {
		value = take_step(info, reader, table, lookup, position);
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
INLINE size_t read_coefficients(j_decompress_ptr info, struct bit_reader *reader,
				const struct code_table *table, JCOEF *block)
{
	size_t position = 1;

	do {
		size_t lookup = peek(reader);

		refill(reader);
		take_leap(info, reader, table, lookup, &position, block);
		if (position >= DCTSIZE2)
			break;
		take_leap(info, reader, table, peek(reader), &position, block);
	} while (position < DCTSIZE2);
	return position;
}

/* Copies up to the next marker, and leaves the source at its second byte. */
static void unstuff(byte_vec *to, struct jpeg_source_mgr *source)
{
	const uint8_t *at = source->next_input_byte, *end = at + source->bytes_in_buffer;
	uint8_t *out = to->at;

	while (at < end) {
		const uint8_t *mark = memchr(at, 0xff, (size_t)(end - at)) ?: end;

		out = mempcpy(out, at, (size_t)(mark - at));
		for (at = mark; at < end && *at == 0xff;)
			at++;
		if (at == end || *at)
			break;
		*out++ = 0xff;
		at++;
	}
	to->count = (size_t)(out - to->at);
	source->next_input_byte = at;
	source->bytes_in_buffer = (size_t)(end - at);
}

static void start_interval(struct huffman *huffman, j_decompress_ptr info)
{
	struct jpeg_source_mgr *source = info->src;

	if (huffman->intervals) {
		if (!source->bytes_in_buffer)
			refuse(info, JWRN_JPEG_EOF);
		if (*source->next_input_byte != JPEG_RST0 + (huffman->intervals - 1) % 8)
			ERREXIT2(info, JWRN_MUST_RESYNC, *source->next_input_byte,
				 (int)((huffman->intervals - 1) % 8));
		source->next_input_byte++;
		source->bytes_in_buffer--;
	}
	huffman->intervals++;
	huffman->units_left = info->restart_interval ? info->restart_interval : UINT32_MAX;
	memset(huffman->means, 0, sizeof(huffman->means));
	unstuff(&huffman->interval, source);

	/* So that a damaged image fails the same way whatever came before it. */
	memset(huffman->interval.at + huffman->interval.count, 0, OVERRUN);
	huffman->reader = (struct bit_reader){ huffman->interval.at };
	refill(&huffman->reader);
}

/* `blocks` are zeroed, or NULL in a row that is skipped. */
INLINE boolean read_unit(j_decompress_ptr info, JBLOCKROW *blocks)
{
	struct huffman *huffman = info->client_data;
	struct bit_reader reader;

	if (unlikely(!huffman->units_left))
		start_interval(huffman, info);
	huffman->units_left--;
	if (huffman->column < huffman->first_column || huffman->column >= huffman->end_column)
		blocks = NULL;
	if (++huffman->column == info->MCUs_per_row)
		huffman->column = 0;

	reader = huffman->reader;
	for (int i = 0; i < info->blocks_in_MCU; i++) {
		int member = info->MCU_membership[i];
		const jpeg_component_info *component = info->cur_comp_info[member];
		const struct code_table *ac = &huffman->ac[component->ac_tbl_no];
		size_t lookup = peek(&reader), position = 0;

		refill(&reader);
		huffman->means[member] += take_step(
			info, &reader, &huffman->dc[component->dc_tbl_no], lookup, &position);
		if (blocks) {
			JCOEF *block = *blocks[i];

			block[0] = (JCOEF)huffman->means[member];
			position = read_coefficients(info, &reader, ac, block);
		} else {
			position = read_coefficients(info, &reader, ac, NULL);
		}
		if (unlikely(position > DCTSIZE2 && position < END_OF_BLOCK))
			refuse(info, JWRN_HUFF_BAD_CODE);
	}
	huffman->reader = reader;
	if (unlikely((size_t)(reader.at - huffman->interval.at) * 8 - reader.count >
		     huffman->interval.count * 8))
		refuse(info, JWRN_HIT_MARKER);
	return TRUE;
}

static boolean read_unit_plain(j_decompress_ptr info, JBLOCKROW *blocks)
{
	return read_unit(info, blocks);
}

#ifdef __x86_64__
__attribute__((target("bmi2"))) static boolean read_unit_bmi2(j_decompress_ptr info,
							      JBLOCKROW *blocks)
{
	return read_unit(info, blocks);
}
#endif

int huffman_take_over(struct huffman *huffman, j_decompress_ptr info, uint32_t left)
{
	uint32_t unit_width = DCTSIZE / info->scale_denom;

	if (info->arith_code || jpeg_has_multiple_scans(info))
		return 0;
	if (vec_reserve(&huffman->interval, info->src->bytes_in_buffer + OVERRUN) < 0)
		return -ENOMEM;
	for (int i = 0; i < info->comps_in_scan; i++) {
		int dc = info->cur_comp_info[i]->dc_tbl_no, ac = info->cur_comp_info[i]->ac_tbl_no;

		build_table(&huffman->dc[dc], info->dc_huff_tbl_ptrs[dc], true);
		build_table(&huffman->ac[ac], info->ac_huff_tbl_ptrs[ac], false);
	}
	if (info->comps_in_scan > 1)
		unit_width *= (uint32_t)info->max_h_samp_factor;
	huffman->first_column = left / unit_width;
	huffman->end_column = (uint32_t)divide_up(left + info->output_width, unit_width);
	huffman->column = huffman->units_left = huffman->intervals = 0;

	info->client_data = huffman;
	info->entropy->decode_mcu = read_unit_plain;
#ifdef __x86_64__
	if (__builtin_cpu_supports("bmi2"))
		info->entropy->decode_mcu = read_unit_bmi2;
#endif
	return 0;
}
#else
int huffman_take_over(struct huffman *huffman, j_decompress_ptr info, uint32_t left)
{
	return 0;
}
#endif
