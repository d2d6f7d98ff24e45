#include "format/tar/member.h"

#include "base/text.h"

/* macOS keeps whole resource forks in pax headers. */
#define PAX_MAX (64 * MIB)

/* What the headers before a member's own say about it. */
struct overrides {
	bool has_name, has_size;
	uint64_t size;
};

static int peek(struct tar_reader *reader, uint64_t at, size_t length, const uint8_t **bytes)
{
	if (reader->scanner)
		return scanner_peek(reader->scanner, at, length, bytes);
	*bytes = reader->bytes + at;
	return 0;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool tar_number(const char *field, size_t size, uint64_t *number)
{
	const char *end = field + size;

	*number = 0;
	if ((uint8_t)*field == 0x80) {
		while (++field < end && *number >> 55 == 0)
			*number = *number << 8 | (uint8_t)*field;
		return field == end;
	}
	while (field < end && *field == ' ')
		field++;
	for (; field < end && *field >= '0' && *field <= '7'; field++)
		*number = *number << 3 | (uint64_t)(*field - '0');
	while (field < end && *field == ' ')
		field++;
	return field == end || !*field;
}

uint32_t tar_checksum(const struct tar_header *header)
{
	const uint64_t alternate = 0x00ff00ff00ff00ff;
	uint64_t lanes = 0;

	/* Four sums of 128 bytes each, none of which can outgrow its 16 bits. */
	for (size_t at = 0; at < TAR_BLOCK; at += 8) {
		uint64_t word = load_u64((const char *)header + at);

		lanes += (word & alternate) + (word >> 8 & alternate);
	}
	lanes -= (load_u64(header->checksum) & alternate) +
		 (load_u64(header->checksum) >> 8 & alternate);
	lanes = (lanes & 0x0000ffff0000ffff) + (lanes >> 16 & 0x0000ffff0000ffff);
	return (uint32_t)(lanes + (lanes >> 32) + ' ' * sizeof(header->checksum));
}

bool tar_header_is_sound(const struct tar_header *header)
{
	uint64_t stored, sum;

	if (!tar_number(header->checksum, sizeof(header->checksum), &stored) || !stored)
		return false;
	sum = tar_checksum(header);
	if (sum == stored)
		return true;
	/* Some old writers summed signed bytes. */
	for (size_t at = 0; at < TAR_BLOCK; at++)
		sum -= ((const uint8_t *)header)[at] >= 0x80 ? 256 : 0;
	return sum == stored;
}

static int set_name(struct tar_member *member, const char *name, size_t length)
{
	if (length > TAR_NAME_MAX)
		return fail(ENOTSUP, "a member's name has %zu bytes, over the limit of %d", length,
			    TAR_NAME_MAX);
	memcpy(member->name, name, length);
	member->name[length] = '\0';
	member->name_length = length;
	return 0;
}

static void take_plain_name(struct tar_member *member, const struct tar_header *header)
{
	char *to = member->name;

	if (header->prefix[0] && memcmp(header->magic, "ustar", 6) == 0) {
		to = mempcpy(to, header->prefix, strnlen(header->prefix, sizeof(header->prefix)));
		*to++ = '/';
	}
	to = mempcpy(to, header->name, strnlen(header->name, sizeof(header->name)));
	*to = '\0';
	member->name_length = (size_t)(to - member->name);
}

static int fail_sparse(void)
{
	return fail(ENOTSUP, "it has a sparse member; write the archive again without --sparse");
}

static bool take_decimal(const char **at, const char *end, uint64_t *number)
{
	const char *start = *at;

	for (*number = 0; *at < end && **at >= '0' && **at <= '9' && *number >> 59 == 0; ++*at)
		*number = *number * 10 + (uint64_t)(**at - '0');
	return *at > start;
}

static bool take_prefix(const char **at, const char *end, const char *prefix)
{
	size_t length = strlen(prefix);

	if ((size_t)(end - *at) < length || memcmp(*at, prefix, length) != 0)
		return false;
	*at += length;
	return true;
}

/* Each record is "N key=value\n", where N counts all of it. An empty value sets nothing. */
static int read_pax(const char *at, const char *end, struct tar_member *member,
		    struct overrides *overrides)
{
	while (at < end && *at) {
		const char *record = at, *stop;
		uint64_t length;
		int err = 0;

		if (!take_decimal(&at, end, &length) || length > (uint64_t)(end - record) ||
		    length < (uint64_t)(at - record) + 3 || *at++ != ' ')
			return fail(EBADMSG, "a pax header is malformed");
		stop = record + length - 1;
		if (*stop != '\n' || !memchr(at, '=', (size_t)(stop - at)))
			return fail(EBADMSG, "a pax header is malformed");
		if (take_prefix(&at, stop, "path=")) {
			overrides->has_name = at < stop;
			err = set_name(member, at, strnlen(at, (size_t)(stop - at)));
		} else if (take_prefix(&at, stop, "size=")) {
			overrides->has_size = take_decimal(&at, stop, &overrides->size);
			if (at < stop)
				err = fail(EBADMSG, "a pax header's size is malformed");
		} else if (take_prefix(&at, stop, "GNU.sparse.")) {
			err = fail_sparse();
		}
		if (err < 0)
			return err;
		at = stop + 1;
	}
	return 0;
}

static int read_extension(struct tar_reader *reader, char type, struct tar_member *member,
			  struct overrides *overrides)
{
	const uint8_t *bytes;
	const char *text;
	int err;

	if (member->size > PAX_MAX)
		return fail(ENOTSUP, "an extended header has %s, over the limit of %s",
			    size_phrase(member->size).text, size_phrase(PAX_MAX).text);
	if (type == 'K' || !member->size)
		return 0;
	err = peek(reader, member->data, member->size, &bytes);
	if (err < 0)
		return err;
	text = (const char *)bytes;
	if (type == 'L') {
		overrides->has_name = true;
		return set_name(member, text, strnlen(text, member->size));
	}
	err = read_pax(text, text + member->size, member, overrides);
	/* A record could then not be read without all that precedes it. */
	if (err == 0 && type == 'g' && (overrides->has_name || overrides->has_size))
		return fail(ENOTSUP, "a global pax header sets every member's name or size");
	return err;
}

static bool is_extension(char type)
{
	return type == 'x' || type == 'X' || type == 'L' || type == 'K' || type == 'g';
}

static int describe(struct tar_member *member, const struct tar_header *header,
		    const struct overrides *overrides)
{
	char type = header->type;

	if (type == 'S')
		return fail_sparse();
	if (type == 'M')
		return fail(ENOTSUP, "it is one volume of a multi-volume archive");
	if (!overrides->has_name)
		take_plain_name(member, header);
	if (overrides->has_size)
		member->size = overrides->size;
	if (!type && member->name_length && member->name[member->name_length - 1] == '/')
		type = '5';
	if (type >= '1' && type <= '6')
		member->size = 0;
	member->is_file = !type || type == '0' || type == '7';
	member->is_link = type == '1' || type == '2';
	return 0;
}

/* Returns 1 with the header at `member->header`, or 0 if the archive ends there. */
static int read_header(struct tar_reader *reader, struct tar_member *member,
		       const struct tar_header **header)
{
	size_t size = MIN(reader->end - member->header, TAR_BLOCK);
	const uint8_t *bytes = NULL;
	int err = size ? peek(reader, member->header, size, &bytes) : 0;

	if (err < 0)
		return err;
	if (is_zero(bytes, size) && member->header == member->start)
		return 0;
	if (size < TAR_BLOCK)
		return fail(ENODATA, "truncated: it ends within a member's header");
	*header = (const void *)bytes;
	if (!tar_header_is_sound(*header))
		return fail(EBADMSG, "a member's header fails its checksum");
	if (!tar_number((*header)->size, sizeof((*header)->size), &member->size))
		return fail(EBADMSG, "a member's size is malformed");
	member->data = member->header + TAR_BLOCK;
	return 1;
}

int tar_next(struct tar_reader *reader, struct tar_member *member)
{
	struct overrides overrides = { 0 };
	char type;

	member->start = member->header = reader->at;
	member->is_file = member->is_link = false;
	for (;;) {
		const struct tar_header *header;
		int err = read_header(reader, member, &header);

		if (err <= 0)
			return err;
		type = header->type;
		err = is_extension(type) ? 0 : describe(member, header, &overrides);
		if (err < 0)
			return err;
		if (!range_fits(member->data, align_up(member->size, TAR_BLOCK), reader->end))
			return fail(ENODATA,
				    "truncated: a member takes %lu bytes, but only %lu are there",
				    align_up(member->size, TAR_BLOCK), reader->end - member->data);
		err = is_extension(type) ? read_extension(reader, type, member, &overrides) : 0;
		if (err < 0)
			return err;
		/* A global header stands alone, as a member that is no file. */
		if (!is_extension(type) || type == 'g')
			break;
		member->header = member->data + align_up(member->size, TAR_BLOCK);
	}
	reader->at = member->data + align_up(member->size, TAR_BLOCK);
	return 1;
}

int tar_skip_zeroes(struct tar_reader *reader)
{
	while (reader->at < reader->end) {
		size_t size = MIN(reader->end - reader->at, TAR_BLOCK);
		const uint8_t *bytes;
		int err = peek(reader, reader->at, size, &bytes);

		if (err < 0 || !is_zero(bytes, size))
			return err;
		reader->at += size;
	}
	return 0;
}
