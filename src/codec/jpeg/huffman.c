#include "codec/jpeg/huffman.h"

/* No shorter code is left unsettled, since a value has at most 15 bits. */
#define SHORTEST_SEARCHED (LONGEST_QUICK_STEP - 14)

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

static bool is_sound(const JHUFF_TBL *source, bool is_dc)
{
	uint32_t code = 0, count = 0;

	for (uint32_t length = 1; length <= LONGEST_CODE; length++, code *= 2) {
		code += source->bits[length];
		count += source->bits[length];
		if (code >= 1U << length || count > sizeof(source->huffval))
			return false;
	}
	for (uint32_t i = 0; is_dc && i < count; i++)
		if (source->huffval[i] > 15)
			return false;
	return true;
}

bool code_table_build(struct code_table *table, const JHUFF_TBL *source, bool is_dc)
{
	uint8_t seen[1 << LOOKUP_BITS] = { 0 };
	uint32_t code = 0, index = 0;

	if (!source)
		return false;
	if (table->is_sound &&
	    memcmp(table->source.bits, source->bits, sizeof(source->bits)) == 0 &&
	    memcmp(table->source.huffval, source->huffval, sizeof(source->huffval)) == 0)
		return true;
	table->source = *source;
	table->is_sound = is_sound(source, is_dc);
	if (!table->is_sound)
		return false;
	memset(table->steps, 0, sizeof(table->steps));
	for (uint32_t length = 1; length <= LONGEST_CODE; length++, code *= 2) {
		table->offsets[length] = index - code;
		for (uint32_t i = 0; i < source->bits[length]; i++)
			add_steps(table, seen, source->huffval[index++], code++, length);
		table->ends[length] = code << (LONGEST_CODE - length);
	}
	if (!is_dc)
		add_leaps(table, seen);
	return true;
}

/* Counting has no branch to guess wrong. */
struct step code_table_search(const struct code_table *table, uint64_t bits)
{
	uint32_t top = (uint32_t)(bits >> (64 - LONGEST_CODE)), length = SHORTEST_SEARCHED, code;

	if (top >= table->ends[LONGEST_CODE])
		return (struct step){ LONGEST_CODE, BAD_CODE };
	for (uint32_t shorter = SHORTEST_SEARCHED; shorter < LONGEST_CODE; shorter++)
		length += top >= table->ends[shorter];
	code = top >> (LONGEST_CODE - length);
	return make_step(table->source.huffval[code + table->offsets[length]], code, length,
			 bits << length >> 63);
}
