/* The syntax of lists of ops: calls as in Python, such as `resize(32, max_size=64), flip`. */
#pragma once

#include "base/util.h"

#define WORD_MAX 48
#define MAX_NUMBERS 16
#define MAX_ARGUMENTS 10

/* A word, or else finite numbers. */
struct argument {
	char name[WORD_MAX]; /* empty if it is positional */
	char word[WORD_MAX];
	double numbers[MAX_NUMBERS];
	uint32_t count;
	const char *text; /* the value as it was written */
	int length;
};

struct call {
	char name[WORD_MAX];
	struct argument arguments[MAX_ARGUMENTS];
	uint32_t count;
	const char *inner; /* the calls that one_of or apply holds, or NULL */
	size_t inner_length;
};

/* Moves past a call and its comma. Returns 1, or 0 at the end of the text. */
int call_take(const char **text, struct call *call);

/* Moves past one value, leaving the argument's name as it is. */
int argument_take_value(const char **text, struct argument *argument);
