#include "format/json/cursor.h"

#include <limits.h>

#define EXCERPT_MAX 20
#define EACH_BYTE(byte) (0x0101010101010101ULL * (byte))

/* What follows a backslash, and what the two stand for. */
static const uint8_t escapes[256] = {
	['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
	['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
};

int json_expected(const struct json_cursor *json, const char *what)
{
	size_t size = MIN((size_t)(json->end - json->at), EXCERPT_MAX);
	char excerpt[EXCERPT_MAX + 1] = "";

	if (!size)
		return fail(EBADMSG, "invalid JSON: the record ends where %s should be", what);
	for (size_t i = 0; i < size; i++)
		excerpt[i] = (char)(json->at[i] >= ' ' && json->at[i] < 0x7f ? json->at[i] : '?');
	return fail(EBADMSG, "invalid JSON at byte %td of the record: expected %s, found `%s`",
		    json->at - json->start + 1, what, excerpt);
}

static bool take_byte(struct json_cursor *json, uint8_t byte)
{
	bool found = json->at < json->end && *json->at == byte;

	json->at += found;
	return found;
}

static bool take_word(struct json_cursor *json, const char *word)
{
	while (*word && take_byte(json, (uint8_t)*word))
		word++;
	return !*word;
}

static bool take_digits(struct json_cursor *json)
{
	const uint8_t *first = json->at, *at = first;

	while (at < json->end && *at >= '0' && *at <= '9')
		at++;
	json->at = at;
	return at > first;
}

static bool skip_number(struct json_cursor *json)
{
	bool is_negative = take_byte(json, '-');

	if (take_byte(json, 'I'))
		return take_word(json, "nfinity");
	if (!is_negative && take_byte(json, 'N'))
		return take_word(json, "aN");
	if (!take_byte(json, '0') && !take_digits(json))
		return false;
	if (take_byte(json, '.') && !take_digits(json))
		return false;
	if (!take_byte(json, 'e') && !take_byte(json, 'E'))
		return true;
	if (!take_byte(json, '+'))
		take_byte(json, '-');
	return take_digits(json);
}

bool json_take_number(struct json_cursor *json, struct number *number)
{
	const uint8_t *first = json->at;
	size_t size = skip_number(json) ? (size_t)(json->at - first) : 0;

	return size && number_parse((const char *)first, size, '.', number) == size;
}

bool json_skip_real(struct json_cursor *json)
{
	struct json_cursor after = *json;

	if (!skip_number(&after) || !memchr(json->at, '.', (size_t)(after.at - json->at)))
		return false;
	*json = after;
	return true;
}

/* Eight bytes at a time, since a branch on each digit of a token id would often be mispredicted. */
size_t json_take_small_numbers(struct json_cursor *json, uint64_t *numbers, size_t most)
{
	const uint8_t *at = json->at, *end = json->end;
	size_t count = 0;

	while (count < most && end - at >= 10 && *at == ',') {
		const uint8_t *first = at + 1;
		uint64_t word, others;
		unsigned digits;

		if (*first == ' ')
			first++;
		word = load_u64(first) ^ EACH_BYTE('0');
		others = (word | (word + EACH_BYTE(0x76))) & EACH_BYTE(0x80);
		digits = others ? (unsigned)__builtin_ctzll(others) / 8 : 0;
		if (!digits || (first[digits] != ',' && first[digits] != ']') ||
		    (digits > 1 && *first == '0'))
			break;
		/* With zeroes in front, neighbours join up: into pairs, fours, then all eight. */
		word <<= 64 - 8 * digits;
		word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
		word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
		numbers[count++] = (word * 10000 + (word >> 32)) & 0xffffffff;
		at = first + digits;
	}
	json->at = at;
	return count;
}

/* The first quote, backslash or control character. */
static const uint8_t *find_special(const uint8_t *at, const uint8_t *end)
{
	typedef uint8_t block __attribute__((vector_size(16)));

	for (; end - at >= (ptrdiff_t)sizeof(block); at += sizeof(block)) {
		uint64_t halves[2];
		block bytes;

		memcpy(&bytes, at, sizeof(bytes));
		bytes = (block)((bytes == '"') | (bytes == '\\') | (bytes < ' '));
		memcpy(halves, &bytes, sizeof(halves));
		if (halves[0] | halves[1])
			return halves[0] ? at + __builtin_ctzll(halves[0]) / 8
					 : at + 8 + __builtin_ctzll(halves[1]) / 8;
	}
	while (at < end && *at != '"' && *at != '\\' && *at >= ' ')
		at++;
	return at;
}

static bool is_hex(uint8_t byte)
{
	return (uint8_t)(byte - '0') < 10 || (uint8_t)((byte | 0x20) - 'a') < 6;
}

static int skip_escape(struct json_cursor *json)
{
	if (json->at < json->end && escapes[*json->at]) {
		json->at++;
		return 0;
	}
	if (!take_byte(json, 'u'))
		return json_expected(json, "one of \"\\/bfnrtu after a backslash");
	for (int i = 0; i < 4; i++, json->at++)
		if (json->at == json->end || !is_hex(*json->at))
			return json_expected(json, "four hexadecimal digits after \\u");
	return 0;
}

int json_take_string(struct json_cursor *json, struct json_string *string)
{
	if (!take_byte(json, '"'))
		return json_expected(json, "a name in double quotes");
	*string = (struct json_string){ .text = json->at };
	for (;;) {
		int err;

		json->at = find_special(json->at, json->end);
		string->size = (size_t)(json->at - string->text);
		if (take_byte(json, '"'))
			return 0;
		if (!take_byte(json, '\\'))
			return json_expected(json,
					     json->at == json->end
						     ? "a closing quote"
						     : "an escape for this control character");
		string->has_escapes = true;
		err = skip_escape(json);
		if (err < 0)
			return err;
	}
}

int json_take_key(struct json_cursor *json, struct json_string *key)
{
	int err;

	json_peek(json);
	err = json_take_string(json, key);
	return err < 0 || json_take(json, ':') ? err : json_expected(json, "a colon");
}

static int skip_scalar(struct json_cursor *json)
{
	const uint8_t *first = json->at;
	struct json_string string;
	bool is_valid;

	switch (json_peek(json)) {
	case '"':
		return json_take_string(json, &string);
	case 't':
		is_valid = take_word(json, "true");
		break;
	case 'f':
		is_valid = take_word(json, "false");
		break;
	case 'n':
		is_valid = take_word(json, "null");
		break;
	default:
		is_valid = skip_number(json);
	}
	if (is_valid)
		return 0;
	if (json->at < json->end)
		json->at = first;
	return json_expected(json, "a value");
}

static int skip_nested(struct json_cursor *json, unsigned depth)
{
	bool is_object = *json->at == '{';
	uint8_t closing = is_object ? '}' : ']';

	if (depth >= JSON_NESTING_MAX)
		return fail(EBADMSG, "its JSON is nested deeper than the limit of %d",
			    JSON_NESTING_MAX);
	json->at++;
	if (json_take(json, closing))
		return 0;
	do {
		struct json_string key;
		int err = is_object ? json_take_key(json, &key) : 0;

		if (err < 0 || (err = json_skip_value(json, depth + 1)) < 0)
			return err;
	} while (json_take(json, ','));
	return json_take(json, closing)
		       ? 0
		       : json_expected(json, is_object ? "a comma or }" : "a comma or ]");
}

int json_skip_value(struct json_cursor *json, unsigned depth)
{
	return json_peek(json) == '{' || json_peek(json) == '[' ? skip_nested(json, depth)
								: skip_scalar(json);
}

static uint32_t hex_unit(const uint8_t *digits)
{
	uint32_t unit = 0;

	for (int i = 0; i < 4; i++)
		unit = unit << 4 | ((digits[i] & 0xfU) + (digits[i] >> 6) * 9U);
	return unit;
}

static uint8_t *append_utf8(uint8_t *to, uint32_t code)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int followers = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	*to++ = (uint8_t)(leads[followers] | code >> 6 * followers);
	while (followers--)
		*to++ = (uint8_t)(0x80 | (code >> 6 * followers & 0x3f));
	return to;
}

int json_unescape(struct json_string *string)
{
	const uint8_t *at = string->text, *end = at + string->size;
	uint8_t *to = (uint8_t *)string->text;

	if (!string->has_escapes)
		return 0;
	while (at < end) {
		uint32_t code, low;

		if (*at != '\\') {
			const uint8_t *escape = memchr(at, '\\', (size_t)(end - at));
			size_t run = (size_t)((escape ? escape : end) - at);

			memmove(to, at, run);
			to += run;
			at += run;
			continue;
		}
		if (at[1] != 'u') {
			*to++ = escapes[at[1]];
			at += 2;
			continue;
		}
		code = hex_unit(at + 2);
		at += 6;
		if (code >= 0xd800 && code < 0xe000) {
			low = end - at >= 6 && at[0] == '\\' && at[1] == 'u' ? hex_unit(at + 2) : 0;
			if (code >= 0xdc00 || low < 0xdc00 || low >= 0xe000)
				return fail(EBADMSG,
					    "\\u%04x is half of a surrogate pair, which "
					    "UTF-8 cannot hold",
					    code);
			code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
			at += 6;
		}
		to = append_utf8(to, code);
	}
	string->size = (size_t)(to - string->text);
	string->has_escapes = false;
	return 0;
}
