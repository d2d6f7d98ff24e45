/* Matches a call's arguments to an op's parameters, as Python does. */
#pragma once

#include "op/arguments.h"

#define MAX_PARAMETERS 10

struct parameter {
	const char *name;
	const struct argument_type *type;
	size_t offset;
	const char *fallback; /* NULL if it is required; "none" leaves what is there */
};

/* A member of `struct arguments_type`, read as a `kind` from arguments.h. */
#define MEMBER_PARAMETER(arguments_type, member, kind, fallback) \
	{ #member, &kind##_type, offsetof(struct arguments_type, member), fallback }

/*
 * The list ends with one that has no name. Unless `chance` is NULL, the op also takes `p`. Messages
 * needn't name the op.
 */
int parameters_read(const struct parameter *parameters, const struct call *call, void *arguments,
		    double *chance);
