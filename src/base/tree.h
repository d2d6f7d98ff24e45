/* The C library's search trees, and orders for nodes that begin with their key. */
#pragma once

/* Its hash table has a struct of a name that a catalog needs. */
#define entry hash_table_entry
#include <search.h>
#undef entry

#include "base/util.h"

static inline int compare_leading_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static inline int compare_leading_pointers(const void *a, const void *b)
{
	const void *left = *(const void *const *)a, *right = *(const void *const *)b;

	return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}
