#include "format/json/array.h"

#include "base/cleanup.h"
#include "format/json/cursor.h"

#define CHUNK_SIZE (256 * KIB)

struct walk {
	struct scanner *scanner;
	uint64_t offset; /* of what comes next */
	uint64_t breaks; /* line endings since the opening bracket */
	bool spans_lines;
};

static uint64_t count_breaks(const uint8_t *at, const uint8_t *end)
{
	uint64_t count = 0;

	for (; (at = memchr(at, '\n', (size_t)(end - at))); at++)
		count++;
	return count;
}

/* Moves past white space, and gives the next byte, or 0 at the end, or an error. */
static int peek_mark(struct walk *walk)
{
	for (;;) {
		const uint8_t *chunk;
		size_t size, at = 0;
		int err = scanner_next(walk->scanner, walk->offset, &chunk, &size);

		if (err < 0 || !size)
			return err;
		for (; at < size && is_blank(chunk[at]); at++)
			walk->breaks += chunk[at] == '\n';
		walk->offset += at;
		if (at < size)
			return chunk[at];
	}
}

/* Copies the next value, and the comma or `closer` after it. */
static int take_element(struct walk *walk, uint8_t closer, byte_vec *element)
{
	uint64_t left = walk->scanner->file->size - walk->offset;
	struct json_cursor json;
	const uint8_t *text;
	size_t size;
	int err = scanner_next(walk->scanner, walk->offset, &text, &size);

	while (err >= 0) {
		json = (struct json_cursor){ text, text, text + size };
		err = json_skip_value(&json, 0);
		if (err == 0 && !json_take(&json, ',') && !json_take(&json, closer))
			err = json_expected(
				&json, closer == ':' ? "a colon"
						     : phrase_of("a comma or %c", closer).text);
		if (err == 0 || json.at < json.end) {
			walk->breaks += count_breaks(text, json.at);
			break;
		}
		if (size == left)
			return fail(EBADMSG, "truncated: the file ends before its %s does",
				    closer == ']' ? "array" : "object");
		if (size >= LINE_SIZE_MAX)
			return fail(EFBIG, "it is longer than the limit of %s",
				    size_phrase(LINE_SIZE_MAX).text);
		size = MIN(CLAMP(size * 4, CHUNK_SIZE, LINE_SIZE_MAX), left);
		err = scanner_peek(walk->scanner, walk->offset, size, &text);
	}
	if (err < 0)
		return err;
	element->count = 0;
	walk->offset += (uint64_t)(json.at - text);
	return bytes_append(element, text, (size_t)(json.at - text));
}

/* Starts after the opening bracket, and ends after the closing one. */
static int walk_elements(struct walk *walk, offset_vec *offsets, record_visitor *visit,
			 void *context)
{
	scoped(bytes_free) byte_vec element = { 0 };
	int mark = peek_mark(walk);

	if (mark == ']') {
		walk->offset++;
		return 0;
	}
	for (; mark >= 0; mark = peek_mark(walk)) {
		uint64_t offset = walk->offset;
		int err;

		walk->spans_lines = walk->breaks;
		err = take_element(walk, ']', &element);
		if (err < 0)
			return fail_within(err, "record %zu at offset %lu", offsets->count, offset);
		err = scanner_list_record(walk->scanner, offsets, offset);
		if (err == 0)
			err = visit(context, (struct record){ element.at, element.count,
							      offsets->count - 1 });
		if (err < 0 || element.at[element.count - 1] == ']')
			return err;
	}
	return mark;
}

int json_array_index(struct scanner *scanner, struct shard *shard, bool may_be_lines,
		     record_visitor *visit, void *context)
{
	struct walk walk = { scanner };
	size_t size = MIN(scanner->file->size, 3);
	const uint8_t *head;
	uint64_t end;
	int result = scanner_peek(scanner, 0, size, &head);

	if (result < 0)
		return result;
	walk.offset = bom_size(head, size);
	result = peek_mark(&walk);
	if (result != '[')
		return MIN(result, JSON_NOT_ONE_ARRAY);
	walk.offset++;
	walk.breaks = 0;
	result = walk_elements(&walk, &shard->offsets, visit, context);
	if (result < 0)
		return result == -EBADMSG && may_be_lines && !walk.spans_lines ? JSON_NOT_ONE_ARRAY
									       : result;
	end = walk.offset;
	walk.spans_lines = walk.breaks;
	result = peek_mark(&walk);
	if (result < 0)
		return result;
	if (walk.offset < scanner->file->size && !walk.spans_lines)
		return JSON_NOT_ONE_ARRAY;
	if (walk.offset < scanner->file->size)
		return fail(
			EBADMSG,
			"more follows its array, at offset %lu; if that is other arrays, `jq -c "
			"'.[]'` rewrites them as JSON Lines",
			walk.offset);
	shard->count = shard->offsets.count;
	if (vec_push(&shard->offsets, end) < 0)
		return -ENOMEM;
	return walk.spans_lines ? JSON_ARRAY_ON_MANY_LINES : JSON_ARRAY_ON_ONE_LINE;
}

struct member {
	byte_vec key;
	element_visitor *visit;
	void *context;
};

static int visit_element(void *context, struct record record)
{
	const struct member *member = context;
	int err = member->visit(member->context, (const char *)member->key.at + 1, record);

	return err < 0 ? fail_within(err, "element %lu", record.number) : 0;
}

/* Returns the comma or brace after it. */
static int walk_member(struct walk *walk, struct member *member)
{
	scoped(bytes_free) byte_vec value = { 0 };
	offset_vec offsets = { 0 };
	int result = peek_mark(walk);

	if (result >= 0 && result != '"')
		return fail(EBADMSG, "expected a member's name at offset %lu", walk->offset);
	if (result < 0 || (result = take_element(walk, ':', &member->key)) < 0 ||
	    (result = peek_mark(walk)) < 0)
		return result;
	*(char *)memrchr(member->key.at, '"', member->key.count) = '\0';
	if (result != '[') {
		result = take_element(walk, '}', &value);
		return result < 0 ? result : value.at[value.count - 1];
	}
	walk->offset++;
	result = walk_elements(walk, &offsets, visit_element, member) ?: peek_mark(walk);
	vec_free(&offsets);
	walk->offset++;
	return result < 0 ? fail_within(result, "%.40s", member->key.at + 1) : result;
}

int json_walk_members(struct scanner *scanner, element_visitor *visit, void *context)
{
	struct member member = { .visit = visit, .context = context };
	size_t size = MIN(scanner->file->size, 3);
	struct walk walk = { scanner };
	const uint8_t *head;
	int result = scanner_peek(scanner, 0, size, &head);

	if (result < 0)
		return result;
	walk.offset = bom_size(head, size);
	if ((result = peek_mark(&walk)) != '{')
		return result < 0 ? result : fail(EBADMSG, "it isn't a JSON object");
	walk.offset++;
	while ((result = walk_member(&walk, &member)) == ',')
		;
	vec_free(&member.key);
	if (result >= 0 && result != '}')
		return fail(EBADMSG, "its object breaks off at offset %lu", walk.offset - 1);
	if (result < 0 || (result = peek_mark(&walk)) < 0)
		return result;
	return walk.offset < scanner->file->size
		       ? fail(EBADMSG, "more follows its object, at offset %lu", walk.offset)
		       : 0;
}
