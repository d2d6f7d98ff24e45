/* Writes ustar with fixed owners, modes and times, so that the same files give the same bytes. */
#include "format/tar/tar.h"

#define USTAR_SIZE_MAX (8 * GIB - 1)

static uint64_t write_zeroes(FILE *stream, uint64_t count)
{
	static const uint8_t block[TAR_BLOCK];

	for (uint64_t done = 0; done < count; done += TAR_BLOCK)
		fwrite(block, 1, MIN(count - done, TAR_BLOCK), stream);
	return count;
}

static uint64_t write_block(FILE *stream, struct tar_header header, char type, uint64_t size)
{
	header.type = type;
	strcpy(header.mode, "0000644");
	strcpy(header.user, "0000000");
	strcpy(header.group, "0000000");
	strcpy(header.modified, "00000000000");
	snprintf(header.size, sizeof(header.size), "%011lo", size > USTAR_SIZE_MAX ? 0 : size);
	memcpy(header.magic, TAR_POSIX_MAGIC, sizeof(header.magic));
	snprintf(header.checksum, sizeof(header.checksum), "%06o", tar_checksum(&header) & 0777777);
	header.checksum[7] = ' ';
	fwrite(&header, sizeof(header), 1, stream);
	return sizeof(header);
}

/* A long name is cut in two at a slash. False if none will do, and only its start is there. */
static bool set_name(struct tar_header *header, const char *name)
{
	size_t length = strlen(name);
	const char *slash = length > sizeof(header->name)
				    ? strchr(name + length - sizeof(header->name) - 1, '/')
				    : NULL;

	if (slash && slash > name && (size_t)(slash - name) <= sizeof(header->prefix)) {
		memcpy(header->prefix, name, (size_t)(slash - name));
		length -= (size_t)(slash + 1 - name);
		name = slash + 1;
	}
	memcpy(header->name, name, MIN(length, sizeof(header->name)));
	return length <= sizeof(header->name);
}

/* The number that begins a pax record counts its own digits. */
static void append_pax(char *records, size_t room, const char *key, const char *value)
{
	size_t rest = strlen(key) + strlen(value) + strlen(" =\n");
	size_t length = rest;

	while (length != rest + (size_t)snprintf(NULL, 0, "%zu", length))
		length++;
	text_append(records, room, "%zu %s=%s\n", length, key, value);
}

uint64_t tar_write_header(FILE *stream, const char *name, uint64_t size)
{
	struct tar_header header = { 0 };
	char pax[TAR_NAME_MAX + 64] = "";
	char digits[24];
	uint64_t added = 0;

	if (!set_name(&header, name))
		append_pax(pax, sizeof(pax), "path", name);
	if (size > USTAR_SIZE_MAX) {
		snprintf(digits, sizeof(digits), "%lu", size);
		append_pax(pax, sizeof(pax), "size", digits);
	}
	if (*pax) {
		added = write_block(stream, (struct tar_header){ .name = "././@PaxHeader" }, 'x',
				    strlen(pax));
		fputs(pax, stream);
		added += strlen(pax) + tar_write_padding(stream, strlen(pax));
	}
	return added + write_block(stream, header, '0', size);
}

uint64_t tar_write_padding(FILE *stream, uint64_t size)
{
	return write_zeroes(stream, align_up(size, TAR_BLOCK) - size);
}

uint64_t tar_write_end(FILE *stream, uint64_t size)
{
	return write_zeroes(stream,
			    divide_up(size + TAR_END_MARKER, TAR_BLOCKING) * TAR_BLOCKING - size);
}
