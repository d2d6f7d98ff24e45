/* Where a RecordIO file's records are: from its .idx, or by walking the length fields. */
#include "base/cleanup.h"
#include "format/recordio/recordio.h"
#include "format/sidecar.h"

#define SPOT_CHECKS 32

#define CUT_SHORT (-ERANGE)

/* Follows the parts of the record at `offset`. Fails with -EBADMSG, CUT_SHORT or an I/O error. */
static int find_record_end(struct scanner *scanner, uint64_t offset, uint64_t *end)
{
	uint64_t size = scanner->file->size;
	struct part part = { PART_FIRST, 0 };
	uint64_t at = offset;

	for (; !part_ends_record(part); at += part_extent(part)) {
		const uint8_t *header;
		int err;

		if (!range_fits(at, RECORDIO_PART_HEADER, size))
			return fail(-CUT_SHORT,
				    "truncated: the file ends at %lu, before the record does",
				    size);
		err = scanner_peek(scanner, at, RECORDIO_PART_HEADER, &header)
			      ?: part_check(header, at == offset);
		if (err < 0)
			return err;
		part = part_decode(header);
		if (!range_fits(at + RECORDIO_PART_HEADER, part.length, size))
			return fail(-CUT_SHORT,
				    "truncated, or its length is damaged: it claims %u bytes, but "
				    "the file ends after %lu",
				    part.length, size - at - RECORDIO_PART_HEADER);
	}
	*end = MIN(at, size);
	return 0;
}

static bool is_damage(int err)
{
	return err == -EBADMSG || err == CUT_SHORT;
}

static int fail_at_record(int err, uint64_t record, uint64_t offset)
{
	return fail_within(err == CUT_SHORT ? -EBADMSG : err, "record %lu at offset %lu", record,
			   offset);
}

/* The first whole record at or after `from`, or the file's size. */
static int find_next_record(struct scanner *scanner, uint64_t from, uint64_t *found)
{
	uint64_t size = scanner->file->size;

	for (*found = from; *found + RECORDIO_PART_HEADER <= size; *found += 4) {
		const uint8_t *word;
		uint64_t end;
		int err = scanner_peek(scanner, *found, 4, &word);

		if (err < 0)
			return err;
		if (load_u32(word) != RECORDIO_MAGIC)
			continue;
		err = find_record_end(scanner, *found, &end);
		if (!is_damage(err))
			return err;
	}
	*found = size;
	return 0;
}

/* Whether the bytes at `offset` are a record but for its magic, ending where the next begins. */
static bool only_magic_is_lost(struct scanner *scanner, uint64_t offset, uint64_t next)
{
	struct part part = { PART_FIRST, 0 };
	const uint8_t *header;

	for (; !part_ends_record(part) && offset < next; offset += part_extent(part)) {
		if (scanner_peek(scanner, offset, RECORDIO_PART_HEADER, &header) < 0)
			return false;
		part = part_decode(header);
	}
	return part_ends_record(part) && offset == next;
}

/*
 * No record starts at `*at`, so either its header or the length before it is damaged. The stretch
 * up to the next whole record becomes one record, which will fail to parse.
 */
static int step_over_damage(struct scanner *scanner, offset_vec *offsets, uint64_t *at,
			    bool has_magic)
{
	uint64_t previous = offsets->count ? offsets->at[offsets->count - 1] : *at;
	uint64_t next;
	int err = find_next_record(scanner, (has_magic ? *at : previous) + 4, &next);

	if (err == 0 && (has_magic || !offsets->count || only_magic_is_lost(scanner, *at, next)))
		err = vec_push(offsets, *at);
	if (err < 0)
		return err;
	scanner_note_damage(scanner, offsets->at[offsets->count - 1], next);
	*at = next;
	return 0;
}

/* Among equal records, a damaged length can land on a later one and hide those between. */
static int check_nothing_is_swallowed(struct scanner *scanner, const offset_vec *offsets,
				      uint64_t at, uint64_t end)
{
	uint64_t usual = offsets->count ? at - offsets->at[offsets->count - 1] : 0;
	uint64_t inner_end;

	if (usual && end - at > usual && (end - at) % usual == 0 &&
	    find_record_end(scanner, at + usual, &inner_end) == 0 && inner_end == at + 2 * usual)
		return fail(-CUT_SHORT, "its length is damaged: it covers the record at offset %lu",
			    at + usual);
	return 0;
}

