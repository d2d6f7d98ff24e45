#include "format/recordio/recordio.h"

static uint64_t write_part(FILE *stream, enum part_kind kind, const uint8_t *data, size_t length)
{
	const uint32_t header[] = { RECORDIO_MAGIC,
				    (uint32_t)kind << RECORDIO_LENGTH_BITS | (uint32_t)length };

	fwrite(header, sizeof(header), 1, stream);
	fwrite(data, 1, length, stream);
	fwrite("\0\0\0", 1, align_up(length, 4) - length, stream);
	return sizeof(header) + align_up(length, 4);
}

int recordio_write(FILE *stream, const uint8_t *payload, size_t size, uint64_t *offset)
{
	size_t start = 0;

	if (size >> RECORDIO_LENGTH_BITS)
		return fail(EFBIG, "a RecordIO record must be under 512 MiB");
	for (size_t at = 0; at + 4 <= size; at += 4) {
		if (load_u32(payload + at) == RECORDIO_MAGIC) {
			*offset += write_part(stream, start ? PART_MIDDLE : PART_FIRST,
					      payload + start, at - start);
			start = at + 4;
		}
	}
	*offset += write_part(stream, start ? PART_LAST : PART_WHOLE, payload + start,
			      size - start);
	return 0;
}
