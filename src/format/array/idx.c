/* MNIST's IDX: two zero bytes, a type, a rank, big-endian extents, big-endian elements. */
#include "format/array/array.h"

static bool decode_type(uint8_t code, enum rf_dtype *dtype)
{
	static const struct {
		uint8_t code;
		enum rf_dtype dtype;
	} types[] = {
		{ 0x08, RF_UINT8 }, { 0x09, RF_INT8 },	  { 0x0b, RF_INT16 },
		{ 0x0c, RF_INT32 }, { 0x0d, RF_FLOAT32 }, { 0x0e, RF_FLOAT64 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (types[i].code == code) {
			*dtype = types[i].dtype;
			return true;
		}
	}
	return false;
}

static bool is_idx(const uint8_t *head, size_t size)
{
	enum rf_dtype dtype;

	return size >= 4 && !head[0] && !head[1] && decode_type(head[2], &dtype) && head[3] >= 1 &&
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
	decode_type(bytes[2], &array.dtype);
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
