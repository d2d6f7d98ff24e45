/* Whether the .lst that a .rec was packed from still says the same. */
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "format/recordio/recordio.h"

/* `line` is an id, labels and a path. im2rec keeps only the first label unless told to pack all. */
static bool record_matches(int fd, uint64_t offset, const char *line)
{
	struct image_header header;
	char *rest;

	offset += RECORDIO_PART_HEADER;
	if (pread(fd, &header, sizeof(header), (off_t)offset) != sizeof(header) ||
	    strtoull(line, &rest, 10) != header.id)
		return false;
	offset += sizeof(header);
	for (uint32_t i = 0; i < MAX(header.labels, 1); i++, offset += sizeof(float)) {
		struct number listed;
		size_t size;

		if (header.labels &&
		    pread(fd, &header.label, sizeof(float), (off_t)offset) != sizeof(float))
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

static bool skip_record(int fd, uint64_t *offset)
{
	uint8_t bytes[RECORDIO_PART_HEADER];

	while (pread(fd, bytes, sizeof(bytes), (off_t)*offset) == sizeof(bytes)) {
		*offset += part_extent(part_decode(bytes));
		if (part_ends_record(part_decode(bytes)))
			return true;
	}
	return false;
}

bool recordio_matches_list(const char *path, const char *list)
{
	scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
	scoped_stream FILE *stream = fopen(list, "re");
	scoped_free char *line = NULL;
	uint64_t offset = 0;
	size_t room = 0;

	if (fd < 0 || !stream)
		return false;
	while (getline(&line, &room, stream) > 0)
		if (line[strspn(line, " \t\r\n")] &&
		    !(record_matches(fd, offset, line) && skip_record(fd, &offset)))
			return false;
	return !skip_record(fd, &offset);
}
