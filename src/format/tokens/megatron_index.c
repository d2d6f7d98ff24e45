#include "format/tokens/megatron_index.h"

#include <fcntl.h>
#include <limits.h>

#include "base/cleanup.h"
#include "format/sidecar.h"
#include "format/tokens/width.h"

#define MAGIC "MMIDIDX\0"
#define TORCHNET_MAGIC "TNTIDX\0\0"
#define MAGIC_SIZE 8

/* Megatron's header ends with a count of document boundaries, which fairseq's lacks. */
#define FAIRSEQ_HEADER 26
#define MEGATRON_HEADER 34
#define BYTES_PER_SEQUENCE 12

#define ENTRIES_PER_READ 4096

static bool is_index_magic(const uint8_t *head)
{
	return memcmp(head, MAGIC, MAGIC_SIZE) == 0 ||
	       memcmp(head, TORCHNET_MAGIC, MAGIC_SIZE) == 0;
}

bool megatron_has_index(const char *data)
{
	uint8_t head[MAGIC_SIZE];
	char path[PATH_MAX];
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped_fd int fd = -1;

	if (!text_ends_with(data, ".bin"))
		return false;
	snprintf(path, sizeof(path), "%.*s.idx", (int)strlen(data) - 4, data);
	fd = file_open(&file, path);
	return fd >= 0 && file_read(&file, fd, head, sizeof(head), 0) == 0 && is_index_magic(head);
}

static int read_entries(struct scanner *scanner, FILE *stream, void *to, size_t size, size_t count)
{
	if (fread(to, size, count, stream) == count)
		return scanner_heartbeat(scanner);
	return ferror(stream) ? fail_errno("cannot read it")
			      : fail(EBADMSG, "truncated while it was being read");
}

/* As Megatron and fairseq number them: see settle_type(). */
static int decode_type(uint8_t code, enum rf_dtype *dtype)
{
	static const enum rf_dtype dtypes[] = {
		[1] = RF_UINT8,	 [2] = RF_INT8,	   [3] = RF_INT16,   [4] = RF_INT32,
		[5] = RF_INT64,	 [6] = RF_FLOAT64, [7] = RF_FLOAT32, [8] = RF_UINT16,
		[9] = RF_UINT32, [10] = RF_UINT64,
	};

	if (!code || code >= ARRAY_SIZE(dtypes))
		return fail(ENOTSUP, "its type code is %u; ringfeed reads 1 to 10", code);
	*dtype = dtypes[code];
	return 0;
}

/* Only the index's size tells the layouts apart. Gives where the lengths start. */
static int find_layout(const uint8_t *header, uint64_t size, uint64_t *start)
{
	uint64_t sequences = load_u64(header + 18);
	uint64_t boundaries = load_u64(header + FAIRSEQ_HEADER);

	if (sequences <= (size - FAIRSEQ_HEADER) / BYTES_PER_SEQUENCE) {
		uint64_t rest = size - FAIRSEQ_HEADER - sequences * BYTES_PER_SEQUENCE;

		*start = rest ? MEGATRON_HEADER : FAIRSEQ_HEADER;
		if (!rest)
			return 0;
		/* A multimodal index ends with a byte for each sequence. */
		if (boundaries < rest / 8 &&
		    (rest == 8 + 8 * boundaries || rest == 8 + 8 * boundaries + sequences))
			return 0;
	}
	return fail(EBADMSG, "truncated or damaged: its %lu bytes don't suit its %lu sequences",
		    size, sequences);
}

/* Leaves the offsets counting tokens. */
static int add_up_lengths(struct scanner *scanner, FILE *stream, struct shard *shard)
{
	uint64_t *offsets = shard->offsets.at;
	int32_t lengths[ENTRIES_PER_READ];

	offsets[0] = 0;
	for (uint64_t i = 0; i < shard->count;) {
		size_t count = MIN(shard->count - i, ENTRIES_PER_READ);
		int err = read_entries(scanner, stream, lengths, sizeof(*lengths), count);

		if (err < 0)
			return err;
		for (const int32_t *length = lengths; length < lengths + count; length++, i++) {
			if (*length < 0)
				return fail(EBADMSG, "sequence %lu has a length of %d", i, *length);
			offsets[i + 1] = offsets[i] + (uint64_t)*length;
			if (offsets[i + 1] > scanner->file->size)
				return fail(EBADMSG,
					    "sequence %lu ends past the data's %lu bytes; is the "
					    "data truncated?",
					    i, scanner->file->size);
		}
	}
	return 0;
}

