/*
 * JSON Lines, or one JSON array. Each line or element is an object, whose keys are the fields; or
 * else any other value.
 */
#include "format/json/jsonl.h"

#include "base/cleanup.h"
#include "format/identify.h"
#include "format/inference.h"
#include "format/json/array.h"
#include "format/json/numbers.h"

/* An object among so many first records makes it a file of objects. */
#define DECIDING_RECORDS 16

static bool is_named_for_lines(const char *extension)
{
	return is_one_of(extension, WORDS("jsonl", "ndjson", "jsonlines"));
}

static bool jsonl_probe(const struct probe_data *probe)
{
	struct json_cursor json = json_cursor_on(probe->head, probe->size);
	const uint8_t *after;

	if (is_named_for_lines(probe->extension) || same_text(probe->extension, "json"))
		return true;
	if (json_peek(&json) != '{' && json_peek(&json) != '[')
		return false;
	if (json_skip_value(&json, 0) < 0)
		return json.at == json.end && probe->size < probe->content_size;
	after = json.at;
	json_peek(&json);
	return json.at == json.end || memchr(after, '\n', (size_t)(json.at - after)) ||
	       memchr(after, '\r', (size_t)(json.at - after));
}

static int peek_line(struct scanner *scanner, const struct shard *shard, uint64_t line,
		     struct json_cursor *json)
{
	size_t size = shard->offsets.at[line + 1] - shard->offsets.at[line];
	const uint8_t *text;
	int err = scanner_peek(scanner, shard->offsets.at[line], size, &text);

	if (err < 0)
		return err;
	*json = json_cursor_on(text, size);
	return 0;
}

static bool is_cut_short(struct json_cursor json)
{
	return json_skip_value(&json, 0) < 0 && json.at == json.end;
}

/* A document's first line is unfinished and its second carries on, whereas damage doesn't. */
static int check_not_a_document(struct scanner *scanner, const struct shard *shard)
{
	struct json_cursor json;
	const uint8_t *text;
	size_t size;
	int err = peek_line(scanner, shard, 0, &json);

	if (err < 0 || shard->count == 1 || json_peek(&json) != '{' || !is_cut_short(json))
		return err;
	size = MIN(scanner->file->size - shard->offsets.at[0],
		   shard->offsets.at[1] - shard->offsets.at[0] + PROBE_MAX);
	err = scanner_peek(scanner, shard->offsets.at[0], size, &text);
	if (err < 0)
		return err;
	json = json_cursor_on(text, size);
	if (json_skip_value(&json, 0) < 0 &&
	    (json.at < json.end || shard->offsets.at[0] + size == scanner->file->size))
		return 0;
	return fail(ENOTSUP,
		    "is pretty-printed JSON, and neither an array nor JSON Lines; `jq -c .` puts "
		    "each object on one line, and `jq .KEY` takes out an array. If it is only "
		    "a note, give a pattern that leaves it out");
}

/* Damage to any other line loses that record alone, but who knows how many followed this one. */
static int check_not_truncated(struct scanner *scanner, const struct shard *shard)
{
	struct json_cursor json;
	int err = peek_line(scanner, shard, shard->count - 1, &json);

	if (err < 0 || json.end[-1] == '\n' || json.end[-1] == '\r' || !is_cut_short(json))
		return err;
	if (scanner->tolerance != TOLERATE_LOSS)
		return fail(EBADMSG, "is truncated: it ends inside record %lu, at offset %lu",
			    shard->count - 1, scanner->file->size);
	scanner_note_damage(scanner, shard->offsets.at[shard->count - 1], scanner->file->size);
	return 0;
}

static void restart_inference(struct inference *inference, uint32_t variant)
{
	inference_free(inference);
	inference_init(inference, inference->scanner, inference->shard, FIELD_JSON);
	inference->shard->variant = variant;
}

static int infer_from_record(void *context, struct record record)
{
	struct inference *inference = context;

	if (inference->shard->variant & JSON_NOT_OBJECTS && record.number < DECIDING_RECORDS) {
		struct json_cursor json = json_cursor_on(record.data, record.size);

		/* Any before it are then damaged. */
		if (json_peek(&json) == '{') {
			inference_forget_fields(inference);
			inference->shard->variant &= ~(uint32_t)JSON_NOT_OBJECTS;
		}
	}
	return inference_add(inference, record);
}

/* An array on one line is also JSON Lines with one sample. Returns whether it is that. */
static int is_one_sample(struct scanner *scanner, const struct shard *shard)
{
	struct word extension = path_extension(scanner->file->path);
	const char *format = scanner->options->format;
	const uint8_t *first;
	int err;

	if (format)
		return same_text(format, "jsonl");
	if (!shard->count || same_text(extension.text, "json"))
		return false;
	err = scanner_peek(scanner, shard->offsets.at[0], 1, &first);
	if (err < 0 || !strchr("{[\"", *first))
		return err < 0 ? err : true;
	if (is_named_for_lines(extension.text))
		return fail(EINVAL,
			    "its only line is an array: set format=json if each element is a "
			    "sample, or format=jsonl if the line is");
	return false;
}