static int fail_walking(int err, const offset_vec *offsets, uint64_t at)
{
	if (err != -EBADMSG || !offsets->count)
		return fail_at_record(err, offsets->count, at);
	return fail(EBADMSG,
		    "record %zu at offset %lu: %s; it is damaged, or the length of record %zu at "
		    "offset %lu is",
		    offsets->count, at, rf_last_error(), offsets->count - 1,
		    offsets->at[offsets->count - 1]);
}

/* `damage` is what find_record_end() made of `*at`. */
static int skip_damage(struct scanner *scanner, offset_vec *offsets, uint64_t *at, int damage)
{
	const uint8_t *word;
	uint64_t next;

	/* A truncated file has lost an unknown number of records, which is never skipped. */
	if (damage == CUT_SHORT && scanner->tolerance != TOLERATE_LOSS &&
	    find_next_record(scanner, *at + 4, &next) == 0 && next == scanner->file->size)
		return fail_at_record(find_record_end(scanner, *at, &next), offsets->count, *at);
	return step_over_damage(scanner, offsets, at,
				scanner_peek(scanner, *at, 4, &word) == 0 &&
					load_u32(word) == RECORDIO_MAGIC);
}

/* The walk has just read these bytes, bar those of a record in several parts. */
static void note_labels(struct scanner *scanner, const offset_vec *offsets, uint64_t at,
			struct odd_records *odd)
{
	const uint8_t *bytes;
	uint32_t labels;

	if (odd->count == ARRAY_SIZE(odd->at) ||
	    scanner_peek(scanner, at, RECORDIO_PART_HEADER + sizeof(labels), &bytes) < 0)
		return;
	labels = MAX(load_u32(bytes + RECORDIO_PART_HEADER), 1);
	if (offsets->count && labels != odd->labels)
		odd->at[odd->count++] = offsets->count;
	odd->labels = labels;
}

static int walk(struct scanner *scanner, offset_vec *offsets, struct odd_records *odd)
{
	bool skips = scanner->tolerance != TOLERATE_NOTHING;
	uint64_t largest_record = 0;
	uint64_t worst_at = 0, worst_size = 0;

	for (uint64_t at = 0, end = 0; at < scanner->file->size;) {
		int err = find_record_end(scanner, at, &end)
				  ?: check_nothing_is_swallowed(scanner, offsets, at, end);

		if (err == 0) {
			note_labels(scanner, offsets, at, odd);
			if (vec_push(offsets, at) < 0)
				return -ENOMEM;
			largest_record = MAX(largest_record, end - at);
			at = end;
			continue;
		}
		err = is_damage(err) && skips ? skip_damage(scanner, offsets, &at, err)
					      : fail_walking(err, offsets, at);
		if (err < 0)
			return err;
		if (at - offsets->at[offsets->count - 1] > worst_size) {
			worst_at = offsets->at[offsets->count - 1];
			worst_size = at - worst_at;
		}
	}
	if (worst_size > 2 * largest_record && scanner->tolerance != TOLERATE_LOSS)
		return fail(EBADMSG,
			    "offsets %lu to %lu are damaged, which is too much to be one record; "
			    "with no .idx, how many are lost is unknown",
			    worst_at, worst_at + worst_size);
	return 0;
}

/* A line is a key, which may be any text, then an offset. */
static bool parse_line(char *line, uint64_t *offset, bool *blank)
{
	size_t length = strlen(line);
	const char *digits;

	while (length && strchr(" \t\r\n", line[length - 1]))
		line[--length] = '\0';
	*blank = !length;
	for (digits = line + length; digits > line && !strchr(" \t", digits[-1]);)
		digits--;
	return digits > line && text_take_number(&digits, offset) && !*digits;
}

