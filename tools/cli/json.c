#include "cli/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"
#include "base/utf8.h"

void json_text(const char *text, size_t length)
{
	putchar_unlocked('"');
	for (size_t at = 0; at < length;) {
		unsigned char byte = (unsigned char)text[at];
		size_t size = utf8_sequence_size((const uint8_t *)text + at, length - at);
		uint32_t code = utf8_code_point((const uint8_t *)text + at, MAX(size, 1));

		if (!size)
			fputs_unlocked("\\ufffd", stdout);
		else if (byte == '"' || byte == '\\')
			printf("\\%c", byte);
		else if (byte == '\n' || byte == '\t')
			printf("\\%c", byte == '\n' ? 'n' : 't');
		else if (utf8_is_control(code))
			printf("\\u%04x", code);
		else
			fwrite_unlocked(text + at, 1, size, stdout);
		at += MAX(size, 1);
	}
	putchar_unlocked('"');
}

void json_string(const char *string)
{
	json_text(string, strlen(string));
}

void json_key(const char *name, bool first)
{
	fputs_unlocked(first ? "" : ", ", stdout);
	json_string(name);
	fputs_unlocked(": ", stdout);
}

void json_optional_string(const char *name, const char *string)
{
	json_key(name, false);
	if (string && *string)
		json_string(string);
	else
		fputs_unlocked("null", stdout);
}

void json_optional_number(const char *name, bool is_known, int64_t number)
{
	json_key(name, false);
	printf(is_known ? "%ld" : "null", number);
}

/* The shortest text that reads back, as a double, to exactly this value. */
static void print_real(double value)
{
	char text[40];

	if (!isfinite(value)) {
		printf("%s%s", value < 0 ? "-" : "", isnan(value) ? "NaN" : "Infinity");
		return;
	}
	for (int digits = 15; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (strtod(text, NULL) == value)
			break;
	}
	printf("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

void json_number(enum rf_dtype dtype, const void *value)
{
	size_t unused_bits = 64 - 8 * rf_dtype_size(dtype);
	union {
		uint64_t bits;
		float single;
		double real;
	} number = { 0 };

	memcpy(&number, value, rf_dtype_size(dtype));
	if (dtype == RF_BOOL)
		fputs_unlocked(json_bool(number.bits), stdout);
	else if (dtype == RF_BFLOAT16)
		print_real(bfloat_to_float((uint16_t)number.bits));
	else if (dtype == RF_FLOAT16)
		print_real(half_to_float((uint16_t)number.bits));
	else if (dtype == RF_FLOAT32 || dtype == RF_FLOAT64)
		print_real(dtype == RF_FLOAT32 ? number.single : number.real);
	else if (dtype == RF_INT8 || dtype == RF_INT16 || dtype == RF_INT32 || dtype == RF_INT64)
		printf("%ld", (int64_t)(number.bits << unused_bits) >> unused_bits);
	else
		printf("%lu", number.bits);
}

void json_numbers(enum rf_dtype dtype, const void *values, uint64_t count)
{
	putchar_unlocked('[');
	for (uint64_t i = 0; i < count; i++) {
		fputs_unlocked(i ? ", " : "", stdout);
		json_number(dtype, (const uint8_t *)values + i * rf_dtype_size(dtype));
	}
	putchar_unlocked(']');
}
