/* The index that DALI and the tfrecord package write: a line of "offset size" for each record. */
#include "format/tfrecord/tfrecord.h"

#define SPOT_CHECKS 32

/* Returns 1, or 0 for a RecordIO index: a .rec of the same name may lie beside the file. */
static int read_offsets(struct scanner *scanner, FILE *stream, offset_vec *offsets)
{
	uint64_t end = 0;
	char line[128];

	for (uint64_t number = 1; fgets_unlocked(line, sizeof(line), stream); number++) {
		const char *at = line + strspn(line, " \r\n");
		uint64_t offset, size;
		int err = 0;

		if (!*at)
			continue;
		if (number == 1 && strchr(line, '\t'))
			return 0;
		if (!text_take_number(&at, &offset) || *at++ != ' ' ||
		    !text_take_number(&at, &size) || at[strspn(at, " \r\n")])
			return fail(EILSEQ, "line %lu isn't an offset and a size", number);
		if (offset != end)
			return fail(EILSEQ, "line %lu gives offset %lu, where %lu comes next",
				    number, offset, end);
		if (size < TFRECORD_FRAMING || size > INT64_MAX - end)
			return fail(EILSEQ, "line %lu gives a size that no record has", number);
		end += size;
		if (number % 4096 == 0)
			err = scanner_heartbeat(scanner);
		if (err < 0 || (err = vec_push(offsets, offset)) < 0)
			return err;
	}
	if (ferror(stream))
		return fail(EILSEQ, "cannot read it: %s", strerror(errno));
	return vec_push(offsets, end) < 0 ? -ENOMEM : 1;
}

/* Reading every header would cost as much as having no index. Each read checks its own record. */
static int spot_check(struct scanner *scanner, const uint64_t *offsets, size_t count)
{
	size_t checks = scanner_spot_checks(scanner, SPOT_CHECKS, count);
	size_t sound = 0;

	for (size_t i = 0; i < checks; i++) {
		const uint64_t *bounds = offsets + spread_pick(i, checks, count);
		const uint8_t *header;
		int err = scanner_peek(scanner, bounds[0], TFRECORD_HEADER, &header);

		if (err < 0)
			return err;
		/* Damage to the data explains a few of these. */
		if (!tfrecord_header_is_sound(header))
			continue;
		if (load_u64(header) != bounds[1] - bounds[0] - TFRECORD_FRAMING)
			return fail(EILSEQ, "it has the wrong size for the record at offset %lu",
				    bounds[0]);
		sound++;
	}
	return sound * 2 < checks ? fail(EILSEQ, "most records aren't where it says") : 0;
}

/* Fails with -EILSEQ if the index is at fault, and -ENODATA if the data is. */
static int check_offsets(struct scanner *scanner, const offset_vec *offsets)
{
	uint64_t size = scanner->file->size, end = offsets->at[offsets->count - 1];
	size_t present = offsets->count - 1;
	int err;

	while (present && !range_fits(offsets->at[present - 1], TFRECORD_HEADER, size))
		present--;
	err = spot_check(scanner, offsets->at, present);
	if (err == 0 && end < size)
		return fail(EILSEQ, "it stops at offset %lu, before the file does", end);
	if (err == 0 && end > size)
		return fail(ENODATA, "%zu records in %lu bytes, but the file has %lu bytes",
			    offsets->count - 1, end, size);
	return err;
}

int tfrecord_load_sidecar(struct scanner *scanner, FILE *stream, struct shard *shard)
{
	int result = read_offsets(scanner, stream, &shard->offsets);

	if (result <= 0)
		return result;
	return check_offsets(scanner, &shard->offsets) ?: 1;
}