static int compare_offsets(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int read_sidecar(struct scanner *scanner, FILE *stream, offset_vec *offsets)
{
	bool sorted = true;
	char line[4096];

	for (uint64_t number = 1; fgets_unlocked(line, sizeof(line), stream); number++) {
		uint64_t offset;
		bool blank;

		if (!parse_line(line, &offset, &blank)) {
			if (blank)
				continue;
			return fail(EBADMSG, "line %lu isn't a key and an offset", number);
		}
		if (offset >= scanner->file->size)
			return fail(EBADMSG,
				    "line %lu gives offset %lu, but the data ends at %lu; is it "
				    "truncated?",
				    number, offset, scanner->file->size);
		if (offset % 4)
			return fail(EBADMSG, "line %lu gives offset %lu, where no record can start",
				    number, offset);
		sorted &= !offsets->count || offsets->at[offsets->count - 1] <= offset;
		if (vec_push(offsets, offset) < 0)
			return -ENOMEM;
		if (number % 4096 == 0 && scanner_heartbeat(scanner) < 0)
			return -EINTR;
	}
	if (ferror(stream))
		return fail_errno("cannot read it");
	if (!sorted)
		qsort(offsets->at, offsets->count, sizeof(uint64_t), compare_offsets);
	if (offsets->count ? offsets->at[0] != 0 : scanner->file->size > 0)
		return fail(EBADMSG, "it omits the record at offset 0");
	for (size_t i = 1; i < offsets->count; i++)
		if (offsets->at[i] == offsets->at[i - 1])
			return fail(EBADMSG, "it gives offset %lu twice", offsets->at[i]);
	return 0;
}

/* 1 if the record is where the index says; 0 if not, which damage to the data could explain. */
static int spot_check(struct scanner *scanner, const offset_vec *offsets, size_t record)
{
	bool is_last = record + 1 == offsets->count;
	uint64_t next = is_last ? scanner->file->size : offsets->at[record + 1];
	uint64_t end;
	uint64_t beyond = next;
	int err = find_record_end(scanner, offsets->at[record], &end);

	if (err == CUT_SHORT && is_last)
		return fail_at_record(err, record, offsets->at[record]);
	if (err < 0)
		return is_damage(err) ? 0 : err;
	if (end < next && find_record_end(scanner, end, &beyond) != -EBADMSG && beyond <= next)
		return fail(EBADMSG, "it omits the record at offset %lu", end);
	return end == next;
}

/* Reading every header would cost as much as having no index. Each read checks its own record. */
static int check_sidecar(struct scanner *scanner, const offset_vec *offsets)
{
	size_t checks = scanner_spot_checks(scanner, SPOT_CHECKS, offsets->count);
	size_t first_wrong = SIZE_MAX;
	size_t right = 0;

	for (size_t i = 0; i < checks; i++) {
		size_t record = spread_pick(i, checks, offsets->count);
		int result = spot_check(scanner, offsets, record);

		if (result < 0)
			return result;
		right += (size_t)result;
		if (!result)
			first_wrong = MIN(first_wrong, record);
	}
	if (right * 2 < checks)
		return fail(EBADMSG,
			    "most records aren't where it says, such as record %zu at offset %lu",
			    first_wrong, offsets->at[first_wrong]);
	return 0;
}

/* Returns 1 if there is a sidecar, and 0 if not. */
static int load_sidecar(struct scanner *scanner, offset_vec *offsets)
{
	scoped(sidecar_close) struct sidecar sidecar = { 0 };
	int result = sidecar_open(&sidecar, scanner, ".idx", true);

	if (result <= 0)
		return result;
	result = read_sidecar(scanner, sidecar.stream, offsets) ?: check_sidecar(scanner, offsets);
	return result < 0 ? fail_within(result, "disagrees with its index, %s", sidecar.path) : 1;
}

int recordio_index(struct scanner *scanner, struct shard *shard, struct odd_records *odd)
{
	int err = load_sidecar(scanner, &shard->offsets);

	/* What is left of a truncated file can still be checked. */
	if (err == -EBADMSG && scanner->tolerance == TOLERATE_LOSS) {
		scanner_report_loss(scanner);
		shard->offsets.count = 0;
		err = 0;
	}
	if (err == 0)
		err = walk(scanner, &shard->offsets, odd);
	shard->count = shard->offsets.count;
	return err < 0 ? err : vec_push(&shard->offsets, scanner->file->size);
}
