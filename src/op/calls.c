#include "op/calls.h"

#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "base/number.h"
#include "format/words.h"

static void skip_spaces(const char **text)
{
	*text += strspn(*text, " \t\r\n");
}

static bool take_mark(const char **text, char mark)
{
	skip_spaces(text);
	if (**text != mark)
		return false;
	++*text;
	return true;
}

static int expected(const char *what, const char *text)
{
	skip_spaces(&text);
	if (!*text)
		return fail(EINVAL, "expected %s, but the text ends", what);
	return fail(EINVAL, "expected %s at '%.*s'", what, (int)strcspn(text, "\r\n"), text);
}

static bool is_letter(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/* A word that is too long is cut, and then matches nothing. */
static bool take_word(const char **text, char word[WORD_MAX])
{
	size_t length = 0;

	skip_spaces(text);
	if (!is_letter(**text))
		return false;
	for (; is_letter(**text) || (**text >= '0' && **text <= '9'); ++*text)
		if (length < WORD_MAX - 1)
			word[length++] = **text;
	word[length] = '\0';
	return true;
}

static bool take_real(const char **text, double *real)
{
	struct number number;

	skip_spaces(text);
	size_t length = number_parse(*text, strlen(*text), '.', &number);

	if (!length)
		return false;
	*text += length;
	*real = number.kind == NUMBER_SIGNED	 ? (double)number.whole
		: number.kind == NUMBER_UNSIGNED ? (double)number.large
						 : number.real;
	return true;
}

/* Ratios are customarily written as fractions, such as 3/4. */
static int take_number(const char **text, struct argument *argument)
{
	const char *next = *text;
	double number, divisor = 1;

	if (!take_real(&next, &number))
		return expected("a number", *text);
	*text = next;
	if (take_mark(&next, '/')) {
		if (!take_real(&next, &divisor))
			return expected("a number", next);
		*text = next;
	}
	if (divisor == 0 || !isfinite(number / divisor))
		return fail(EINVAL, "numbers must be finite");
	if (argument->count == MAX_NUMBERS)
		return fail(EINVAL, "a list holds at most %d numbers", MAX_NUMBERS);
	argument->numbers[argument->count++] = number / divisor;
	return 0;
}

static int take_list(const char **text, char closer, struct argument *argument)
{
	while (!take_mark(text, closer)) {
		int err = take_number(text, argument);

		if (err < 0)
			return err;
		if (!take_mark(text, ',') && **text != closer)
			return expected(closer == ']' ? "',' or ']'" : "',' or ')'", *text);
	}
	return 0;
}

static int take_quoted(const char **text, struct argument *argument)
{
	const char *start = (*text)++;
	size_t length = strspn(*text, NAME_CHARACTERS);

	snprintf(argument->word, WORD_MAX, "%.*s", (int)MIN(length, WORD_MAX), *text);
	*text += length;
	if (!length || length >= WORD_MAX || !take_mark(text, *start))
		return expected("one word in quotes", start);
	return 0;
}

int argument_take_value(const char **text, struct argument *argument)
{
	int err = 0;

	skip_spaces(text);
	argument->text = *text;
	if (take_mark(text, '['))
		err = take_list(text, ']', argument);
	else if (take_mark(text, '('))
		err = take_list(text, ')', argument);
	else if (**text == '\'' || **text == '"')
		err = take_quoted(text, argument);
	else if (!take_word(text, argument->word))
		err = take_number(text, argument);
	argument->length = (int)(*text - argument->text);
	return err;
}

static int take_argument(const char **text, struct argument *argument)
{
	const char *next = *text;

	if (take_word(&next, argument->name) && take_mark(&next, '='))
		*text = next;
	else
		argument->name[0] = '\0';
	return argument_take_value(text, argument);
}

static int take_arguments(const char **text, struct call *call)
{
	while (!take_mark(text, ')')) {
		if (!**text)
			return expected("')'", *text);
		if (call->count == MAX_ARGUMENTS)
			return fail(EINVAL, "too many arguments");
		int err = take_argument(text, &call->arguments[call->count++]);

		if (err < 0)
			return err;
		if (!take_mark(text, ',') && **text != ')')
			return expected("',' or ')'", *text);
	}
	return 0;
}

static bool begins_named_argument(const char *text)
{
	return take_word(&text, (char[WORD_MAX]){ 0 }) && take_mark(&text, '=');
}

/* They come before any argument. */
static void take_inner_calls(const char **text, struct call *call)
{
	call->inner = *text;
	for (size_t depth = 0; **text; ++*text) {
		if (!depth && (**text == ')' || begins_named_argument(*text)))
			break;
		depth += (**text == '(') - (**text == ')');
	}
	call->inner_length = (size_t)(*text - call->inner);
}

int call_take(const char **text, struct call *call)
{
	*call = (struct call){ 0 };
	if (!take_word(text, call->name))
		return **text ? expected("an op's name", *text) : 0;
	bool has_arguments = take_mark(text, '(');

	if (has_arguments && (same_text(call->name, "one_of") || same_text(call->name, "apply")))
		take_inner_calls(text, call);
	int err = has_arguments ? take_arguments(text, call) : 0;

	if (err == 0 && !take_mark(text, ',') && **text)
		err = expected("',' before the next op", *text);
	return err < 0 ? fail_within(err, "%s", call->name) : 1;
}
