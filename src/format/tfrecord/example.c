#include "format/tfrecord/example.h"

#include "base/cleanup.h"
#include "base/utf8.h"
#include "format/tfrecord/example_values.h"

struct entry {
	struct wire name;
	struct wire value; /* a Feature, or a sequence's FeatureList */
	bool is_sequence;
	uint32_t field;
};

/* Fields that say how to cut up another's values. */
enum companion {
	COMPANION_LENGTHS,
	COMPANION_COUNTS,
	COMPANIONS,
};

static const char *const suffixes[COMPANIONS] = { ".lengths", ".counts" };

struct field_notes {
	uint32_t latest; /* entry, which may be from an earlier record */
	uint32_t companions[COMPANIONS];
	bool knows_companions;
};

struct parser {
	VEC(struct entry) entries;
	VEC(struct field_notes) fields;
	struct values values;
};

static void parser_clear(struct parser *parser)
{
	vec_free(&parser->entries);
	vec_free(&parser->fields);
	values_free(&parser->values);
}

static void parser_free(void *parser)
{
	parser_clear(parser);
	free(parser);
}

static int add_entry(struct parser *parser, struct wire message, bool is_sequence)
{
	struct entry entry = { { message.at, message.at }, .is_sequence = is_sequence, NOT_WANTED };
	struct wire_item item;
	int found;

	while ((found = take_nested(&message, 2, &item)) > 0) {
		if (item.number == 1)
			entry.name = item.value;
		else if (entry.value.at)
			return fail_malformed();
		else
			entry.value = item.value;
	}
	return found < 0 ? found : vec_push(&parser->entries, entry);
}

/* An Example is a SequenceExample with no sequences, so one walk serves both. */
static int list_entries(struct parser *parser, struct wire example)
{
	bool is_foreign = example.at < example.end;
	struct wire_item map, entry;
	int found;

	parser->entries.count = 0;
	while ((found = take_nested(&example, 2, &map)) > 0) {
		is_foreign = false;
		while ((found = take_nested(&map.value, 1, &entry)) > 0) {
			int err = add_entry(parser, entry.value, map.number == 2);

			if (err < 0)
				return err;
		}
		if (found < 0)
			break;
	}
	return found == 0 && is_foreign ? fail_malformed() : found;
}

/* Where another kind of message happens to parse, its "names" are pieces of its structure. */
static bool is_plausible_name(struct wire name)
{
	for (const uint8_t *at = name.at; at < name.end; at++)
		if (*at < ' ')
			return false;
	return name.at < name.end && utf8_valid_prefix(name.at, wire_size(name)) == wire_size(name);
}

int example_likeness(const uint8_t *payload, size_t size)
{
	scoped(parser_clear) struct parser parser = { 0 };
	int err = list_entries(&parser, (struct wire){ payload, payload + size });
	bool has_value = false;

	if (err < 0)
		return err == -EBADMSG ? LIKE_OTHER_DATA : err;
	/* Four bytes hold both maps, empty. */
	if (!parser.entries.count && size <= 4)
		return LIKE_EITHER;
	vec_each (entry, &parser.entries) {
		err = values_decode(&parser.values, entry->value, entry->is_sequence);
		if (err < 0 && err != -EBADMSG)
			return err;
		if (err < 0 || !is_plausible_name(entry->name))
			return LIKE_OTHER_DATA;
		has_value |= parser.values.kind != KIND_NONE ||
			     (entry->value.at && (entry->is_sequence || !wire_size(entry->value)));
	}
	return has_value ? LIKE_AN_EXAMPLE : LIKE_OTHER_DATA;
}

/* The entry of this record that gives a field its value, if there is one. */
static const struct entry *entry_of(const struct parser *parser, uint32_t field)
{
	uint32_t entry = field < parser->fields.count ? parser->fields.at[field].latest
						      : UINT32_MAX;

	return entry < parser->entries.count && parser->entries.at[entry].field == field
		       ? &parser->entries.at[entry]
		       : NULL;
}

static int find_fields(struct parser *parser, struct sink *sink)
{
	vec_each (entry, &parser->entries) {
		const struct entry *earlier;
		uint32_t field;
		int err = sink->find(sink, (const char *)entry->name.at, wire_size(entry->name),
				     &field);

		if (err < 0)
			return err;
		if (field == NOT_WANTED)
			continue;
		earlier = entry_of(parser, field);
		if (earlier && earlier->is_sequence != entry->is_sequence)
			return fail(ENOTSUP,
				    "'%.*s' names both a feature and a feature list "
				    "(record_header=none delivers payloads as they are)",
				    (int)wire_size(entry->name), entry->name.at);
		while (parser->fields.count <= field)
			if (vec_push(&parser->fields, (struct field_notes){ UINT32_MAX }) < 0)
				return -ENOMEM;
		parser->fields.at[field].latest = (uint32_t)(entry - parser->entries.at);
		entry->field = field;
	}
	return 0;
}