/* Returns 1, or 0 if the file is to be read as lines. */
static int open_array(struct scanner *scanner, struct shard *shard, struct inference *inference)
{
	const char *format = scanner->options->format;
	bool is_json = same_text(format ? format : path_extension(scanner->file->path).text,
				 "json");
	int result;

	restart_inference(inference, JSON_IN_ARRAY | JSON_NOT_OBJECTS);
	result = json_array_index(scanner, shard, !is_json, infer_from_record, inference);
	if (result != JSON_ARRAY_ON_ONE_LINE)
		return MIN(result, 1);
	result = is_one_sample(scanner, shard);
	return result < 0 ? result : !result;
}

static bool has_nested_value(struct json_cursor json)
{
	struct json_string key;

	json_take(&json, '{');
	while (json_take_key(&json, &key) == 0) {
		if (json_peek(&json) == '{' || json_peek(&json) == '[')
			return true;
		if (json_skip_value(&json, 1) < 0 || !json_take(&json, ','))
			break;
	}
	return false;
}

static int note_lone_object(struct scanner *scanner, struct shard *shard)
{
	struct json_cursor json;
	int err;

	if (shard->count > 1 || shard->variant & JSON_NOT_OBJECTS ||
	    is_named_for_lines(path_extension(scanner->file->path).text))
		return 0;
	err = peek_line(scanner, shard, 0, &json);
	if (err == 0)
		shard->variant |= JSON_ONE_OBJECT | (has_nested_value(json) ? JSON_NESTS : 0);
	return err;
}

static int open_lines(struct scanner *scanner, struct shard *shard, struct inference *inference)
{
	int err;

	restart_inference(inference, JSON_NOT_OBJECTS);
	err = line_index(scanner, shard, true, infer_from_record, inference);
	if (err < 0 || !shard->count)
		return err;
	return check_not_a_document(scanner, shard)
		       ?: check_not_truncated(scanner, shard)
		       ?: note_lone_object(scanner, shard);
}

static int index_jsonl(struct scanner *scanner, struct shard *shard)
{
	scoped(inference_free) struct inference inference = { .scanner = scanner, .shard = shard };
	int result = open_array(scanner, shard, &inference);

	if (result == 0)
		result = open_lines(scanner, shard, &inference);
	return result < 0 ? result : inference_finish(&inference);
}

static int put_text(struct sink *sink, uint32_t field, const uint8_t *text, size_t size)
{
	return sink_put(sink, field,
			(struct value){ .data = text, .size = size, .dtype = RF_TEXT });
}

/* Schema inference needs only the type, and leaves what's wrong with a value to those who want it.
 */
static int put_string(struct json_cursor *json, struct sink *sink, uint32_t field)
{
	struct json_string string;
	int err = json_take_string(json, &string);

	if (err < 0)
		return err;
	if (sink->wanted && json_unescape(&string) < 0)
		return fail_within(-EBADMSG, "%s", sink->wanted[field]->name);
	return put_text(sink, field, string.text, string.size);
}

static int refuse_inexact(struct json_cursor json, const struct json_numbers *numbers,
			  const char *name)
{
	struct number number;

	json.at = numbers->inexact;
	json_take_number(&json, &number);
	return fail(EBADMSG, "%s: %s cannot hold the integer %.*s exactly; set dtype=%s:text", name,
		    rf_dtype_name(numbers->dtype), (int)MIN(json.at - numbers->inexact, 48),
		    numbers->inexact, name);
}

/* A batch keeps no shape for each sample, so only the first extent may vary. */
static bool has_shape_of(const struct json_numbers *numbers, const struct field *field)
{
	if (!numbers->count || field->untyped)
		return true;
	for (uint32_t dim = 1; dim < numbers->ndim; dim++)
		if (numbers->shape[dim] != field->shape[dim])
			return false;
	return numbers->ndim == field->ndim;
}

