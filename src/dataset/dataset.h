/* Tables of equal length, joined row by row. */
#pragma once

#include "dataset/digest.h"
#include "dataset/table.h"

#define PATH_FIELD "__path__"

/* A field that batches carry. */
struct column {
	struct field field;
	uint32_t table;
	uint32_t value;	 /* its position among the table's fields */
	bool is_typed;	 /* by the dtype option, or to hold a null */
	bool is_retyped; /* the dtype option names it, perhaps with the type that it has */
	bool is_named;	 /* by the fields option */
	bool is_extra;	 /* so it is delivered only if it is named */
};

struct dataset {
	struct catalog catalog; /* keeps the index mapped; its shards have moved to the tables */
	struct remote *remote;
	file_vec files;
	table_vec tables;
	VEC(struct column) columns;
	uint64_t samples;
	uint64_t bytes; /* of the files */
	uint64_t file_count;
	struct digest digest;
	length_vec lengths; /* of `measured` in each sample, or else its aspect bucket, if wanted */
	const struct field *measured;
	bool is_remote;	   /* some of its samples are behind URLs */
	bool is_selection; /* the fields option chose the columns */
	bool gives_paths;  /* and asked for PATH_FIELD */
	char decimal_mark;
};

void dataset_close(struct dataset *dataset);

/* Of a leaf named label, or else of the first table that has any. Or NULL. */
const string_vec *dataset_classes(const struct dataset *dataset);

bool dataset_wants_table(const struct dataset *dataset, uint32_t table);

/* The first table of files that rows name, or NULL. */
const struct table *dataset_named_files(const struct dataset *dataset);

/* The file that holds a sample, in that table or else the first. It is the parts, end to end. */
struct sample_path {
	const char *parts[3];
};

struct sample_path dataset_path(const struct dataset *dataset, uint64_t sample);

/* Writes "sample 7 (a.rec, record 7 at offset 912)". In a join, `file` picks the table. */
void dataset_describe(const struct dataset *dataset, int64_t sample, uint32_t file, char *text,
		      size_t size);
