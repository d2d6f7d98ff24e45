/*
 * A library that is loaded when its first file or URL comes, so that nothing else needs it.
 * Its absence is -ELIBACC, and not damage, which `on_error` would let pass.
 */
#pragma once

#include "base/error.h"
#include "libraries.h"

struct library_function {
	const char *name;
	void *pointer_address;
};

struct library {
	const char *purpose, *soname;
	const struct library_function *functions; /* up to one with no name */
	void (*set_up)(void);			  /* may be NULL */
	_Atomic bool is_loaded;
};

/* For a list of functions: the members of a struct named `lib`, and the entries that fill them. */
#define LIBRARY_POINTER(function) __typeof__(function) *(function);
#define LIBRARY_FUNCTION(function) { #function, (void *)&lib.function },

/* Any thread. The library stays for the life of the process. */
int library_load(struct library *library);

#define fail_built_without(purpose, library) \
	fail(ELIBACC, \
	     purpose " need " library ", and ringfeed was built without it: install its " \
		     "headers (" library "-dev on Debian and Ubuntu) and build ringfeed again")
