/* Checksums and numbers, against the C library and published values. */
#include <math.h>

#include "base/convert.h"
#include "base/crc32c.h"
#include "base/half.h"
#include "base/number.h"
#include "support/files.h"
#include "support/test.h"

static void the_crc_instruction_agrees_with_plain_c(void **state)
{
	static uint8_t data[20000];

	assert_int_equal(crc32c(0, "123456789", 9), 0xe3069283);
	fill_sample(data, sizeof(data), 1);
	for (size_t size = 0; size < sizeof(data) - 8; size += 1 + size / 7) {
		const uint8_t *start = data + size % 8;

		assert_int_equal(
			crc32c(crc32c(0, start, size / 3), start + size / 3, size - size / 3),
			crc32c_portable(0, start, size));
	}
}

static void check_real(const char *digits)
{
	double expected = strtod(digits, NULL);
	struct number number;

	assert_int_equal(number_parse(digits, strlen(digits), '.', &number), strlen(digits));
	if (number.kind != NUMBER_REAL || load_u64(&number.real) != load_u64(&expected))
		fail_test("%s gave %a", digits, number.real);
}

static void reals_round_as_strtod_does(void **state)
{
	unsigned short seed[3] = { 1 };

	for (int i = 0; i < 30000; i++) {
		double value =
			ldexp(erand48(seed) - 0.5,
			      (int)(nrand48(seed) % (i % 2 ? 2090 : 80)) - (i % 2 ? 1070 : 40));
		char digits[64];

		snprintf(digits, sizeof(digits), "%#.*g", (int)(nrand48(seed) % 25) + 1, value);
		check_real(digits);
	}
	/* Exactly halfway between two doubles, and then above it by one digit a long way on. */
	check_real(text("9007199254740993.%01000d", 0));
	check_real(text("9007199254740993.%01000d", 1));
	check_real("-1e99999999999999");
	check_real("-0.0");
}

static void every_half_survives_a_round_trip(void **state)
{
	for (uint32_t half = 0; half < 0x7bff; half++) {
		double low = half_to_float((uint16_t)half),
		       high = half_to_float((uint16_t)(half + 1));

		assert_int_equal(half_from_double(-low), half | 0x8000);
		assert_int_equal(half_from_double((low + high) / 2), half + half % 2);
	}
	assert_true(half_to_float(0x3c00) == 1 && half_to_float(1) == 0x1p-24F);
	assert_true(isnan(half_to_float(half_from_double(NAN))) && half_from_double(1e6) == 0x7c00);
}

static void text_becomes_a_number_or_says_why_not(void **state)
{
	static const struct {
		const char *text;
		enum rf_dtype dtype;
		uint64_t bits;
		const char *refusal;
	} cases[] = {
		{ " -128 ", RF_INT8, 0x80 },
		{ "128", RF_INT8, 0, "128 doesn't fit int8" },
		{ "-1", RF_UINT64, 0, "-1 doesn't fit uint64" },
		{ "18446744073709551615", RF_UINT64, UINT64_MAX },
		{ "9223372036854775808", RF_INT64, 0, "9223372036854775808 doesn't fit int64" },
		{ "-9223372036854775808", RF_INT64, 1ULL << 63 },
		{ "9007199254740993.0", RF_INT64, 0, "doesn't fit int64" },
		{ "3.0", RF_INT64, 3 },
		{ "3.5", RF_INT64, 0, "3.5 doesn't fit int64" },
		{ "TRUE", RF_BOOL, 1 },
		{ "2", RF_BOOL, 0, "doesn't fit bool" },
		{ "", RF_FLOAT32, 0x7fc00000 },
		{ "", RF_INT32, 0, "it is blank" },
		{ "1e39", RF_FLOAT32, 0, "doesn't fit float32" },
		{ "-inf", RF_FLOAT16, 0xfc00 },
		{ "0,5", RF_FLOAT32, 0, "decimal=comma" },
		{ "0x10", RF_INT32, 0, "isn't a number" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t bits = 0;
		int err = convert_text(&bits, cases[i].dtype, cases[i].text, strlen(cases[i].text),
				       '.');

		if (cases[i].refusal)
			assert_fails(err, EBADMSG, cases[i].refusal);
		else if (err < 0 || bits != cases[i].bits)
			fail_test("'%s' gave %lx (%d)", cases[i].text, bits, err);
	}
}

static void small_numbers_pass_between_all_types(void **state)
{
	uint64_t first[600], second[600];
	uint8_t bytes[600], back[600];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i % 127;
	for (enum rf_dtype from = RF_UINT8; from <= RF_FLOAT64; from++) {
		for (enum rf_dtype to = RF_UINT8; to <= RF_FLOAT64; to++) {
			assert_ok(
				convert_numbers(first, from, bytes, RF_UINT8, sizeof(bytes), true));
			assert_ok(convert_numbers(second, to, first, from, sizeof(bytes), true));
			assert_ok(convert_numbers(back, RF_UINT8, second, to, sizeof(bytes), true));
			assert_memory_equal(back, bytes, sizeof(bytes));
		}
	}
	assert_fails(convert_numbers(first, RF_FLOAT64, &(int64_t){ INT64_MAX }, RF_INT64, 1, true),
		     EBADMSG, "9223372036854775807 doesn't fit float64");
}

TEST_MAIN(TEST(the_crc_instruction_agrees_with_plain_c), TEST(reals_round_as_strtod_does),
	  TEST(every_half_survives_a_round_trip), TEST(text_becomes_a_number_or_says_why_not),
	  TEST(small_numbers_pass_between_all_types))
