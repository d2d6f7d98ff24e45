/* Finds an archive's samples by hopping from header to header. */
#include "base/cleanup.h"
#include "format/tar/grouping.h"

/* More zeroes than this suggest a file that was allocated, and then not filled. */
#define MAX_PADDING (256 * KIB)

#define LARGE_FILE (16 * KIB)
#define HEADERS_RUN (6 * KIB)

/* A stretch where no header can be read. Whose files it held is decided once all else is known. */
struct gap {
	uint64_t from, to;
	size_t next;		/* the number of the sample after it */
	uint64_t before, after; /* how many files the samples on either side have */
	bool is_inside;		/* a sample, which goes on after it */
	bool is_bounded;	/* it is known to be one member, or else its loss is allowed */
};

struct walk {
	struct scanner *scanner;
	struct shard *shard;
	struct tar_reader reader;
	struct tar_schema schema;
	struct tar_grouping grouping;
	struct tar_key key;
	VEC(struct gap) gaps;
	uint64_t archive_start; /* of the last, if several are concatenated */
	uint64_t start, end;	/* of the last sample's files */
	uint64_t files;		/* in the last sample */
	uint64_t most_files, largest;
	uint64_t links, strays;
	bool has_end_marker;
};

static void walk_free(struct walk *walk)
{
	tar_schema_free(&walk->schema);
	tar_grouping_free(&walk->grouping);
	vec_free(&walk->gaps);
}

static struct gap *last_gap(const struct walk *walk)
{
	return walk->gaps.at ? &walk->gaps.at[walk->gaps.count - 1] : NULL;
}

static int add_member(struct walk *walk, const struct tar_member *member)
{
	offset_vec *offsets = &walk->shard->offsets;
	size_t length = tar_member_key_length(member);
	struct gap *gap = last_gap(walk);
	int err;

	/* tar stores a file that it has seen under another name as a link. */
	if (member->is_link && tar_key_length(member->name) && !walk->scanner->options->format)
		return fail(ENOTSUP,
			    "'%s' is a link, so its sample would lack it; make the archive with "
			    "--dereference and --hard-dereference, or set format=tar to pass over "
			    "links",
			    member->name);
	walk->links += member->is_link;
	walk->strays += member->is_file && !length;
	if (!length)
		return 0;
	if (!tar_key_is(&walk->key, member->name, length)) {
		tar_key_set(&walk->key, member->name, length);
		walk->start = member->start;
		walk->files = 0;
		walk->schema.samples++;
		if (vec_push(offsets, member->start) < 0 ||
		    tar_grouping_begin_sample(&walk->grouping, member->start, &walk->key) < 0)
			return -ENOMEM;
	}
	walk->files++;
	walk->end = walk->reader.at;
	walk->most_files = MAX(walk->most_files, walk->files);
	if (gap && gap->next == offsets->count)
		gap->is_inside = true;
	else
		walk->largest = MAX(walk->largest, walk->end - walk->start);
	if (gap && gap->next + 1 == offsets->count)
		gap->after = walk->files;
	err = tar_schema_add(&walk->schema, member->name + length + 1,
			     member->name_length - length - 1);
	return err < 0 ? err
		       : tar_grouping_add_member(&walk->grouping, (uint32_t)walk->schema.hint);
}

/* After a large file, one read takes in the small ones and the headers up to the next. */
static int pass_member(struct walk *walk, const struct tar_member *member)
{
	const struct tar_reader *reader = &walk->reader;
	const uint8_t *bytes;
	int err = add_member(walk, member);

	if (err < 0 || member->size < LARGE_FILE ||
	    !range_fits(reader->at, HEADERS_RUN, reader->end))
		return err;
	return scanner_peek(walk->scanner, reader->at, HEADERS_RUN, &bytes);
}

/* Gaps with no sample's file between them are one. */
static int add_gap(struct walk *walk, uint64_t from, uint64_t to, bool is_bounded)
{
	struct gap *gap = last_gap(walk);

	walk->reader.at = to;
	if (gap && gap->to > walk->end) {
		gap->to = to;
		gap->is_bounded = false;
		return 0;
	}
	return vec_push(&walk->gaps, (struct gap){ from, to, walk->shard->offsets.count,
						   walk->files, .is_bounded = is_bounded });
}

static int header_at(struct scanner *scanner, uint64_t at, const struct tar_header **header)
{
	return scanner_peek(scanner, at, TAR_BLOCK, (const uint8_t **)header);
}

/* The first sound header at or after `*at`, or the file's size. */
static int find_header(struct scanner *scanner, uint64_t *at)
{
	for (; range_fits(*at, TAR_BLOCK, scanner->file->size); *at += TAR_BLOCK) {
		const struct tar_header *header;
		int err = header_at(scanner, *at, &header);

		if (err < 0 || tar_header_is_sound(header))
			return err;
	}
	*at = scanner->file->size;
	return 0;
}

