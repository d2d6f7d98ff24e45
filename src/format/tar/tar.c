/* How an archive's files become samples and fields. */
#include "format/tar/tar.h"

#include "base/number.h"
#include "base/utf8.h"
#include "format/words.h"

static bool tar_probe(const struct probe_data *probe)
{
	static const struct tar_header zeroes;
	const struct tar_header *header = (const void *)probe->head;

	if (probe->size < TAR_BLOCK)
		return false;
	if (memcmp(header, &zeroes, TAR_BLOCK) == 0)
		return same_text(probe->extension, "tar") || same_text(probe->extension, "tgz");
	/* The magic alone will do, so that a damaged first header is reported as that. */
	return memcmp(header->magic, TAR_POSIX_MAGIC, 8) == 0 ||
	       memcmp(header->magic, "ustar  ", 8) == 0 || tar_header_is_sound(header);
}

/* What a tar that doesn't know pax makes of its headers: "PaxHeader", "PaxHeaders.123". */
static bool is_pax_folder(const char *name, const char *end)
{
	if (end - name < 9 || memcmp(name, "PaxHeader", 9) != 0)
		return false;
	name += 9;
	return name + strspn(name, "s.0123456789") >= end;
}

static bool is_metadata_folder(const char *name, const char *end)
{
	return end - name >= 4 && memcmp(name, "__", 2) == 0 && memcmp(end - 2, "__", 2) == 0;
}

size_t tar_key_length(const char *path)
{
	const char *end = strchr(path, '\0'), *name = path;
	const char *slash, *dot;

	for (; (slash = strchr(name, '/')); name = slash + 1)
		if (is_pax_folder(name, slash) || (name == path && is_metadata_folder(name, slash)))
			return 0;
	dot = strchr(name, '.');
	if (!dot || dot == name || dot + 1 == end ||
	    (name == path && is_metadata_folder(name, end)))
		return 0;
	if (same_text(name, "Thumbs.db") || same_text(name, "desktop.ini"))
		return 0;
	return (size_t)(dot - path);
}

static void make_lower_case(char *to, const char *from, size_t length)
{
	for (size_t i = 0; i < length; i++)
		to[i] = ascii_lower(from[i]);
}

/* "pth", "state.pkl", "pickle.gz" */
static bool is_pickled(const char *extension)
{
	const char *end = strchr(extension, '\0') - (text_ends_with(extension, ".gz") ? 3 : 0);
	const char *last = end;

	while (last > extension && last[-1] != '.')
		last--;
	return is_one_of(lower_case(last, (size_t)(end - last)).text,
			 WORDS("pkl", "pickle", "pyd", "pth", "pt", "joblib", "dill"));
}

static int add_field(struct tar_schema *schema, const char *name, size_t length)
{
	struct field field = bytes_field(FIELD_LIST);
	int err;

	if (same_text(name, "cls"))
		field = (struct field){ .dtype = RF_INT64, .rule = FIELD_CLASS };
	if (same_text(name, KEY_FIELD))
		field = text_field(FIELD_FIXED);
	field.pickled = is_pickled(name);
	err = fields_add(schema->fields, name, length, field);
	if (err < 0)
		return fail_within(err, "what follows the first dot in a file's name is its field");
	return vec_push(&schema->tallies, (struct tar_tally){ 0 });
}

int tar_schema_add(struct tar_schema *schema, const char *extension, size_t length)
{
	char name[TAR_NAME_MAX + 1];
	struct tar_tally *tally;
	long field;
	int err = schema->fields->count ? 0 : add_field(schema, KEY_FIELD, strlen(KEY_FIELD));

	if (err < 0)
		return err;
	make_lower_case(name, extension, length);
	name[length] = '\0';
	field = fields_find(schema->fields, name, length, schema->hint);
	if (field < 0) {
		field = (long)schema->fields->count;
		err = add_field(schema, name, length);
		if (err < 0)
			return err;
	}
	schema->hint = (size_t)field;
	tally = &schema->tallies.at[field];
	tally->samples += tally->latest != schema->samples;
	tally->latest = schema->samples;
	return 0;
}

const char *tar_schema_lacking(const struct tar_schema *schema)
{
	for (size_t i = TAR_KEY_FIELD + 1; i < schema->tallies.count; i++)
		if (schema->tallies.at[i].samples == schema->samples - 1 &&
		    schema->tallies.at[i].latest != schema->samples)
			return schema->fields->at[i].name;
	return NULL;
}

void tar_schema_finish(struct tar_schema *schema)
{
	for (size_t i = TAR_KEY_FIELD + 1; i < schema->tallies.count; i++)
		schema->fields->at[i].optional = schema->tallies.at[i].samples < schema->samples;
}

void tar_schema_free(struct tar_schema *schema)
{
	vec_free(&schema->tallies);
}

bool tar_may_be_misgrouped(const field_vec *fields)
{
	for (size_t i = TAR_KEY_FIELD + 1; i < fields->count; i++)
		if (!fields->at[i].optional)
			return false;
	return fields->count;
}

static int index_tar(struct scanner *scanner, struct shard *shard)
{
	int found = sidecar_load_index(scanner, shard, WORDS(".idx"), tar_load_sidecar);

	if (found < 0 || found == SIDECAR_LOADED)
		return MIN(found, 0);
	return tar_scan(scanner, shard, found == SIDECAR_LISTS_MORE);
}

