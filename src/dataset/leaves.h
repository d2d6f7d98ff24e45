/* The tables of columnar files' leaves: whether their shards agree, and what batches get of them.
 */
#pragma once

#include "dataset/dataset.h"

/* Checks that parts line up with their files and agree in type, and takes any classes. */
int leaves_check(table_vec *tables, const struct rf_options *options);

/* Names one of a leaf's fields, and says whether it tells enough to be delivered unasked. */
void leaves_describe_column(const struct dataset *dataset, struct column *column);

/* Whether the leaf's values cannot be taken apart without this column. */
bool leaves_column_is_lengths(const struct dataset *dataset, const struct column *column);

/* Appends the names of all that could have been asked for. */
int leaves_list(const struct dataset *dataset, string_vec *names);

/* Whether a leaf of that name is there, unread. */
bool leaves_include(const struct dataset *dataset, const char *name);

/* Once the columns are chosen and typed: makes sure that no null can pass for a value. */
int leaves_settle_nulls(struct dataset *dataset, const struct opener *opener);
