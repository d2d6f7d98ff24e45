/* Growable arrays. A zeroed one is empty. Growing moves the items. */
#pragma once

#include <stdlib.h>

#include "base/error.h"

#define VEC(type) \
	struct { \
		type *at; \
		size_t count; \
		size_t capacity; \
	}

int vec_grow(void *items_address, size_t *capacity, size_t wanted, size_t item_size);

/* These three return 0 or -ENOMEM. */
#define vec_reserve(vec, wanted) \
	((wanted) <= (vec)->capacity \
		 ? 0 \
		 : vec_grow((void *)&(vec)->at, &(vec)->capacity, wanted, sizeof(*(vec)->at)))

#define vec_resize(vec, wanted) \
	(vec_reserve(vec, wanted) < 0 ? -ENOMEM : ((vec)->count = (wanted), 0))

#define vec_push(vec, ...) \
	(vec_reserve(vec, (vec)->count + 1) < 0 ? -ENOMEM \
						: ((vec)->at[(vec)->count++] = (__VA_ARGS__), 0))

/* Removes the item that `item` points to, keeping the order of the rest. */
#define vec_remove(vec, item) \
	memmove((void *)(item), (void *)((item) + 1), \
		(size_t)((vec)->at + --(vec)->count - (item)) * sizeof(*(vec)->at))

#define vec_each(item, vec) \
	for (__auto_type(item) = (vec)->at; (item) && (item) < (vec)->at + (vec)->count; (item)++)

#define vec_free(vec) \
	(free((void *)(vec)->at), (vec)->at = NULL, (vec)->count = 0, (vec)->capacity = 0)

typedef VEC(uint8_t) byte_vec;
typedef VEC(char *) string_vec;

int bytes_append(byte_vec *bytes, const void *data, size_t size);
void bytes_free(byte_vec *bytes);

static inline bool same_bytes(const byte_vec *a, const byte_vec *b)
{
	return a->count == b->count && (!a->count || memcmp(a->at, b->at, a->count) == 0);
}

/* Appends a new string, which the vector owns. */
int strings_add(string_vec *strings, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends the items of a comma-separated list, without the spaces around them. */
int strings_split(string_vec *strings, const char *list);
void strings_free(string_vec *strings);

/* By bytes, which is how Python's sorted() orders UTF-8, whatever the locale. */
void strings_sort(string_vec *strings);
void strings_sort_unique(string_vec *strings);
long strings_search(const string_vec *sorted, const char *string); /* -1 if it is absent */
