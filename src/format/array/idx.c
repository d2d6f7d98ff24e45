/* MNIST's IDX: two zero bytes, a type, a rank, big-endian extents, big-endian elements. */
#include "format/array/array.h"

/* RF_BOOL, which IDX lacks, for a code that stands for none. */
static const enum rf_dtype dtypes[256] = {
	[0x08] = RF_UINT8, [0x09] = RF_INT8,	[0x0b] = RF_INT16,
	[0x0c] = RF_INT32, [0x0d] = RF_FLOAT32, [0x0e] = RF_FLOAT64,
};

static bool is_idx(const uint8_t *head, size_t size)
{
	return size >= 4 && !head[0] && !head[1] && dtypes[head[2]] != RF_BOOL && head[3] >= 1 &&
	       head[3] <= RF_MAX_DIMS + 1;
}

static bool idx_probe(const struct probe_data *probe)
{
	return is_idx(probe->head, probe->size);
}

static int index_idx(struct scanner *scanner, struct shard *shard)
{
	struct array array = { .big_endian = true };
	const uint8_t *bytes;
	int err = scanner_peek(scanner, 0, 4, &bytes);

	if (err < 0)
		return err;
	if (!is_idx(bytes, 4))
		return fail(EBADMSG, "not in the idx format: it doesn't begin with that header");
	array.dtype = dtypes[bytes[2]];
	array.ndim = bytes[3];
	array.start = 4 + 4 * (uint64_t)array.ndim;
	err = scanner_peek(scanner, 4, array.start - 4, &bytes);
	if (err < 0)
		return err;
	for (size_t dim = 0; dim < array.ndim; dim++)
		array.shape[dim] = be32toh(load_u32(bytes + 4 * dim));
	return array_open(&array, scanner, shard);
}

const struct format_ops format_idx = { "idx", idx_probe, index_idx, array_parse, .is_array = true };
