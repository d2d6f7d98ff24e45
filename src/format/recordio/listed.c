/* Whether the .lst that a .rec was packed from still says the same. */
#include "base/cleanup.h"
#include "base/number.h"
#include "format/recordio/recordio.h"
#include "io/stream.h"

static bool read_at(FILE *records, uint64_t offset, void *to, size_t size)
{
	return fseeko(records, (off_t)offset, SEEK_SET) == 0 && fread(to, size, 1, records) == 1;
}

/* `line` is an id, labels and a path. im2rec keeps only the first label unless told to pack all. */
static bool record_matches(FILE *records, uint64_t offset, const char *line)
{
	struct image_header header;
	char *rest;

	offset += RECORDIO_PART_HEADER;
	if (!read_at(records, offset, &header, sizeof(header)) ||
	    strtoull(line, &rest, 10) != header.id)
		return false;
	offset += sizeof(header);
	for (uint32_t i = 0; i < MAX(header.labels, 1); i++, offset += sizeof(float)) {
		struct number listed;
		size_t size;

		if (header.labels && !read_at(records, offset, &header.label, sizeof(float)))
			return false;
		rest += strspn(rest, " \t");
		size = number_parse(rest, strlen(rest), '.', &listed);
		if (!size || header.label != (listed.kind == NUMBER_SIGNED ? (float)listed.whole
									   : (float)listed.real))
			return false;
		rest += size;
	}
	return true;
}

static bool skip_record(FILE *records, uint64_t *offset)
{
	uint8_t bytes[RECORDIO_PART_HEADER];

	while (read_at(records, *offset, bytes, sizeof(bytes))) {
		*offset += part_extent(part_decode(bytes));
		if (part_ends_record(part_decode(bytes)))
			return true;
	}
	return false;
}

bool recordio_matches_list(const char *path, const char *list)
{
	scoped_stream FILE *records = NULL;
	scoped_stream FILE *stream = NULL;
	scoped_free char *line = NULL;
	uint64_t offset = 0;
	size_t room = 0;

	if (stream_open(path, &records) < 0 || stream_open(list, &stream) < 0)
		return false;
	while (getline(&line, &room, stream) > 0)
		if (line[strspn(line, " \t\r\n")] &&
		    !(record_matches(records, offset, line) && skip_record(records, &offset)))
			return false;
	return !skip_record(records, &offset);
}
