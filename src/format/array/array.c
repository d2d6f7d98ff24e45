#include "format/array/array.h"

#include "base/dtype.h"

/* Checked with empty extents left out, which would hide the others. */
#define SAMPLE_MAX ((uint64_t)1 << 38)

int array_open(const struct array *array, const struct scanner *scanner, struct shard *shard)
{
	struct field field = { .name = "data", .dtype = array->dtype };
	bool is_complex = dtype_is_complex(array->dtype);
	uint64_t present = scanner->file->size - array->start;
	uint64_t element = rf_dtype_size(array->dtype);
	uint64_t widest = element;
	bool overflows = false;
	uint64_t bytes;

	shard->count = array->ndim ? array->shape[0] : 1;
	shard->start = array->start;
	shard->stride = element;
	for (uint32_t dim = 1; dim < array->ndim; dim++) {
		field.shape[field.ndim++] = array->shape[dim];
		overflows |= __builtin_mul_overflow(widest, MAX(array->shape[dim], 1), &widest) ||
			     widest > SAMPLE_MAX;
		shard->stride *= array->shape[dim];
	}
	if (overflows || __builtin_mul_overflow(shard->stride, shard->count, &bytes) ||
	    shard->count > INT64_MAX)
		return fail(EBADMSG, "damaged header: its shape is impossibly large");
	if (present < bytes)
		return fail(EBADMSG,
			    "truncated at record %lu of %lu: it has %lu bytes, not the %lu that "
			    "its header promises",
			    present / shard->stride, shard->count, scanner->file->size,
			    array->start + bytes);
	if (present > bytes)
		return fail(
			EBADMSG,
			"%lu bytes at offset %lu follow the %lu records that its header promises",
			present - bytes, array->start + bytes, shard->count);
	shard->variant = array->big_endian && element > 1 ? (uint32_t)element >> is_complex : 0;
	return vec_push(&shard->fields, field);
}

static inline void reverse_each(struct record record, unsigned width)
{
	for (uint8_t *element = record.data; element + width <= record.data + record.size;
	     element += width) {
		uint64_t value = 0;

		memcpy(&value, element, width);
		value = __builtin_bswap64(value) >> (64 - 8 * width);
		memcpy(element, &value, width);
	}
}

int array_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	/* Constant widths let the compiler vectorise each loop. */
	if (shard->variant == 2)
		reverse_each(record, 2);
	else if (shard->variant == 4)
		reverse_each(record, 4);
	else if (shard->variant == 8)
		reverse_each(record, 8);
	return sink_put(sink, 0,
			(struct value){ record.data, record.size, shard->fields.at[0].dtype });
}
