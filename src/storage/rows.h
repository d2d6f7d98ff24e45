/*
 * A column of a row group, as the fetcher decodes it: the records, whatever else the format wants,
 * and then a mark for each row and one for the end. A mark is twice the record's offset, plus a
 * flag. A record is read with one more byte, which is that flag.
 */
#pragma once

#include "io/file.h"

struct row_place {
	uint64_t offset, size;
	bool flag;
};

static inline uint64_t row_marks_size(uint64_t rows)
{
	return (rows + 1) * sizeof(uint64_t);
}

static inline int row_place_between(const uint64_t marks[2], uint64_t size, struct row_place *place)
{
	*place = (struct row_place){ marks[0] / 2, marks[1] / 2 - marks[0] / 2, marks[0] % 2 };
	return range_fits(place->offset, place->size, size) && place->size < INT32_MAX - 1
		       ? 0
		       : fail(EIO, "a decoded row group is damaged");
}

/* `fd` has the `size` bytes of a group of `rows`. */
static inline int row_place_read(int fd, uint64_t size, uint64_t rows, uint64_t row,
				 struct row_place *place)
{
	uint64_t marks[2] = { UINT64_MAX };

	if (row < rows && row_marks_size(rows) <= size)
		read_fully(fd, marks, sizeof(marks), size - row_marks_size(rows - row));
	return row_place_between(marks, size, place);
}
