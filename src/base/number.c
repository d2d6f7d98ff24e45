#include "base/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* No double needs more to be rounded correctly, given a last digit that stands for the rest. */
#define MAX_DIGITS 780
#define MAX_EXPONENT 1000000000

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static size_t match_word(const char *text, size_t size, const char *word)
{
	size_t length = strlen(word);

	for (size_t i = 0; i < length; i++)
		if (i == size || (text[i] | 0x20) != word[i])
			return 0;
	return length;
}

static size_t parse_word(const char *text, size_t size, bool negative, struct number *number)
{
	size_t length = match_word(text, size, "nan");

	*number = (struct number){ NUMBER_REAL, .real = NAN };
	if (length)
		return length;
	number->real = negative ? -INFINITY : INFINITY;
	length = match_word(text, size, "infinity");
	return length ? length : match_word(text, size, "inf");
}

static size_t parse_exponent(const char *text, size_t size, int64_t *exponent)
{
	size_t at = 1 + (size > 1 && (text[1] == '-' || text[1] == '+'));

	if (at >= size || (text[0] | 0x20) != 'e' || !is_digit(text[at]))
		return 0;
	for (; at < size && is_digit(text[at]); at++)
		*exponent = MIN(*exponent * 10 + (text[at] - '0'), MAX_EXPONENT);
	*exponent = text[1] == '-' ? -*exponent : *exponent;
	return at;
}

/* With the decimal mark left out, strtod() has nothing to ask the locale. */
static double round_slowly(const char *digits, size_t size, int64_t exponent)
{
	char plain[MAX_DIGITS + 32];
	size_t count = 0;

	for (size_t i = 0; i < size; i++) {
		if (!is_digit(digits[i]) || (!count && digits[i] == '0'))
			continue;
		if (count < MAX_DIGITS) {
			plain[count++] = digits[i];
			continue;
		}
		exponent++;
		if (digits[i] != '0')
			plain[count - 1] = '1';
	}
	snprintf(plain + count, sizeof(plain) - count, "%se%ld", count ? "" : "0", exponent);
	return strtod(plain, NULL);
}

/* Both operands are exact, so the one operation rounds correctly. */
static bool round_quickly(uint64_t digits, int64_t exponent, double *real)
{
	static const double tens[] = { 1e0,  1e1,  1e2,	 1e3,  1e4,  1e5,  1e6,	 1e7,
				       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
				       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22 };
	uint64_t power = (uint64_t)labs(exponent);

	if (digits >> 53 || power >= ARRAY_SIZE(tens))
		return false;
	*real = exponent < 0 ? (double)digits / tens[power] : (double)digits * tens[power];
	return true;
}

size_t number_parse(const char *text, size_t size, char decimal_mark, struct number *number)
{
	bool negative = size && text[0] == '-';
	size_t start = negative || (size && text[0] == '+');
	size_t at = start, mark = SIZE_MAX, length;
	bool overflows = false;
	int64_t exponent = 0;
	uint64_t digits = 0;

	for (; at < size; at++) {
		if (is_digit(text[at]))
			overflows |= __builtin_mul_overflow(digits, 10, &digits) ||
				     __builtin_add_overflow(digits, text[at] - '0', &digits);
		else if (text[at] == decimal_mark && mark == SIZE_MAX)
			mark = at;
		else
			break;
	}
	if (at - start == (mark != SIZE_MAX)) {
		length = parse_word(text + start, size - start, negative, number);
		return length ? start + length : 0;
	}
	length = parse_exponent(text + at, size - at, &exponent);
	number->kind = mark == SIZE_MAX && !length ? NUMBER_HUGE : NUMBER_REAL;
	if (number->kind == NUMBER_HUGE && !overflows && (!negative || digits <= 1ULL << 63)) {
		number->kind = negative || digits <= INT64_MAX ? NUMBER_SIGNED : NUMBER_UNSIGNED;
		number->large = negative ? -digits : digits;
		return at;
	}
	exponent -= mark == SIZE_MAX ? 0 : (int64_t)(at - mark - 1);
	if (overflows || !round_quickly(digits, exponent, &number->real))
		number->real = round_slowly(text + start, at - start, exponent);
	number->real = negative ? -number->real : number->real;
	return at + length;
}
