#include "base/convert.h"

#include <math.h>

#include "base/error.h"
#include "base/half.h"
#include "base/number.h"
#include "base/text.h"

#define CHUNK 256

/* Every number passes through the widest type of its kind. */
union wide {
	int64_t whole[CHUNK];
	double real[CHUNK];
};

#define WIDEN(type, to, expression) \
	for (size_t i = 0; i < count; i++) { \
		type value; \
		memcpy(&value, from + i * sizeof(value), sizeof(value)); \
		(to)[i] = (expression); \
	} \
	break

#define NARROW(type, expression) \
	for (size_t i = 0; i < count; i++) \
		((type *)to)[i] = (type)(expression); \
	break

static bool is_real(enum rf_dtype dtype)
{
	return dtype == RF_BFLOAT16 || dtype == RF_FLOAT16 || dtype == RF_FLOAT32 ||
	       dtype == RF_FLOAT64;
}

static void widen_wholes(int64_t *restrict to, const uint8_t *restrict from, enum rf_dtype dtype,
			 size_t count)
{
	switch (dtype) {
	case RF_BOOL:
	case RF_UINT8:
		WIDEN(uint8_t, to, value);
	case RF_INT8:
		WIDEN(int8_t, to, (int64_t)value);
	case RF_UINT16:
		WIDEN(uint16_t, to, value);
	case RF_INT16:
		WIDEN(int16_t, to, value);
	case RF_UINT32:
		WIDEN(uint32_t, to, value);
	case RF_INT32:
		WIDEN(int32_t, to, value);
	default:
		memcpy(to, from, count * sizeof(*to));
	}
}

static void widen_reals(double *restrict to, const uint8_t *restrict from, enum rf_dtype dtype,
			size_t count)
{
	switch (dtype) {
	case RF_FLOAT16:
		WIDEN(uint16_t, to, half_to_float(value));
	case RF_BFLOAT16:
		WIDEN(uint16_t, to, bfloat_to_float(value));
	case RF_FLOAT32:
		WIDEN(float, to, value);
	default:
		memcpy(to, from, count * sizeof(*to));
	}
}

static int fail_range(long double number, enum rf_dtype dtype)
{
	return fail(EBADMSG, "%.*Lg doesn't fit %s", number == truncl(number) ? 20 : 9, number,
		    rf_dtype_name(dtype));
}

static int store_wholes(void *to, enum rf_dtype dtype, const int64_t *from, bool is_unsigned,
			size_t count)
{
	static const int64_t ranges[][2] = {
		[RF_BOOL] = { 0, 1 },
		[RF_UINT8] = { 0, UINT8_MAX },
		[RF_INT8] = { INT8_MIN, INT8_MAX },
		[RF_UINT16] = { 0, UINT16_MAX },
		[RF_INT16] = { INT16_MIN, INT16_MAX },
		[RF_UINT32] = { 0, UINT32_MAX },
		[RF_INT32] = { INT32_MIN, INT32_MAX },
		[RF_UINT64] = { 0, INT64_MAX },
		[RF_INT64] = { INT64_MIN, INT64_MAX },
	};
	int64_t least = !is_unsigned ? ranges[dtype][0] : dtype == RF_UINT64 ? INT64_MIN : 0;

	for (size_t i = 0; i < count; i++)
		if (from[i] < least || from[i] > ranges[dtype][1])
			return fail_range(is_unsigned ? (long double)(uint64_t)from[i] : from[i],
					  dtype);
	switch (rf_dtype_size(dtype)) {
	case 1:
		NARROW(uint8_t, from[i]);
	case 2:
		NARROW(uint16_t, from[i]);
	case 4:
		NARROW(uint32_t, from[i]);
	default:
		memcpy(to, from, count * sizeof(*from));
	}
	return 0;
}

static int store_reals(void *to, enum rf_dtype dtype, const double *from, size_t count)
{
	double too_large = dtype == RF_FLOAT16 ? 65520 : 0x1.ffffffp127;

	for (size_t i = 0; dtype != RF_FLOAT64 && i < count; i++)
		if (fabs(from[i]) >= too_large && !isinf(from[i]))
			return fail_range(from[i], dtype);
	switch (dtype) {
	case RF_FLOAT16:
		NARROW(uint16_t, half_from_double(from[i]));
	case RF_BFLOAT16:
		NARROW(uint16_t, bfloat_from_float((float)from[i]));
	case RF_FLOAT32:
		NARROW(float, from[i]);
	default:
		memcpy(to, from, count * sizeof(*from));
	}
	return 0;
}

static int make_real(union wide *wide, bool is_unsigned, size_t count, bool exactly)
{
	for (size_t i = 0; i < count; i++) {
		int64_t whole = wide->whole[i];

		wide->real[i] = is_unsigned ? (double)(uint64_t)whole : (double)whole;
		if (exactly && fabs(wide->real[i]) >= 0x1p53) {
			long double exact = is_unsigned ? (long double)(uint64_t)whole : whole;

			if (exact != wide->real[i])
				return fail_range(exact, RF_FLOAT64);
		}
	}
	return 0;
}

