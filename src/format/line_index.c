#include "format/line_index.h"

#include "base/cleanup.h"
#include "base/utf8.h"

struct walk {
	struct scanner *scanner;
	offset_vec *offsets;
	bool skips_blank;
	record_visitor *visit;
	void *context;

	uint8_t ending;
	bool is_listed; /* the current line has its offset in `offsets` */
	uint64_t line_start;
	uint64_t lines_ended;
	byte_vec *line; /* so far, if there is a visitor */
};

static bool all_blank(const uint8_t *from, const uint8_t *to)
{
	while (from < to && is_blank(*from))
		from++;
	return from == to;
}

static int end_line(struct walk *walk)
{
	struct record line = { walk->line->at, walk->line->count, walk->offsets->count - 1 };

	walk->line->count = 0;
	return walk->visit && walk->is_listed ? walk->visit(walk->context, line) : 0;
}

static int walk_chunk(struct walk *walk, const uint8_t *chunk, size_t size, uint64_t offset)
{
	for (const uint8_t *at = chunk, *end = chunk + size; at < end;) {
		const uint8_t *ending = memchr(at, walk->ending, (size_t)(end - at));
		const uint8_t *next = ending ? ending + 1 : end;
		uint64_t next_offset = offset + (uint64_t)(next - chunk);
		int err = 0;

		if (next_offset - walk->line_start > LINE_SIZE_MAX)
			return fail(EFBIG, "line %lu is longer than the limit of %s",
				    walk->lines_ended + 1, size_phrase(LINE_SIZE_MAX).text);
		if (!walk->is_listed && !(walk->skips_blank && all_blank(at, next))) {
			err = scanner_list_record(walk->scanner, walk->offsets, walk->line_start);
			walk->is_listed = true;
		}
		if (err == 0 && walk->visit)
			err = bytes_append(walk->line, at, (size_t)(next - at));
		if (err == 0 && ending)
			err = end_line(walk);
		if (err < 0)
			return err;
		if (ending) {
			walk->is_listed = false;
			walk->line_start = next_offset;
			walk->lines_ended++;
		}
		at = next;
	}
	return 0;
}

static int walk_file(struct walk *walk)
{
	for (uint64_t offset = walk->line_start; offset < walk->scanner->file->size;) {
		const uint8_t *chunk;
		size_t size;
		int err = scanner_next(walk->scanner, offset, &chunk, &size);

		if (err < 0 || (err = walk_chunk(walk, chunk, size, offset)) < 0)
			return err;
		offset += size;
	}
	return 0;
}

int line_index(struct scanner *scanner, struct shard *shard, bool skips_blank,
	       record_visitor *visit, void *context)
{
	scoped(bytes_free) byte_vec line = { 0 };
	size_t size = MIN(scanner->file->size, 3);
	struct walk plan = { scanner, &shard->offsets, skips_blank, visit, context, .line = &line };
	struct walk walk;
	const uint8_t *head;
	int err = scanner_peek(scanner, 0, size, &head);

	if (err < 0)
		return err;
	plan.line_start = bom_size(head, size);
	for (const char *ending = "\n\r"; *ending; ending++) {
		walk = plan;
		walk.ending = (uint8_t)*ending;
		shard->offsets.count = line.count = 0;
		err = walk_file(&walk);
		if (walk.lines_ended || (err < 0 && err != -EFBIG))
			break;
	}
	if (err < 0 || (err = end_line(&walk)) < 0)
		return err;
	shard->count = shard->offsets.count;
	return vec_push(&shard->offsets, scanner->file->size);
}
