/* Walks a leaf's pages. Fields go by their numbers in parquet.thrift. */
#include <zlib.h>

#include "base/cleanup.h"
#include "format/columnar/decompress.h"
#include "format/parquet/items.h"

/* Old writers put whole values in a header, as its statistics. */
#define USUAL_HEADER 256
#define LARGEST_HEADER (16 * MIB)

enum page_type {
	DATA_PAGE = 0,
	DICTIONARY_PAGE = 2,
	DATA_PAGE_V2 = 3,
};

struct page {
	uint64_t type, size, stored_size;
	bool has_checksum;
	uint32_t checksum;
	uint64_t count, encoding;
	uint64_t definitions, repetitions; /* their sizes in version 2, and their encodings in 1 */
	bool is_compressed;
	uint64_t offset; /* of what follows the header */
};

struct page_reader {
	struct assembler assembler;
	enum compression compression;
	struct dictionary dictionary;
	byte_vec content;
	uint64_t bytes_read, bytes_made;
};

static void page_reader_free(struct page_reader *reader)
{
	vec_free(&reader->assembler.values.built);
	vec_free(&reader->dictionary.page);
	vec_free(&reader->dictionary.arrays);
	vec_free(&reader->content);
}

static void read_details(struct cursor *header, struct page *page, bool is_v2)
{
	thrift_each (field, header) {
		if (field.id == 1)
			page->count = thrift_count(header, field);
		else if (field.id == (is_v2 ? 4 : 2))
			page->encoding = thrift_count(header, field);
		else if (page->type != DICTIONARY_PAGE && field.id == (is_v2 ? 5 : 3))
			page->definitions = thrift_count(header, field);
		else if (field.id == (is_v2 ? 6 : 4))
			page->repetitions = thrift_count(header, field);
		else if (is_v2 && field.id == 7)
			page->is_compressed = thrift_flag(header, field);
		else
			thrift_skip(header, field);
	}
}

static void parse_header(struct cursor *header, struct page *page)
{
	*page = (struct page){ .is_compressed = true };
	thrift_each (field, header) {
		if (field.id == 1) {
			page->type = thrift_count(header, field);
		} else if (field.id == 2 || field.id == 3) {
			*(field.id == 2 ? &page->size : &page->stored_size) = thrift_count(header,
											   field);
		} else if (field.id == 4) {
			page->has_checksum = true;
			page->checksum = (uint32_t)thrift_integer(header, field);
		} else if ((field.id == 5 || field.id == 7 || field.id == 8) &&
			   thrift_struct(header, field)) {
			read_details(header, page, field.id == 8);
		} else {
			thrift_skip(header, field);
		}
	}
	if (MAX(page->size, page->stored_size) > INT32_MAX || page->count > INT32_MAX)
		cursor_fail(header);
}

static int read_header(struct scanner *scanner, uint64_t offset, struct page *page)
{
	uint64_t left = scanner->file->size - MIN(offset, scanner->file->size);

	for (size_t size = USUAL_HEADER; size <= LARGEST_HEADER && size / 16 < left; size *= 16) {
		const uint8_t *bytes;
		struct cursor header;
		int err = scanner_peek(scanner, offset, MIN(size, left), &bytes);

		if (err < 0)
			return err;
		header = (struct cursor){ bytes, bytes + MIN(size, left) };
		parse_header(&header, page);
		page->offset = offset + (size_t)(header.at - bytes);
		if (!header.has_failed)
			return 0;
	}
	return fail(EBADMSG, "its header is damaged");
}

/* Replaces what is stored with the content, of which `skipped` bytes have been taken before. */
static int unpack_rest(struct page_reader *reader, const struct page *page, uint64_t skipped,
		       struct cursor *rest)
{
	int err;

	if (reader->compression == COMPRESSION_NONE || !page->is_compressed)
		return 0;
	if (skipped > page->size)
		return fail(EBADMSG, "its header is damaged");
	err = decompress(reader->compression, rest->at, cursor_left(rest), page->size - skipped,
			 &reader->content);
	if (err < 0)
		return err;
	*rest = (struct cursor){ reader->content.at, reader->content.at + reader->content.count };
	reader->bytes_made += page->size;
	return reader->bytes_made > reader->assembler.writer->most_bytes
		       ? fail(EFBIG, "the pages unpack to over %d times the file", MAX_GROWTH)
		       : 0;
}

static int read_dictionary(struct page_reader *reader, const struct page *page, struct cursor rest)
{
	struct dictionary *dictionary = &reader->dictionary;

	if (page->encoding != ENCODING_PLAIN && page->encoding != ENCODING_PLAIN_DICTIONARY)
		return fail(ENOTSUP, "it is a dictionary in encoding %lu", page->encoding);
	dictionary->offset = page->offset;
	dictionary->count = dictionary->page.count = 0;
	return unpack_rest(reader, page, 0, &rest)
		       ?: vec_reserve(&dictionary->page, cursor_left(&rest) + 1)
		       ?: bytes_append(&dictionary->page, rest.at, cursor_left(&rest))
		       ?: dictionary_begin(dictionary, reader->assembler.values.column, page->count);
}

