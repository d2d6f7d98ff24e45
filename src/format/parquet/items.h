/* From a data page's levels and values to a writer's items. */
#pragma once

#include "format/columnar/writer.h"
#include "format/parquet/encodings.h"

/* It is kept from page to page, since a row may go on in the next. */
struct assembler {
	struct scanner *scanner;
	struct column_writer *writer;
	struct runs repetitions, definitions;
	struct values values;
	uint32_t depth; /* the level of the last item, which begins as 0 in each row group */
	uint64_t rows;

	/* Without a copy: the page's values, and where they are in the file. */
	const uint8_t *page;
	uint64_t page_offset;
};

/* Takes that many levels, and the values among them. */
int assemble_page(struct assembler *assembler, uint64_t count);