static int find_companion(const struct entry *entry, enum companion companion, struct sink *sink,
			  uint32_t *field)
{
	size_t stem = MIN(wire_size(entry->name), FIELD_NAME_MAX);
	char name[FIELD_NAME_MAX + 16];
	const char *end = stpcpy(mempcpy(name, entry->name.at, stem), suffixes[companion]);

	return sink->find(sink, name, (size_t)(end - name), field);
}

/* A batch's fields are settled, so each is looked for once. Most have no companions. */
static const uint32_t *companions_of(const struct entry *entry, struct sink *sink)
{
	struct field_notes *notes = &((struct parser *)sink->state)->fields.at[entry->field];

	for (enum companion i = 0; !notes->knows_companions && i < COMPANIONS; i++)
		if (find_companion(entry, i, sink, &notes->companions[i]) < 0)
			notes->companions[i] = NOT_WANTED;
	notes->knows_companions = true;
	return notes->companions;
}

/* One that this record doesn't need isn't shown to schema inference, but others may have needed it.
 */
static int put_companion(const struct entry *entry, enum companion companion,
			 const count_vec *counts, bool is_needed, struct sink *sink)
{
	uint32_t field = sink->wanted ? companions_of(entry, sink)[companion] : NOT_WANTED;
	uint64_t count = counts->count;
	int err = !sink->wanted && is_needed ? find_companion(entry, companion, sink, &field) : 0;

	if (err < 0)
		return err;
	if (field != NOT_WANTED && !entry_of(sink->state, field))
		return sink_put(sink, field,
				(struct value){ counts->at, count * sizeof(uint64_t), RF_INT64,
						.ndim = 1, .shape = &count });
	if (!is_needed)
		return 0;
	if (field == NOT_WANTED)
		return fail(EBADMSG, "it now needs a %s field, so the file has changed",
			    suffixes[companion]);
	return fail(ENOTSUP, "it needs the name '%.*s%s', which another feature has",
		    (int)wire_size(entry->name), entry->name.at, suffixes[companion]);
}

static bool has_irregular_steps(const struct values *values)
{
	vec_each (step, &values->steps)
		if (*step != 1)
			return true;
	return false;
}

static int put_values(const struct entry *entry, const struct values *values, struct sink *sink)
{
	static const enum rf_dtype dtypes[] = { RF_UINT8, RF_UINT8, RF_FLOAT32, RF_INT64 };
	bool is_bytes = values->kind == KIND_BYTES;
	int err = sink_put(
		sink, entry->field,
		(struct value){
			.data = values->run.at ? values->run.at : values->joined.at,
			.size = values->run.at ? wire_size(values->run) : values->joined.count,
			.dtype = dtypes[values->kind],
			.opaque = is_bytes,
			.untyped = !values->count,
			.ndim = !is_bytes && (entry->is_sequence || values->count != 1),
			.shape = &values->count,
		});

	if (err == 0 && (is_bytes || entry->is_sequence))
		err = put_companion(entry, COMPANION_LENGTHS,
				    is_bytes ? &values->sizes : &values->steps,
				    entry->is_sequence || values->count > 1, sink);
	if (err == 0 && is_bytes && entry->is_sequence)
		err = put_companion(entry, COMPANION_COUNTS, &values->steps,
				    has_irregular_steps(values), sink);
	return err;
}

static bool is_wanted(const struct parser *parser, const struct entry *entry, struct sink *sink)
{
	const uint32_t *companions;

	if (entry_of(parser, entry->field) != entry)
		return false;
	if (sink_wants(sink, entry->field))
		return true;
	companions = companions_of(entry, sink);
	return sink_wants(sink, companions[COMPANION_LENGTHS]) ||
	       sink_wants(sink, companions[COMPANION_COUNTS]);
}

int example_parse(const uint8_t *payload, size_t size, struct sink *sink)
{
	struct parser *parser = sink->state;
	int err;

	if (!parser) {
		sink->state = parser = calloc(1, sizeof(*parser));
		sink->free_state = parser_free;
		if (!parser)
			return fail_no_memory();
	}
	err = list_entries(parser, (struct wire){ payload, payload + size })
		      ?: find_fields(parser, sink);
	for (size_t i = 0; err == 0 && i < parser->entries.count; i++) {
		const struct entry *entry = &parser->entries.at[i];

		if (!is_wanted(parser, entry, sink))
			continue;
		err = values_decode(&parser->values, entry->value, entry->is_sequence)
			      ?: put_values(entry, &parser->values, sink);
		if (err < 0)
			error_prefix("feature '%.*s'", (int)wire_size(entry->name), entry->name.at);
	}
	return err;
}