/* Moves `*end` back over blocks of zeroes, as far as the block at `bad`. */
static int leave_out_end_marker(struct scanner *scanner, uint64_t bad, uint64_t *end)
{
	for (; *end % TAR_BLOCK == 0 && *end > bad + TAR_BLOCK; *end -= TAR_BLOCK) {
		const struct tar_header *block;
		int err = header_at(scanner, *end - TAR_BLOCK, &block);

		if (err < 0 || memcmp(block, &(struct tar_header){ 0 }, TAR_BLOCK) != 0)
			return err;
	}
	return 0;
}

/* Whether a member may owe its name to `lost`. Python writes '?' for what ustar can't hold. */
static bool depends_on(const struct tar_member *member, const struct tar_header *lost)
{
	return member->header == member->start &&
	       (lost->type == 'x' || lost->type == 'L' ||
		memmem(lost->name, sizeof(lost->name), "PaxHeader", 9) ||
		memmem(lost->name, sizeof(lost->name), "@LongLink", 9) ||
		member->name_length == sizeof(lost->name) || strchr(member->name, '?'));
}

/* The member that starts at `from` can't be read past the header at `bad`. */
static int step_over_damage(struct walk *walk, uint64_t from, uint64_t bad)
{
	struct tar_reader reader = walk->reader;
	const struct tar_header *header;
	uint64_t next = bad + TAR_BLOCK;
	struct tar_header lost;
	struct tar_member member;
	bool is_one_member;
	uint64_t size;
	int err = header_at(walk->scanner, bad, &header);

	if (err < 0)
		return err;
	lost = *header;
	if (!tar_number(lost.size, sizeof(lost.size), &size) || size > reader.end - next)
		size = 0;
	reader.at = MIN(next + align_up(size, TAR_BLOCK), reader.end);
	err = find_header(walk->scanner, &next);
	/* A header where its data begins is that of an archive within the archive. */
	if (err == 0 && next == bad + TAR_BLOCK) {
		next = reader.at;
		err = find_header(walk->scanner, &next);
	}
	if (err == 0)
		err = tar_skip_zeroes(&reader);
	if (err < 0)
		return err;
	is_one_member = size && reader.at == next;
	if (next == reader.end) {
		err = leave_out_end_marker(walk->scanner, bad, &next);
		return err < 0 ? err : add_gap(walk, from, next, is_one_member);
	}
	reader.at = next;
	if (tar_next(&reader, &member) <= 0 || !depends_on(&member, &lost))
		reader.at = next;
	return add_gap(walk, from, reader.at, is_one_member);
}

/* `problem` is what tar_next() made of the member at `from`. */
static int step_over(struct walk *walk, int problem, uint64_t from, uint64_t bad)
{
	enum tolerance tolerance = walk->scanner->tolerance;

	if (problem == -EBADMSG && tolerance != TOLERATE_NOTHING &&
	    range_fits(bad, TAR_BLOCK, walk->reader.end))
		return step_over_damage(walk, from, bad);
	if ((problem == -ENODATA || problem == -EBADMSG) && tolerance == TOLERATE_LOSS)
		return add_gap(walk, from, walk->reader.end, true);
	if (problem == -EBADMSG && !bad)
		error_set("%s; is it a tar archive?", rf_last_error());
	if (walk->key.length)
		error_prefix("after sample %lu ('%.*s')", walk->schema.samples - 1,
			     (int)walk->key.length, walk->key.text);
	return fail_within(problem == -ENODATA ? -EBADMSG : problem, "at offset %lu", bad);
}

/* Zeroes that no header follows have taken the last member's, if the real marker is yet to come. */
static bool is_hole(struct walk *walk)
{
	struct tar_reader last = walk->reader;

	if (walk->scanner->options->format || last.end % TAR_BLOCK ||
	    last.end - last.at <= TAR_END_MARKER)
		return false;
	last.at = last.end - TAR_END_MARKER;
	return tar_skip_zeroes(&last) == 0 && last.at == last.end;
}

/* Zeroes end an archive, but they may also be damage, and readers that stop there lose the rest. */
static int pass_zeroes(struct walk *walk)
{
	struct tar_reader *reader = &walk->reader;
	uint64_t from = reader->at;
	uint64_t next;
	int err = tar_skip_zeroes(reader);

	next = reader->at;
	if (err == 0)
		err = find_header(walk->scanner, &next);
	if (err < 0)
		return err;
	if (next == reader->end &&
	    (reader->at == next || (reader->at - from >= TAR_END_MARKER && !is_hole(walk)))) {
		if (reader->at - from > MAX_PADDING && !walk->scanner->options->format)
			return fail(EBADMSG,
				    "%s of zeroes follow offset %lu, as in a download that didn't "
				    "finish; if they are only padding, set format=tar",
				    size_phrase(reader->at - from).text, from);
		if (reader->at < next || next - from > MAX_PADDING)
			scanner_warn(walk->scanner,
				     "%s follow the end of the archive, at offset %lu; is it "
				     "damaged, or only partly written?",
				     size_phrase(next - from).text, from);
		walk->has_end_marker = true;
		reader->at = next;
		return 0;
	}
	if (reader->at == next && next - from >= TAR_END_MARKER &&
	    next - from < TAR_END_MARKER + TAR_BLOCKING &&
	    (next - walk->archive_start) % TAR_BLOCKING == 0) {
		if (!walk->archive_start)
			scanner_warn(walk->scanner,
				     "reading on past the end marker at offset %lu, since another "
				     "archive follows it",
				     from);
		walk->archive_start = next;
		walk->key.length = 0;
		return bytes_append(&walk->shard->notes, &from, sizeof(from));
	}
	return step_over(walk,
			 fail(EBADMSG, "zeroes stand where a header should, and more data follows; "
				       "it is damaged, or several archives were concatenated"),
			 from, from);
}

