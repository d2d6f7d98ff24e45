/* What only whole tables can show: that a file among them was misread. */
#pragma once

#include "dataset/table.h"

/* Fails, naming the file. */
int tables_check(const table_vec *tables, const struct rf_options *options);