static bool is_blank(char letter)
{
	return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static int put_class(struct sink *sink, uint32_t field, const char *text, size_t size)
{
	struct number number;

	if (!sink->wanted || sink->wanted[field]->dtype != RF_INT64)
		return sink_put(sink, field,
				(struct value){ text, size, RF_UINT8, .opaque = true });
	while (size && is_blank(text[size - 1]))
		size--;
	for (; size && is_blank(*text); size--)
		text++;
	if (!size || number_parse(text, size, '.', &number) != size || number.kind != NUMBER_SIGNED)
		return fail(EBADMSG, "it isn't a whole number (dtype=cls:text takes it as it is)");
	return sink_put(sink, field, (struct value){ &number.whole, sizeof(int64_t), RF_INT64 });
}

/* The sink's scratch has a byte for each of the shard's fields, set once it has been put. */
static int put_member(const struct shard *shard, const struct record *record,
		      const struct tar_member *member, char *extension, struct sink *sink)
{
	const uint8_t *data = record->data ? record->data + member->data : NULL;
	uint64_t size = member->size;
	size_t length = strlen(extension);
	uint32_t field;
	long own;

	make_lower_case(extension, extension, length);
	own = fields_find(&shard->fields, extension, length, TAR_KEY_FIELD + 1);
	if (own < 0) {
		int err = sink->find(sink, extension, length, &field);

		if (err < 0)
			return err;
	} else if (sink->scratch.at[own]++) {
		return fail(EBADMSG, "the sample has two files of this name");
	} else {
		field = shard_field(shard, (uint32_t)own);
	}
	if (!sink_wants(sink, field))
		return 0;
	if (!data) {
		int result = sink->leave(sink, field, member->data, size)
				     ?: scanner_peek(record->scanner, member->data, size, &data);

		if (result)
			return MIN(result, 0);
	}
	if (same_text(extension, "cls"))
		return put_class(sink, field, (const char *)data, size);
	return sink_put(sink, field, (struct value){ data, size, RF_UINT8 });
}

/* Names have no stated encoding. A byte that isn't UTF-8 becomes "\xe9", as Python shows it. */
static int put_key(struct sink *sink, uint32_t field, const char *key, size_t length)
{
	size_t valid = utf8_valid_prefix(key, length);
	char *to;

	if (valid == length)
		return sink_put(sink, field, (struct value){ key, length, RF_TEXT });
	if (vec_reserve(&sink->scratch, 4 * length + 1) < 0)
		return -ENOMEM;
	to = mempcpy(sink->scratch.at, key, valid);
	for (size_t at = valid; at < length; at += valid) {
		to += sprintf(to, "\\x%02x", (uint8_t)key[at++]);
		valid = utf8_valid_prefix(key + at, length - at);
		to = mempcpy(to, key + at, valid);
	}
	return sink_put(sink, field,
			(struct value){ sink->scratch.at, (size_t)(to - (char *)sink->scratch.at),
					RF_TEXT });
}

static bool is_inner_end_marker(const struct shard *shard, uint64_t offset)
{
	for (size_t at = 0; at + sizeof(offset) <= shard->notes.count; at += sizeof(offset))
		if (load_u64(shard->notes.at + at) == offset)
			return true;
	return false;
}

static int next_in_record(const struct shard *shard, uint64_t record, struct tar_reader *reader,
			  struct tar_member *member)
{
	int found;

	while ((found = tar_next(reader, member)) == 0 && reader->at < reader->end) {
		if (!is_inner_end_marker(shard,
					 (reader->scanner ? 0 : shard_offset(shard, record)) +
						 reader->at))
			return fail(EBADMSG, "it has zeroes in place of a member's header");
		tar_skip_zeroes(reader);
	}
	return found == -ENODATA ? -EBADMSG : found;
}

static int tar_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	uint64_t start = record.scanner ? shard_offset(shard, record.number) : 0;
	struct tar_reader reader = { record.scanner, record.data, start, start + record.size };
	struct tar_member member;
	struct tar_key key;
	int found;

	if (!record.size || !shard->fields.count)
		return fail(EBADMSG, "truncated: the archive ends before it");
	if (vec_resize(&sink->scratch, shard->fields.count) < 0)
		return -ENOMEM;
	memset(sink->scratch.at, 0, sink->scratch.count);
	sink->scratch.at[TAR_KEY_FIELD] = true;
	key.length = 0;
	while ((found = next_in_record(shard, record.number, &reader, &member)) > 0) {
		size_t length = tar_member_key_length(&member);
		int err;

		if (!length)
			continue;
		if (!key.length)
			tar_key_set(&key, member.name, length);
		/* Skipping this would hide the samples that the index leaves out. */
		if (!tar_key_is(&key, member.name, length))
			return fail(EILSEQ, "the index disagrees with the data: it omits '%s'",
				    member.name);
		err = put_member(shard, &record, &member, member.name + length + 1, sink);
		if (err < 0)
			return fail_within(err, "%s", member.name);
	}
	if (found < 0)
		return found;
	if (!key.length)
		return fail(EILSEQ, "the index disagrees with the data: there is no sample here");
	return put_key(sink, shard_field(shard, TAR_KEY_FIELD), key.text, key.length);
}

const struct format_ops format_tar = {
	.name = "tar",
	.probe = tar_probe,
	.index = index_tar,
	.parse = tar_parse,
	.parses_in_file = true,
};