static int make_whole(union wide *wide, enum rf_dtype dtype, size_t count)
{
	double least = dtype == RF_UINT64 ? 0 : -0x1p63;

	for (size_t i = 0; i < count; i++) {
		double real = wide->real[i];

		if (!(real >= least && real < least + 0x1p64) || real != trunc(real))
			return fail_range(real, dtype);
		wide->whole[i] = dtype == RF_UINT64 ? (int64_t)(uint64_t)real : (int64_t)real;
	}
	return 0;
}

static int convert_chunk(void *to, enum rf_dtype to_type, const uint8_t *from,
			 enum rf_dtype from_type, size_t count, bool exactly)
{
	bool is_unsigned = (is_real(from_type) ? to_type : from_type) == RF_UINT64;
	union wide wide;
	int err = 0;

	if (is_real(from_type))
		widen_reals(wide.real, from, from_type, count);
	else
		widen_wholes(wide.whole, from, from_type, count);
	if (is_real(from_type) != is_real(to_type))
		err = is_real(to_type) ? make_real(&wide, is_unsigned, count, exactly)
				       : make_whole(&wide, to_type, count);
	if (err < 0)
		return err;
	return is_real(to_type) ? store_reals(to, to_type, wide.real, count)
				: store_wholes(to, to_type, wide.whole, is_unsigned, count);
}

/* What tokens and pixels go through, where every value fits. Returns false for any other pair. */
static bool convert_directly(void *restrict to, enum rf_dtype to_type, const uint8_t *restrict from,
			     enum rf_dtype from_type, size_t count)
{
	if (to_type == RF_INT64 && from_type < RF_UINT64) {
		widen_wholes(to, from, from_type, count);
		return true;
	}
	switch (from_type << 8 | to_type) {
	case RF_UINT16 << 8 | RF_INT32:
		WIDEN(uint16_t, (int32_t *)to, value);
	case RF_UINT8 << 8 | RF_FLOAT32:
		WIDEN(uint8_t, (float *)to, value);
	default:
		return false;
	}
	return true;
}

int convert_numbers(void *to, enum rf_dtype to_type, const void *from, enum rf_dtype from_type,
		    size_t count, bool exactly)
{
	int err = 0;

	if (convert_directly(to, to_type, from, from_type, count))
		return 0;
	for (size_t done = 0; err == 0 && done < count; done += CHUNK)
		err = convert_chunk((uint8_t *)to + done * rf_dtype_size(to_type), to_type,
				    (const uint8_t *)from + done * rf_dtype_size(from_type),
				    from_type, MIN(CHUNK, count - done), exactly);
	return err;
}

static bool is_word(const char *text, size_t size, const char *word)
{
	struct phrase given = { "" };

	memcpy(given.text, text, MIN(size, sizeof(given.text) - 1));
	return size == strlen(word) && same_text_in_any_case(given.text, word);
}

static bool is_space(char c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* Parsing has already rounded: perhaps a whole number's last digits away, or up to infinity. */
static bool has_lost_too_much(double real, enum rf_dtype to_type, const char *text, size_t size)
{
	if (!is_real(to_type))
		return fabs(real) >= 0x1p53;
	return isinf(real) && !memchr(text, 'n', size) && !memchr(text, 'N', size);
}

int convert_text(void *to, enum rf_dtype to_type, const char *text, size_t size, char decimal_mark)
{
	static const enum rf_dtype types[] = { [NUMBER_SIGNED] = RF_INT64,
					       [NUMBER_UNSIGNED] = RF_UINT64,
					       [NUMBER_REAL] = RF_FLOAT64,
					       [NUMBER_HUGE] = RF_FLOAT64 };
	struct number number = { NUMBER_REAL, .real = NAN };

	for (; size && is_space(*text); size--)
		text++;
	while (size && is_space(text[size - 1]))
		size--;
	if (!size && !is_real(to_type))
		return fail(EBADMSG,
			    "it is blank, which %s cannot hold (a float type makes it NaN)",
			    rf_dtype_name(to_type));
	if (size && number_parse(text, size, decimal_mark, &number) != size) {
		number = (struct number){ NUMBER_SIGNED, .whole = is_word(text, size, "true") };
		if (!number.whole && !is_word(text, size, "false"))
			return fail(EBADMSG, "'%.*s' isn't a number%s", (int)MIN(size, 40), text,
				    decimal_mark == '.' && memchr(text, ',', size)
					    ? " (if its comma is a decimal mark, set decimal=comma)"
					    : "");
	}
	if (types[number.kind] == RF_FLOAT64 && has_lost_too_much(number.real, to_type, text, size))
		return fail(EBADMSG, "%.*s doesn't fit %s", (int)MIN(size, 40), text,
			    rf_dtype_name(to_type));
	return convert_chunk(to, to_type, (const uint8_t *)&number.whole, types[number.kind], 1,
			     false);
}
