#include "codec/media/framing.h"

#include "codec/codec.h"

/* A writer that cannot seek back leaves a size of at least this, or of 0. */
#define SIZE_WHEN_STREAMED 0x7fff0000

#define MAX_PARTS 64
#define OGG_HEADER 27
#define MAX_OGG_PAGE (OGG_HEADER + 255 + 255 * 255)
#define EBML_SEGMENT 0x18538067

struct head {
	uint8_t bytes[20];
};

/* Returns whether there are at least 8 bytes. Any that are missing read as zeroes. */
static int read_head(struct media_input *input, uint64_t at, struct head *head)
{
	long got;

	*head = (struct head){ 0 };
	got = media_read(input, head->bytes, sizeof(head->bytes), at);
	return got < 0 ? (int)got : got >= 8;
}

static bool is_tag(const struct head *head, size_t at, const char *tag)
{
	return memcmp(head->bytes + at, tag, 4) == 0;
}

static int check_end(const struct media_input *input, uint64_t at, uint64_t size)
{
	if (range_fits(at, size, input->size))
		return 0;
	return fail(EBADMSG, "it is truncated: it has %lu bytes, but should have at least %lu",
		    input->size, MAX(at + size, size));
}

/* Some writers count the header in the size of the data. */
static int check_wave(struct media_input *input)
{
	struct head head;
	uint64_t at = 12;
	int result = 0;

	for (int i = 0; i < MAX_PARTS && (result = read_head(input, at, &head)) > 0; i++) {
		uint64_t size = load_u32(head.bytes + 4);

		if (is_tag(&head, 0, "data"))
			return size >= SIZE_WHEN_STREAMED || size <= input->size
				       ? 0
				       : check_end(input, at + 8, size);
		at += 8 + align_up(size, 2);
	}
	return MIN(result, 0);
}

/* AVI and AIFF. Some writers count the first 8 bytes in the size. */
static int check_forms(struct media_input *input)
{
	struct head head;
	uint64_t at = 0;
	int result = 0;

	for (int i = 0; i < MAX_PARTS && (result = read_head(input, at, &head)) > 0; i++) {
		bool is_riff = is_tag(&head, 0, "RIFF");
		uint64_t size = is_riff ? load_u32(head.bytes + 4) : load_be32(head.bytes + 4);

		if ((!is_riff && !is_tag(&head, 0, "FORM")) || size >= SIZE_WHEN_STREAMED)
			return 0;
		if (at + size > input->size)
			return check_end(input, at + 8, size);
		at += 8 + align_up(size, 2);
	}
	return MIN(result, 0);
}

/* FFmpeg would make an index entry for each sample that this claims. */
static int check_sample_sizes(const struct media_input *input, const struct head *head)
{
	uint64_t each = load_be32(head->bytes + 12), count = load_be32(head->bytes + 16);

	if (MAX(each, 1) * count <= input->size)
		return 0;
	return fail(EBADMSG, "it is truncated: its index lists %lu packets, but it has %lu bytes",
		    count, input->size);
}

/* The boxes that lead to the sample sizes are entered, so one pass meets them all. */
static int check_boxes(struct media_input *input)
{
	struct head head;
	uint64_t at = 0;
	int result;

	while ((result = read_head(input, at, &head)) > 0) {
		uint64_t size = load_be32(head.bytes), header = size == 1 ? 16 : 8;
		bool is_entered = is_tag(&head, 4, "moov") || is_tag(&head, 4, "trak") ||
				  is_tag(&head, 4, "mdia") || is_tag(&head, 4, "minf") ||
				  is_tag(&head, 4, "stbl");

		size = size == 1 ? be64toh(load_u64(head.bytes + 8)) : size;
		if (is_tag(&head, 4, "stsz") && check_sample_sizes(input, &head) < 0)
			return -EBADMSG;
		if (size < header)
			return 0;
		if (size > input->size - at)
			return is_entered || is_tag(&head, 4, "mdat") || is_tag(&head, 4, "moof")
				       ? check_end(input, at, size)
				       : 0;
		at += is_entered ? header : size;
	}
	return result;
}

/* The header, and then the segment. A size of all ones is one that wasn't known. */
static int check_matroska(struct media_input *input)
{
	struct head head;
	uint64_t at = 0;
	int result = 0;

	for (int i = 0; i < 2 && (result = read_head(input, at, &head)) > 0 && head.bytes[4]; i++) {
		unsigned length = (unsigned)__builtin_clz(head.bytes[4]) - 23;
		uint64_t ones = (1ULL << 7 * length) - 1;
		uint64_t size = be64toh(load_u64(head.bytes + 4)) >> (64 - 8 * length) & ones;

		at += 4 + length;
		if (load_be32(head.bytes) == EBML_SEGMENT)
			return size == ones ? 0 : check_end(input, at, size);
		at += size;
	}
	return MIN(result, 0);
}

static int check_last_ogg_page(struct media_input *input)
{
	uint8_t tail[MAX_OGG_PAGE];
	uint64_t start = input->size - MIN(input->size, sizeof(tail));
	long got = media_read(input, tail, sizeof(tail), start);

	for (long at = got - 5; at >= 0; at--) {
		long segments = at + OGG_HEADER <= got ? tail[at + OGG_HEADER - 1] : 0;
		long size = OGG_HEADER + segments;

		if (memcmp(tail + at, "OggS", 5) != 0)
			continue;
		for (long i = at + OGG_HEADER; i < MIN(at + OGG_HEADER + segments, got); i++)
			size += tail[i];
		return check_end(input, start + (uint64_t)at, (uint64_t)size);
	}
	return (int)MIN(got, 0);
}

int framing_check(struct media_input *input)
{
	struct head head;
	int result = read_head(input, 0, &head);

	if (result <= 0)
		return result;
	if (is_tag(&head, 0, "RIFF") && is_tag(&head, 8, "WAVE"))
		return check_wave(input);
	if (is_tag(&head, 0, "RIFF") || is_tag(&head, 0, "FORM"))
		return check_forms(input);
	if (is_tag(&head, 0, "\x1a\x45\xdf\xa3"))
		return check_matroska(input);
	if (is_tag(&head, 0, "OggS"))
		return check_last_ogg_page(input);
	return is_tag(&head, 4, "ftyp") || is_tag(&head, 4, "moov") || is_tag(&head, 4, "mdat") ||
			       is_tag(&head, 4, "wide")
		       ? check_boxes(input)
		       : 0;
}