/*
 * DeepSpeed's 6, 7 and 8 are uint16, uint32 and uint64, and Megatron's forks disagree on which of 6
 * and 7 is which float. The width tells them all apart, but for a 7 of four bytes.
 */
static int settle_type(struct scanner *scanner, uint8_t code, uint64_t tokens, enum rf_dtype *dtype)
{
	static const struct {
		uint8_t code;
		enum rf_dtype dtype;
	} others[] = { { 6, RF_UINT16 }, { 6, RF_FLOAT32 }, { 7, RF_FLOAT64 }, { 8, RF_UINT64 } };
	uint64_t size = scanner->file->size;
	int err = 0;

	for (size_t i = 0; tokens && i < ARRAY_SIZE(others); i++)
		if (others[i].code == code && tokens * rf_dtype_size(others[i].dtype) == size)
			*dtype = others[i].dtype;
	if (code == 7 && tokens * 4 == size)
		err = token_type_of_words(scanner, dtype);
	return err < 0 ? fail_within(err,
				     "type code 7 is DeepSpeed's uint32 and Megatron's float32")
		       : 0;
}

static int check_total(uint64_t tokens, uint64_t size, enum rf_dtype dtype)
{
	uint64_t promised = tokens * rf_dtype_size(dtype);

	if (promised == size)
		return 0;
	return fail(EBADMSG, "its %lu %s tokens take %lu bytes, but the data has %lu%s", tokens,
		    rf_dtype_name(dtype), promised, size,
		    size < promised ? "; is the data truncated?" : "");
}

/* Turns the offsets into bytes. The index gives these too, which is the only check on a length. */
static int check_pointers(struct scanner *scanner, FILE *stream, struct shard *shard, size_t width)
{
	uint64_t *offsets = shard->offsets.at;
	uint64_t pointers[ENTRIES_PER_READ];

	for (uint64_t i = 0; i < shard->count;) {
		size_t count = MIN(shard->count - i, ENTRIES_PER_READ);
		int err = read_entries(scanner, stream, pointers, sizeof(*pointers), count);

		if (err < 0)
			return err;
		for (const uint64_t *pointer = pointers; pointer < pointers + count;
		     pointer++, i++) {
			if (*pointer != offsets[i])
				return fail(EBADMSG,
					    "it puts sequence %lu at offset %ld, but the lengths "
					    "before it end at %lu",
					    i, (int64_t)*pointer, offsets[i]);
			offsets[i + 1] *= width;
		}
	}
	return 0;
}

static int read_index(struct scanner *scanner, const struct sidecar *index, const uint8_t *header,
		      struct shard *shard, enum rf_dtype *dtype)
{
	uint64_t start;
	int err;

	if (memcmp(header, TORCHNET_MAGIC, MAGIC_SIZE) == 0)
		return fail(ENOTSUP, "it has the older TNTIDX layout, which ringfeed doesn't read; "
				     "preprocess the data with --dataset-impl mmap");
	if (index->size < FAIRSEQ_HEADER)
		return fail(EBADMSG, "truncated: it ends inside its header");
	if (load_u64(header + 9) != 1)
		return fail(ENOTSUP, "it is version %lu; ringfeed reads 1", load_u64(header + 9));
	err = decode_type(header[17], dtype) ?: find_layout(header, index->size, &start);
	if (err < 0)
		return err;
	if (fseek(index->stream, (long)start, SEEK_SET) < 0)
		return fail_errno("cannot read it");
	shard->count = load_u64(header + 18);
	return vec_resize(&shard->offsets, shard->count + 1)
		       ?: add_up_lengths(scanner, index->stream, shard)
		       ?: settle_type(scanner, header[17], shard->offsets.at[shard->count], dtype)
		       ?: check_total(shard->offsets.at[shard->count], scanner->file->size, *dtype)
		       ?: check_pointers(scanner, index->stream, shard, rf_dtype_size(*dtype));
}

int megatron_index(struct scanner *scanner, struct shard *shard, enum rf_dtype *dtype)
{
	scoped(sidecar_close) struct sidecar index = { 0 };
	uint8_t header[MEGATRON_HEADER] = { 0 };
	int err = sidecar_open(&index, scanner, ".idx", true);

	if (err <= 0)
		return err;
	err = read_entries(scanner, index.stream, header, 1, MIN(index.size, sizeof(header)));
	if (err == 0 && !is_index_magic(header))
		return 0;
	if (err == 0)
		err = read_index(scanner, &index, header, shard, dtype);
	return err < 0 ? fail_within(err, "its index, %s", index.path) : 1;
}
