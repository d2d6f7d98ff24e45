/* What Parquet and Arrow have in common. A leaf is a column, or one member of a nested column. */
#pragma once

#include "format/format.h"

/* Of lists within lists. */
#define MAX_LEVELS 6

#define MAX_DECIMAL_DIGITS 38

/* Index files hold these numbers. */
enum leaf_kind {
	LEAF_NUMBER,
	LEAF_TEXT,
	LEAF_BYTES,
};

/* Index files hold this. */
struct leaf_type {
	uint8_t kind;
	uint8_t dtype;	/* of a number */
	uint8_t levels; /* of lists around it */
	uint8_t is_media;
	uint8_t is_untyped; /* so it is all null, and fits any other shard's type */
	char unit[3];	    /* of a time: "D", "s", "ms", "us" or "ns" */
};

struct leaf {
	char name[FIELD_NAME_MAX]; /* its structs' names and its own, with dots between */
	struct leaf_type type;
	const char *refusal; /* why it cannot be delivered, or NULL */
	bool is_extra;	     /* so it is read only if it is named */
};

static inline bool leaf_is_listed(const struct leaf *leaf)
{
	return !leaf->refusal && !leaf->is_extra;
}

struct column_summary;
struct column_writer;
struct json_object;

/* The first member of a format's own description of a file. */
struct columnar_file {
	const struct columnar_ops *ops;
	VEC(struct leaf) leaves;
	uint64_t rows;
	struct json_object *description; /* Hugging Face's, or NULL */
};

enum groups_knowledge {
	GROUPS_UNKNOWN,
	GROUPS_UNSIZED, /* the summary is filled in, but a dictionary hides what they decode to */
	GROUPS_KNOWN,
};

struct columnar_ops {
	size_t file_size;

	/* Fills in a zeroed file. Without `needs_rows` it may stop once it has the leaves. */
	int (*open)(struct scanner *scanner, struct columnar_file *file, bool needs_rows);

	/* Gives the writer every row. Passes on NOT_IN_PLACE. */
	int (*read)(struct scanner *scanner, const struct columnar_file *file, size_t leaf,
		    struct column_writer *writer);
	void (*close)(struct columnar_file *file);

	/*
	 * NULL if its rows aren't in groups that can each be decoded alone. With a summary they are
	 * a leaf's, and it returns how much the file's footer says of them.
	 */
	int (*list_groups)(const struct columnar_file *file, size_t leaf, uint64_t file_size,
			   group_vec *groups, struct column_summary *summary);
};

/* Real columns stay far below this, and a bomb is stopped within seconds. */
#define FREE_BYTES (256 * MIB)
#define MAX_GROWTH 1024

static inline uint64_t most_decoded(uint64_t stored)
{
	return FREE_BYTES + MAX_GROWTH * stored;
}

/* Appends a struct's member to the name. */
static inline void leaf_descend(struct leaf *leaf, const uint8_t *name, size_t length)
{
	size_t used = strlen(leaf->name);

	if (used + length + sizeof("..counts.0") > sizeof(leaf->name) ||
	    (length && memchr(name, '\0', length)))
		leaf->refusal = "its name is too long, or holds a NUL";
	else
		text_append(leaf->name, sizeof(leaf->name), "%s%.*s", used ? "." : "", (int)length,
			    length ? (const char *)name : "");
}

static inline void leaf_enter_list(struct leaf *leaf)
{
	if (leaf->type.levels < MAX_LEVELS)
		leaf->type.levels++;
	else
		leaf->refusal = "it has lists more than 6 deep";
}

/* Text keeps every digit, which no float would. */
static inline void leaf_be_decimal(struct leaf *leaf, int64_t precision, int64_t scale)
{
	leaf->type.kind = LEAF_TEXT;
	if (precision > MAX_DECIMAL_DIGITS || scale < 0 || scale > MAX_DECIMAL_DIGITS)
		leaf->refusal = "it is a decimal of over 38 digits, or with a negative scale";
}

static inline int leaves_add(struct columnar_file *file, const struct leaf *leaf)
{
	if (file->leaves.count == MAX_FIELDS)
		return fail(E2BIG, "it has more columns than the limit of %d", MAX_FIELDS);
	return vec_push(&file->leaves, *leaf);
}
