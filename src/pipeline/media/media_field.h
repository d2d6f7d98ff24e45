/* Finds the columns that hold audio or video, and opens a row's. */
#pragma once

#include "batch/step.h"
#include "dataset/media_file.h"
#include "op/time_span.h"

#define MAX_ALTERNATIVES 16

struct media_field {
	const struct step_binding *binding;
	enum file_kind kind;
	uint32_t columns[MAX_ALTERNATIVES]; /* each sample's file is in one */
	size_t count;
	struct span_op span;
	long start, duration, end; /* the span's columns, or NO_FIELD */
	char decimal_mark;
};

/* With no name, the obvious one. It is then claimed, and no longer delivered. */
int media_field_bind(struct media_field *it, const struct step_binding *binding,
		     enum file_kind kind, const char *name, const struct span_op *span);

/* Adds the result, which is named for the kind. */
long media_field_add_result(const struct media_field *it, struct schema *schema,
			    struct field result);

int media_field_span(const struct media_field *it, const struct draft *draft, size_t row,
		     struct time_span *span);

/* A URL is then read through this thread's remote scope. */
int media_field_open(const struct media_field *it, const struct draft *draft, size_t row,
		     struct media_file *file);
int media_column_open(const struct step_binding *binding, const struct draft *draft,
		      uint32_t column, size_t row, struct media_file *file);

/* Waiting for the network isn't a stall. */
int media_keep_beating(void *binding);

#define within_media_remote(binding) \
	within_remote((binding)->schema->dataset->remote, media_keep_beating, (void *)(binding))
