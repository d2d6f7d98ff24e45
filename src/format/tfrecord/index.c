/* Finds a TFRecord file's records by hopping from header to header. */
#include "format/tfrecord/tfrecord.h"
#include "format/words.h"

/* A payload may hold records of its own, which look like the end of a damaged one. */
#define MAX_FALSE_ENDS 256

#define CHECKSUM_PIECE (256 * KIB)

struct walk {
	struct scanner *scanner;
	offset_vec *offsets;
	uint64_t largest;	       /* of the sound records */
	uint64_t worst_at, worst_size; /* of the stretches that may hide several */
	bool is_cut_short;
};

/* Fails with -EBADMSG for a damaged header, and -ENODATA if the file ends first. */
static int find_record_end(struct scanner *scanner, uint64_t at, uint64_t *end)
{
	uint64_t left = scanner->file->size - at;
	const uint8_t *header;
	int err;

	if (left < TFRECORD_FRAMING)
		return fail(ENODATA, "truncated: the file ends after %lu bytes of it", left);
	err = scanner_peek(scanner, at, TFRECORD_HEADER, &header);
	if (err < 0)
		return err;
	if (!tfrecord_header_is_sound(header))
		return fail(EBADMSG, "its length fails its checksum%s",
			    at ? "" : "; is it a TFRecord file?");
	if (load_u64(header) > left - TFRECORD_FRAMING)
		return fail(ENODATA, "truncated: it claims %lu bytes, but the file ends after %lu",
			    load_u64(header), left - TFRECORD_HEADER);
	*end = at + TFRECORD_FRAMING + load_u64(header);
	return 0;
}

/* The first sound header at or after `*at`, or the file's size. */
static int find_header(struct scanner *scanner, uint64_t *at)
{
	for (; range_fits(*at, TFRECORD_HEADER, scanner->file->size); ++*at) {
		const uint8_t *header;
		int err = scanner_peek(scanner, *at, TFRECORD_HEADER, &header);

		if (err < 0 || (load_u64(header) <= RECORD_MAX && tfrecord_header_is_sound(header)))
			return err;
	}
	*at = scanner->file->size;
	return 0;
}

static int extend_checksum(struct scanner *scanner, uint64_t *at, uint64_t end, uint32_t *crc)
{
	while (*at < end) {
		size_t size = MIN(end - *at, CHECKSUM_PIECE);
		const uint8_t *bytes;
		int err = scanner_peek(scanner, *at, size, &bytes);

		if (err < 0)
			return err;
		*crc = crc32c(*crc, bytes, size);
		*at += size;
	}
	return 0;
}

/*
 * Finds where a record with a damaged header ends. Returns 1 if its length or its payload's
 * checksum still shows that, or else 0 with the next header.
 */
static int find_damage_end(struct scanner *scanner, uint64_t at, uint64_t *end)
{
	uint64_t summed = at + TFRECORD_HEADER, next = at + TFRECORD_FRAMING;
	const uint8_t *bytes;
	uint64_t claimed;
	uint32_t crc = 0;
	int err = scanner_peek(scanner, at, TFRECORD_HEADER, &bytes);

	if (err < 0)
		return err;
	claimed = load_u64(bytes);
	for (int tries = 0; tries < MAX_FALSE_ENDS && next <= scanner->file->size; tries++) {
		err = find_header(scanner, &next)
			       ?: extend_checksum(scanner, &summed, next - TFRECORD_TRAILER, &crc)
			       ?: scanner_peek(scanner, summed, TFRECORD_TRAILER, &bytes);
		if (err < 0)
			return err;
		if (tfrecord_mask(crc) == load_u32(bytes) ||
		    (!tries && claimed == next - at - TFRECORD_FRAMING)) {
			*end = next;
			return 1;
		}
		if (!tries)
			*end = next;
		next++;
	}
	return 0;
}

/* `damage` is what find_record_end() made of `at`. */
static int step_over(struct walk *walk, int damage, uint64_t at, uint64_t *end)
{
	struct scanner *scanner = walk->scanner;

	if (damage == -ENODATA && scanner->tolerance == TOLERATE_LOSS) {
		*end = scanner->file->size;
		walk->is_cut_short = true;
	} else if (damage == -EBADMSG && scanner->tolerance != TOLERATE_NOTHING) {
		int is_one = find_damage_end(scanner, at, end);

		if (is_one < 0)
			return is_one;
		if (!is_one && *end - at > walk->worst_size) {
			walk->worst_at = at;
			walk->worst_size = *end - at;
		}
	} else {
		return fail_within(damage == -ENODATA ? -EBADMSG : damage,
				   "record %zu at offset %lu", walk->offsets->count, at);
	}
	scanner_note_damage(scanner, at, *end);
	return 0;
}

static int walk_records(struct walk *walk)
{
	struct scanner *scanner = walk->scanner;

	for (uint64_t at = 0, end = 0; at < scanner->file->size; at = end) {
		int err = find_record_end(scanner, at, &end);

		if (err == 0)
			walk->largest = MAX(walk->largest, end - at);
		else
			err = step_over(walk, err, at, &end);
		if (err == 0)
			err = vec_push(walk->offsets, at);
		if (err < 0)
			return err;
	}
	if (walk->worst_size > walk->largest && scanner->tolerance != TOLERATE_LOSS)
		return fail(EBADMSG,
			    "offsets %lu to %lu are damaged, which is too much to be one record; "
			    "with no index, how many are lost is unknown",
			    walk->worst_at, walk->worst_at + walk->worst_size);
	return vec_push(walk->offsets, scanner->file->size);
}

int tfrecord_index(struct scanner *scanner, struct shard *shard)
{
	struct walk walk = { .scanner = scanner, .offsets = &shard->offsets };
	uint64_t size = scanner->file->size;
	int found = sidecar_load_index(scanner, shard, WORDS(".idx", ".tfindex"),
				       tfrecord_load_sidecar);
	int err = found < 0 || found == SIDECAR_LOADED ? MIN(found, 0) : walk_records(&walk);

	/* Cut between two records: an empty one, which fails to parse, stands for those lost. */
	if (err == 0 && found == SIDECAR_LISTS_MORE && !walk.is_cut_short) {
		scanner_note_damage(scanner, size, size);
		err = vec_push(&shard->offsets, size);
	}
	if (err == 0)
		shard->count = shard->offsets.count - 1;
	return err;
}