static int walk_members(struct walk *walk)
{
	struct tar_member member;
	int result = 0;

	while (result >= 0 && walk->reader.at < walk->reader.end) {
		result = tar_next(&walk->reader, &member);
		if (result > 0)
			result = pass_member(walk, &member);
		else if (result == 0)
			result = pass_zeroes(walk);
		else
			result = step_over(walk, result, member.start, member.header);
	}
	return result;
}

/* Only the marker tells a whole archive from one that was cut between two samples. */
static int check_ending(struct walk *walk, bool has_lost_samples)
{
	const char *lacking = tar_schema_lacking(&walk->schema);
	const struct gap *gap = last_gap(walk);
	uint64_t size = walk->reader.end;

	if (walk->has_end_marker || (gap && gap->to == size) || (!size && !has_lost_samples))
		return 0;
	if (!lacking && !has_lost_samples && walk->scanner->options->format) {
		scanner_warn(walk->scanner, "it has no end marker, so it may be truncated; its "
					    "last sample looks whole");
		return 0;
	}
	if (walk->scanner->tolerance == TOLERATE_LOSS)
		return add_gap(walk, size, size, true);
	if (!lacking)
		return fail(
			EBADMSG,
			"truncated, or its writer wasn't closed: it has no end marker after its "
			"%lu samples; if none is missing, set format=tar",
			walk->schema.samples);
	return fail(EBADMSG,
		    "truncated: it has no end marker, and its last sample ('%.*s') lacks the .%s "
		    "that all others have",
		    (int)walk->key.length, walk->key.text, lacking);
}

/*
 * A neighbour with fewer files than the fullest sample may have lost one in the gap, so it takes in
 * some of the gap, and fails to parse. Between two full samples, the gap is a record of its own.
 */
static int settle_gap(struct walk *walk, const struct gap *gap)
{
	offset_vec *offsets = &walk->shard->offsets;
	bool spoils_before = gap->before && gap->before < walk->most_files;
	bool spoils_after = gap->after && gap->after < walk->most_files;

	if (!gap->is_bounded && gap->to - gap->from > walk->largest &&
	    walk->scanner->tolerance != TOLERATE_LOSS)
		return fail(EBADMSG,
			    "offsets %lu to %lu are damaged, which is too much to be one sample; "
			    "with no index, how many are lost is unknown",
			    gap->from, gap->to);
	walk->end = MAX(walk->end, gap->to);
	if (gap->is_inside || (spoils_before && !spoils_after)) {
		/* A cut between members leaves nothing to take in; a short last one fails too. */
		walk->end -= gap->from == gap->to;
		return 0;
	}
	if (spoils_after) {
		/* Half a block is no header, so each side fails whatever the gap holds. */
		offsets->at[gap->next] = spoils_before ? gap->to - TAR_BLOCK / 2 : gap->from;
		return 0;
	}
	if (vec_push(offsets, 0) < 0)
		return -ENOMEM;
	memmove(offsets->at + gap->next + 1, offsets->at + gap->next,
		(offsets->count - 1 - gap->next) * sizeof(*offsets->at));
	offsets->at[gap->next] = gap->from;
	return 0;
}

int tar_scan(struct scanner *scanner, struct shard *shard, bool has_lost_samples)
{
	scoped(walk_free) struct walk walk = {
		.scanner = scanner,
		.shard = shard,
		.reader = { .scanner = scanner, .end = scanner->file->size },
		.schema = { .fields = &shard->fields },
	};
	int err = walk_members(&walk) ?: check_ending(&walk, has_lost_samples);

	/* Last first, since settling one renumbers the samples after it. */
	for (size_t i = walk.gaps.count; err == 0 && i--;)
		err = settle_gap(&walk, &walk.gaps.at[i]);
	tar_schema_finish(&walk.schema);
	if (err == 0)
		err = tar_grouping_check(&walk.grouping, &walk.schema, scanner);
	if (err < 0)
		return err;
	vec_each (gap, &walk.gaps)
		scanner_note_damage(scanner, gap->from, gap->to);
	if (walk.links)
		scanner_warn(scanner,
			     "passing over its links (%lu); tar's --dereference and "
			     "--hard-dereference store them as files",
			     walk.links);
	if (walk.strays && !shard->offsets.count && !scanner->options->format)
		return fail(ENODATA,
			    "it has no samples, since none of its files is named "
			    "KEY.EXTENSION; leave it out, or set format=tar if that is meant");
	shard->count = shard->offsets.count;
	return vec_push(&shard->offsets, walk.end);
}