static int begin_levels(struct runs *runs, uint32_t highest, const struct page *page,
			uint64_t size_or_encoding, struct cursor *rest)
{
	uint64_t size = size_or_encoding;

	if (page->type == DATA_PAGE && highest && size_or_encoding != ENCODING_RLE)
		return fail(ENOTSUP, "its levels are in encoding %lu, which is obsolete",
			    size_or_encoding);
	if (page->type == DATA_PAGE)
		size = highest ? cursor_fixed(rest, 4) : 0;
	*runs = (struct runs){ cursor_split(rest, size),
			       highest ? 32 - (uint32_t)__builtin_clz(highest) : 0 };
	return rest->has_failed ? fail(EBADMSG, "its levels are damaged") : 0;
}

/* Version 2 leaves its levels uncompressed. */
static int read_data(struct page_reader *reader, const struct page *page, struct cursor rest)
{
	struct assembler *it = &reader->assembler;
	bool is_v2 = page->type == DATA_PAGE_V2;

	it->page = rest.at;
	it->page_offset = page->offset;
	return (is_v2 ? 0 : unpack_rest(reader, page, 0, &rest))
		       ?: begin_levels(&it->repetitions, it->writer->type->levels, page,
				       page->repetitions, &rest)
		       ?: begin_levels(&it->definitions, it->values.column->has_value, page,
				       page->definitions, &rest)
		       ?: (is_v2 ? unpack_rest(reader, page, page->definitions + page->repetitions, &rest)
				 : 0)
		       ?: values_begin(&it->values, page->encoding, rest)
		       ?: assemble_page(it, page->count);
}

static int read_page(struct page_reader *reader, uint64_t offset, struct page *page, uint64_t *left)
{
	struct scanner *scanner = reader->assembler.scanner;
	const uint8_t *bytes;
	int err = read_header(scanner, offset, page);

	if (err < 0)
		return err;
	/* Row groups that shared their pages could make a small file take hours. */
	reader->bytes_read += page->offset - offset + page->stored_size;
	if (!range_fits(page->offset, page->stored_size, scanner->file->size) ||
	    reader->bytes_read > scanner->file->size)
		return fail(EBADMSG, "it claims %lu bytes, which the file cannot hold",
			    page->stored_size);
	if ((err = scanner_peek(scanner, page->offset, page->stored_size, &bytes)) < 0)
		return err;
	if (page->has_checksum && crc32_z(0, bytes, page->stored_size) != page->checksum)
		return fail(EBADMSG, "its checksum is wrong");
	if (page->type == DICTIONARY_PAGE)
		return read_dictionary(reader, page,
				       (struct cursor){ bytes, bytes + page->stored_size });
	if (page->type != DATA_PAGE && page->type != DATA_PAGE_V2)
		return 0;
	if (page->count > *left)
		return fail(EBADMSG, "it claims %lu values, where the footer leaves it %lu",
			    page->count, *left);
	*left -= page->count;
	return read_data(reader, page, (struct cursor){ bytes, bytes + page->stored_size });
}

static int choose_compression(struct page_reader *reader, uint64_t codec)
{
	enum {
		LZO = 3
	};
	static const enum compression codecs[] = {
		COMPRESSION_NONE,	COMPRESSION_SNAPPY,
		COMPRESSION_GZIP,	[LZO + 1] = COMPRESSION_BROTLI,
		COMPRESSION_LZ4_HADOOP, COMPRESSION_ZSTD,
		COMPRESSION_LZ4_BLOCK,
	};

	if (codec == LZO || codec >= ARRAY_SIZE(codecs))
		return fail(ENOTSUP, "it is compressed with %s",
			    codec == LZO ? "LZO, which isn't read" : "an unknown codec");
	reader->compression = codecs[codec];
	return codec && !reader->assembler.writer->copy ? NOT_IN_PLACE : 0;
}

static int read_chunk(struct page_reader *reader, const struct column_chunk *chunk, uint64_t rows)
{
	struct assembler *assembler = &reader->assembler;
	uint64_t offset = chunk->offset, left = chunk->values;
	int err = choose_compression(reader, chunk->codec);

	if (!assembler->writer->type->levels && left != rows)
		return fail(EBADMSG, "a row group of %lu rows claims %lu values", rows, left);
	reader->dictionary.count = assembler->rows = assembler->depth = 0;
	while (err == 0 && left) {
		struct page page = { 0 };

		err = read_page(reader, offset, &page, &left);
		if (err < 0 && err != NOT_IN_PLACE)
			return fail_within(err, "the page at offset %lu", offset);
		if (assembler->rows > rows)
			break;
		offset = page.offset + page.stored_size;
	}
	if (err == 0 && assembler->rows != rows)
		return fail(EBADMSG,
			    "the pages at offset %lu don't hold their row group's %lu rows",
			    chunk->offset, rows);
	return err;
}

int parquet_read_chunk(struct scanner *scanner, const struct parquet_column *column,
		       const struct column_chunk *chunk, uint64_t rows,
		       struct column_writer *writer)
{
	scoped(page_reader_free) struct page_reader reader = {
		{ scanner, writer, .values = { column, &reader.dictionary } }
	};

	return read_chunk(&reader, chunk, rows);
}

int parquet_read_leaf(struct scanner *scanner, const struct columnar_file *base, size_t leaf,
		      struct column_writer *writer)
{
	const struct parquet_file *file = (const struct parquet_file *)base;
	scoped(page_reader_free) struct page_reader reader = {
		{ scanner, writer, .values = { &file->columns.at[leaf], &reader.dictionary } }
	};
	int err = 0;

	for (size_t group = 0; err == 0 && group < file->group_rows.count; group++)
		err = read_chunk(&reader, &file->chunks.at[group * base->leaves.count + leaf],
				 file->group_rows.at[group]);
	return err;
}
