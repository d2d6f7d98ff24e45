/* Random access, for tests of what a format holds. */
#pragma once

#include "support/files.h"
#include "support/trainer.h"

/* `sources` are separated by '|'; `settings` are as for options_from(). */
int try_open_dataset(const char *sources, const char *settings, struct rf_dataset **dataset);
struct rf_dataset *open_dataset(const char *sources, const char *settings);

/* The result of opening, and then of reading every sample. */
int try_reading(const char *sources, const char *settings);

struct sample_value {
	const void *data;
	size_t size;
	const char *type; /* "uint8[28,28]", "float32", "uint8[]" when ragged */
};

/* A copy that lasts until the test ends. */
struct sample_value read_value(struct rf_dataset *dataset, uint64_t index, const char *name);

void check_value(const char *file, int line, struct sample_value value, const char *type,
		 const void *data, size_t size);

#define assert_value(dataset, index, field, type, data, size) \
	check_value(__FILE__, __LINE__, read_value(dataset, index, field), type, data, size)

/* The expected value is an array of `element`, given by its initialisers. */
#define assert_array(dataset, index, field, type, element, ...) \
	assert_value(dataset, index, field, type, ((element[]){ __VA_ARGS__ }), \
		     sizeof((element[]){ __VA_ARGS__ }))

#define assert_bytes(dataset, index, field, literal) \
	assert_value(dataset, index, field, "uint8[]", literal, sizeof(literal) - 1)
