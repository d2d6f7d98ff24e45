/* What the linker puts in place of some of the library's functions: see WRAPPED in fuzz.mk. */
#include <zstd.h>

#include "batch/parser.h"
#include "format/columnar/decompress.h"
#include "format/columnar/writer.h"
#include "format/file_list.h"
#include "fuzz/fuzz.h"

/* Each input's files are new, and would cost a clock tick. */
WRAP(void, validators_settle, struct validators *validators, const struct file_version *version)
{
}

/* A few bytes may rightly unpack to 256 MiB, through a window of 2 GiB. */
WRAP(uint64_t, memfd_size_limit, void)
{
	return MIB;
}

WRAP(size_t, ZSTD_DCtx_setParameter, ZSTD_DCtx *decoder, ZSTD_dParameter parameter, int value)
{
	return 0;
}

WRAP(int, decompress, enum compression compression, const uint8_t *from, size_t size,
     uint64_t claimed, byte_vec *to)
{
	if (claimed > MIB && claimed <= most_decoded(size))
		return fail(EFBIG, "a page is too large to fuzz");
	return __real_decompress(compression, from, size, claimed, to);
}

/* A run of a few bytes may rightly stand for millions of these. */
static int check_is_small(const struct column_writer *writer)
{
	return writer->spent + writer->summary.rows > MIB
		       ? fail(EFBIG, "a column is too large to fuzz")
		       : 0;
}

WRAP(int, writer_add_list, struct column_writer *writer, uint32_t level)
{
	return check_is_small(writer) ?: __real_writer_add_list(writer, level);
}

WRAP(int, writer_add_null, struct column_writer *writer, uint32_t level)
{
	return check_is_small(writer) ?: __real_writer_add_null(writer, level);
}

/* An index may rightly say that a listed file has 2 GiB, and room is made for that. */
WRAP(int, file_list_check, const struct shard *shard)
{
	int err = __real_file_list_check(shard);

	for (uint64_t i = 0; err == 0 && i < shard->count; i++)
		if (sample_file(shard, i)->size > MIB)
			return fail(EFBIG, "a listed file is too large to fuzz");
	return err;
}

/* Lists and indexes name files, which mustn't be the machine's own. */
WRAP(int, openat, int folder, const char *name, int flags, int mode)
{
	if (is_confined(name))
		return __real_openat(folder, name, flags, mode);
	errno = ENOENT;
	return -1;
}

WRAP(int, file_open_or_folder, struct file *file, const char *path)
{
	return __real_file_open_or_folder(file, is_confined(path) ? path : "absent");
}

/* The scanner's window would hide a read past what was asked for, or after the next call. */
WRAP(int, scanner_peek, struct scanner *scanner, uint64_t offset, size_t length,
     const uint8_t **bytes)
{
	static void *copy;
	int err = __real_scanner_peek(scanner, offset, length, bytes);

	if (err < 0)
		return err;
	free(copy);
	copy = malloc(length);
	check(copy);
	*bytes = memcpy(copy, *bytes, length);
	return 0;
}

/* The padding after a lone record would hide a read past its end. */
WRAP(int, parser_take, struct parser *parser, const struct shard *shard, struct record record,
     size_t row)
{
	uint8_t *end = record.data + record.size;
	size_t padding = -(uintptr_t)end % LAYOUT_ALIGNMENT;
	int err;

	if (draft_samples(parser->draft) != 1 || parser->table->is_array)
		return __real_parser_take(parser, shard, record, row);
	__asan_poison_memory_region(end, padding);
	err = __real_parser_take(parser, shard, record, row);
	__asan_unpoison_memory_region(end, padding);
	return err;
}
