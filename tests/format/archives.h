/* Writes tar archives in each dialect. */
#pragma once

#include "order/permutation.h"
#include "support/samples.h"

#define BLOCK ((uint64_t)512)

enum dialect {
	USTAR,
	V7,
	GNU,
	PAX, /* a header before every member, as webdataset writes */
};

struct member {
	const char *name;
	const char *data; /* NULL for none */
	char type;
	const char *prefix;
	const char *size; /* the field's 12 bytes, if not the usual ones */
	bool has_signed_sum;
};

struct archive {
	FILE *stream;
	enum dialect dialect;
};

static inline uint64_t position(const struct archive *archive)
{
	return (uint64_t)ftell(archive->stream);
}

static inline void pad_to(const struct archive *archive, uint64_t multiple)
{
	while (position(archive) % multiple)
		fputc(0, archive->stream);
}

static inline void put_raw(const struct archive *archive, struct member member)
{
	const char *data = member.data ? member.data : "";
	char header[BLOCK] = { 0 };
	unsigned sum = 0;

	memcpy(header, member.name, strnlen(member.name, 100));
	memcpy(header + 124, member.size ? member.size : text("%011zo", strlen(data)), 12);
	memset(header + 148, ' ', 8);
	header[156] = member.type;
	if (archive->dialect != V7)
		memcpy(header + 257, archive->dialect == GNU ? "ustar  " : "ustar\00000", 8);
	if (member.prefix)
		memcpy(header + 345, member.prefix, strlen(member.prefix) + 1);
	for (size_t i = 0; i < BLOCK; i++)
		sum += member.has_signed_sum ? (unsigned)(int8_t)header[i] : (uint8_t)header[i];
	snprintf(header + 148, 8, "%06o", sum & 0777777);
	fwrite(header, 1, BLOCK, archive->stream);
	fputs(data, archive->stream);
	pad_to(archive, BLOCK);
}

static inline const char *pax_record(const char *setting)
{
	size_t length = strlen(setting);

	while (strlen(text("%zu %s\n", length, setting)) != length)
		length++;
	return text("%zu %s\n", length, setting);
}

/* Returns the offset of its data. */
static inline uint64_t put_file(const struct archive *archive, const char *name, const char *data)
{
	bool is_long = strlen(name) > 100;

	if (archive->dialect == PAX)
		put_raw(archive,
			(struct member){ "././@PaxHeader",
					 text("%s%s", pax_record("mtime=1.5"),
					      is_long ? pax_record(text("path=%s", name)) : ""),
					 'x' });
	else if (is_long)
		put_raw(archive, (struct member){ "././@LongLink", name, 'L' });
	put_raw(archive, (struct member){ name, data, archive->dialect == V7 ? '\0' : '0' });
	return position(archive) - align_up(strlen(data), BLOCK);
}

static inline void put_end(const struct archive *archive)
{
	fwrite((char[2 *BLOCK]){ 0 }, 1, 2 * BLOCK, archive->stream);
	pad_to(archive, 20 * BLOCK);
}

static inline const char *write_members(const char *name, enum dialect dialect,
					const struct member *members)
{
	struct archive archive = { create_file(name), dialect };

	for (; members->name; members++)
		put_raw(&archive, *members);
	put_end(&archive);
	fclose(archive.stream);
	return scratch(name);
}

#define WRITE(name, dialect, ...) \
	write_members(name, dialect, (struct member[]){ __VA_ARGS__, { 0 } })

static inline const char *keys_of(const char *path, const char *settings)
{
	struct rf_dataset *dataset = open_dataset(path, settings);
	const char *keys = "";

	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++)
		keys = text("%s%s;", keys, (const char *)read_value(dataset, i, "__key__").data);
	rf_dataset_close(dataset);
	return keys;
}

/* Sample i has a .cls of i, and a .txt of a length that depends on the seed. */
struct numbered {
	const char *path;
	size_t count;
	enum dialect dialect;
	uint64_t seed;
	size_t least; /* bytes in a .txt */
	uint64_t starts[201];
	uint64_t data[200][2];
};

static inline const char *numbered_key(const struct numbered *set, size_t i)
{
	bool is_long = set->dialect >= GNU && key_derive(set->seed, i) % 3 == 0;

	return text("a b/%0*zu", is_long ? 150 : 3, i);
}

static inline const char *numbered_text(const struct numbered *set, size_t i)
{
	return text("%*zu", (int)(set->least + key_derive(set->seed, i) % 1100), i);
}

static inline void write_numbered(struct numbered *set, const char *name)
{
	struct archive archive = { create_file(name), set->dialect };

	for (size_t i = 0; i < set->count; i++) {
		const char *key = numbered_key(set, i);

		set->data[i][0] = put_file(&archive, text("%s.cls", key), text("%zu", i));
		set->data[i][1] = put_file(&archive, text("%s.TXT", key), numbered_text(set, i));
		set->starts[i + 1] = position(&archive);
	}
	put_end(&archive);
	fclose(archive.stream);
	set->path = scratch(name);
}

/* Checks that every sample is there, and that all but `damaged` are right. */
static inline void check_numbered(const struct numbered *set, const char *settings, size_t damaged)
{
	struct rf_dataset *dataset = open_dataset(set->path, settings);
	struct rf_batch *batch;

	assert_int_equal(rf_dataset_sample_count(dataset), set->count);
	for (size_t i = 0; i < set->count; i++) {
		if (i == damaged) {
			assert_fails(rf_dataset_read(dataset, i, &batch), EBADMSG, "header");
			continue;
		}
		assert_string_equal(read_value(dataset, i, "__key__").data, numbered_key(set, i));
		assert_string_equal(read_value(dataset, i, "txt").data, numbered_text(set, i));
		assert_array(dataset, i, "cls", "int64", int64_t, (int64_t)i);
	}
	rf_dataset_close(dataset);
}

/* `version` is DALI's minor one, or 0 for Energon's index. */
static inline void write_index(const struct numbered *set, const char *name, int version,
			       size_t count)
{
	FILE *stream = create_file(name);

	if (version)
		fprintf(stream, "v1.%d %zu\n", version, count);
	else
		fwrite(set->starts, sizeof(uint64_t), count + 1, stream);
	for (size_t i = 0; version && i < count; i++)
		fprintf(stream, "cls %lu %zu%s TXT %lu %zu%s\n", set->data[i][0],
			strlen(text("%zu", i)),
			version == 2 ? text(" %s.cls", numbered_key(set, i)) : "", set->data[i][1],
			strlen(numbered_text(set, i)),
			version == 2 ? text(" %s.TXT", numbered_key(set, i)) : "");
	fclose(stream);
}
