/* WebDataset: a tar archive in which neighbouring files that share a key make a sample. */
#pragma once

#include "format/format.h"
#include "format/sidecar.h"
#include "format/tar/member.h"

/* The first of every shard's fields. */
#define TAR_KEY_FIELD 0

/* A key is all before the first dot in a path's last part; 0 for a file that is in no sample. */
size_t tar_key_length(const char *path);

static inline size_t tar_member_key_length(const struct tar_member *member)
{
	return member->is_file ? tar_key_length(member->name) : 0;
}

struct tar_key {
	size_t length;
	char text[TAR_NAME_MAX];
};

static inline bool tar_key_is(const struct tar_key *key, const char *text, size_t length)
{
	return key->length == length && memcmp(key->text, text, length) == 0;
}

static inline void tar_key_set(struct tar_key *key, const char *text, size_t length)
{
	memcpy(key->text, text, length);
	key->length = length;
}

/* Makes a field for each extension, and counts the samples that have it. */
struct tar_schema {
	field_vec *fields;
	VEC(struct tar_tally {
		uint64_t samples;
		uint64_t latest; /* sample, counting from 1 */
	}) tallies;
	uint64_t samples; /* the caller's to count, before it adds a sample's members */
	size_t hint;	  /* the field of the last member */
};

int tar_schema_add(struct tar_schema *schema, const char *extension, size_t length);

/* A field that every sample has but the last, or NULL. */
const char *tar_schema_lacking(const struct tar_schema *schema);

void tar_schema_finish(struct tar_schema *schema);
void tar_schema_free(struct tar_schema *schema);

/* Two parts of one sample share no field, so a field that every sample has rules them out. */
bool tar_may_be_misgrouped(const field_vec *fields);

/*
 * Fills in the shard by walking the archive. `has_lost_samples` if an index lists more. The notes
 * are the offsets of the end markers that another archive follows.
 */
int tar_scan(struct scanner *scanner, struct shard *shard, bool has_lost_samples);

sidecar_loader tar_load_sidecar;

/*
 * These three return how many bytes they add, and leave write errors in the stream. A name has at
 * most TAR_NAME_MAX bytes.
 */
uint64_t tar_write_header(FILE *stream, const char *name, uint64_t size);

/* Follows a file's `size` bytes of data. */
uint64_t tar_write_padding(FILE *stream, uint64_t size);

/* Ends an archive that has `size` bytes so far. */
uint64_t tar_write_end(FILE *stream, uint64_t size);
