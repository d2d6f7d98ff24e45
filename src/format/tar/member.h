/* Walks the members of a tar archive: v7, ustar, pax and GNU. */
#pragma once

#include "format/scanner.h"

#define TAR_BLOCK 512
#define TAR_END_MARKER KIB
#define TAR_BLOCKING (10 * KIB) /* tar and Python pad an archive to a multiple of this */
#define TAR_NAME_MAX 4096

struct tar_header {
	char name[100];
	char mode[8], user[8], group[8];
	char size[12], modified[12];
	char checksum[8];
	char type;
	char link[100];
	char magic[8];
	char user_name[32], group_name[32];
	char major[8], minor[8];
	char prefix[155];
	char padding[12];
};

/* With the version. GNU's differs, and has other things where the prefix is. */
#define TAR_POSIX_MAGIC "ustar\00000"

struct tar_member {
	uint64_t start;	 /* of its first header, which may be a pax or long-name one */
	uint64_t header; /* of the last that was read, even by a walk that failed */
	uint64_t data, size;
	bool is_file, is_link;
	size_t name_length;
	char name[TAR_NAME_MAX + 1];
};

/* Reads the archive from `at` to `end`, through `scanner` or else from `bytes`. */
struct tar_reader {
	struct scanner *scanner;
	const uint8_t *bytes;
	uint64_t at, end;
};

/*
 * Returns 1 and moves past a member, or 0 at a block of zeroes or the end. Fails with -EBADMSG for
 * damage, -ENODATA if the member runs past the end, and -ENOTSUP; the reader then stays put.
 */
int tar_next(struct tar_reader *reader, struct tar_member *member);

/* Moves to the next block that isn't all zeroes, or to the end. */
int tar_skip_zeroes(struct tar_reader *reader);

uint32_t tar_checksum(const struct tar_header *header);
bool tar_header_is_sound(const struct tar_header *header);
bool tar_number(const char *field, size_t size, uint64_t *number);