/* Returns 1, or 0 if the value isn't numbers. */
static int put_numbers(struct json_cursor *json, struct sink *sink, uint32_t field)
{
	const struct field *wanted = sink->wanted ? sink->wanted[field] : NULL;
	struct json_numbers numbers = { wanted && wanted->dtype == RF_FLOAT64 ? RF_FLOAT64
									      : RF_INT64,
					.only_counts = !wanted };
	int err = json_take_numbers(json, &sink->scratch, &numbers);

	if (err <= 0)
		return err;
	if (numbers.inexact && wanted)
		return refuse_inexact(*json, &numbers, wanted->name);
	if (wanted && !has_shape_of(&numbers, wanted))
		return fail(EBADMSG, "its %s is nested differently from others; set dtype=%s:text",
			    wanted->name, wanted->name);
	err = sink_put(sink, field,
		       (struct value){ .data = numbers.count ? sink->scratch.at : json->start,
				       .size = numbers.count * sizeof(uint64_t),
				       .dtype = numbers.dtype,
				       .untyped = !numbers.count,
				       .limits = numbers.limits,
				       .ndim = numbers.ndim,
				       .shape = numbers.shape });
	return err < 0 ? err : 1;
}

static int put_value(struct json_cursor *json, unsigned depth, struct sink *sink, uint32_t field)
{
	uint8_t first = json_peek(json);
	const uint8_t *text = json->at;
	bool as_text;
	int err;

	if (!sink_wants(sink, field) || first == 'n') {
		err = first == '[' ? json_take_numbers(json, &sink->scratch,
						       &(struct json_numbers){
							       RF_INT64, .only_counts = true })
				   : 0;
		return err ? MIN(err, 0) : json_skip_value(json, depth);
	}
	if (first == '"')
		return put_string(json, sink, field);
	as_text = sink->wanted && sink->wanted[field]->dtype == RF_TEXT;
	err = as_text ? 0 : put_numbers(json, sink, field);
	if (err != 0)
		return MIN(err, 0);
	err = json_skip_value(json, depth);
	if (err < 0)
		return err;
	if (!as_text && (first == 't' || first == 'f'))
		return sink_put(sink, field,
				(struct value){ &(uint8_t){ first == 't' }, 1, RF_BOOL });
	return put_text(sink, field, text, (size_t)(json->at - text));
}

/* The last of a repeated key counts. A value can't be taken back, though, so null can't follow. */
struct repeats {
	uint64_t line;
	uint64_t last_put[MAX_FIELDS];
};

static int check_repeat(struct sink *sink, uint32_t field, const struct json_string *key,
			bool is_null)
{
	struct repeats *repeats = sink->state;

	if (field >= MAX_FIELDS)
		return 0;
	if (!is_null)
		repeats->last_put[field] = repeats->line;
	else if (repeats->last_put[field] == repeats->line)
		return fail(EBADMSG, "it gives \"%.*s\" twice, as a value and as null",
			    (int)key->size, key->text);
	return 0;
}

static int put_members(struct json_cursor *json, struct sink *sink)
{
	if (!sink->state) {
		sink->state = calloc(1, sizeof(struct repeats));
		sink->free_state = free;
		if (!sink->state)
			return fail_no_memory();
	}
	((struct repeats *)sink->state)->line++;
	if (json_take(json, '}'))
		return 0;
	do {
		uint32_t field = NOT_WANTED;
		struct json_string key;
		int err = json_take_key(json, &key)
			       ?: json_unescape(&key)
			       ?: sink->find(sink, (const char *)key.text, key.size, &field)
			       ?: check_repeat(sink, field, &key, json_peek(json) == 'n')
			       ?: put_value(json, 1, sink, field);

		if (err < 0)
			return err;
	} while (json_take(json, ','));
	return json_take(json, '}') ? 0 : json_expected(json, "a comma or }");
}

static int put_record(const struct shard *shard, struct json_cursor *json, struct sink *sink)
{
	uint32_t field;

	if (!(shard->variant & JSON_NOT_OBJECTS))
		return json_take(json, '{')
			       ? put_members(json, sink)
			       : json_expected(json, "an object, as other records are");
	if (json_peek(json) == '{')
		return fail(EBADMSG, "it is a JSON object, but the file's first records are not");
	return sink->find(sink, "data", 4, &field) ?: put_value(json, 0, sink, field);
}

static int jsonl_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	struct record line = line_trim(record);
	struct json_cursor json = json_cursor_on(line.data, line.size);
	size_t valid = utf8_valid_prefix(line.data, line.size);
	int err;

	if (valid < line.size)
		return fail(
			EBADMSG,
			"byte %zu of the record, 0x%02x, is not UTF-8; if the file is in another "
			"encoding, name it, as in encoding=windows-1252",
			valid + 1, line.data[valid]);
	err = put_record(shard, &json, sink);
	if (err < 0)
		return err;
	if (shard->variant & JSON_IN_ARRAY && !json_take(&json, ',') && !json_take(&json, ']'))
		return json_expected(&json, "a comma or ]");
	json_peek(&json);
	return json.at == json.end ? 0 : json_expected(&json, "the end of the record");
}

const struct format_ops format_jsonl = {
	.name = "jsonl",
	.probe = jsonl_probe,
	.index = index_jsonl,
	.parse = jsonl_parse,
	.is_text = true,
};
