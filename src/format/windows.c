#include "format/windows.h"

static bool is_run_of_tokens(const struct shard *shard)
{
	const struct field *field = shard->fields.at;

	return shard->format->is_stream ||
	       (shard->format->is_array && !shard->format->columnar && !field->ragged &&
		!field->ndim && field->dtype >= RF_UINT8 && field->dtype <= RF_INT64);
}

bool windows_cut(struct shard *shard, const struct rf_options *options)
{
	uint64_t window = (uint64_t)options->seq_len + 1;
	uint64_t step = (uint64_t)(options->stride == RF_AUTO ? options->seq_len : options->stride);
	struct field *field = shard->fields.at;
	uint64_t width, elements;

	if (!is_run_of_tokens(shard))
		return false;
	field->ragged = false;
	field->ndim = 1;
	field->shape[0] = window;
	width = rf_dtype_size(field->dtype);
	shard->start = shard_offset(shard, 0);
	elements = (shard_offset(shard, shard->count) - shard->start) / width;
	if (shard->offsets.capacity)
		vec_free(&shard->offsets);
	shard->offsets = (offset_vec){ 0 };
	shard->count = elements < window ? 0 : (elements - window) / step + 1;
	shard->stride = step * width;
	shard->length = window * width;
	return true;
}
