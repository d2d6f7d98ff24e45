/* One numbering for the classes of all of a table's folders and lists. */
#pragma once

#include "dataset/table.h"

int classes_number(struct table *table, const struct opener *opener, struct cache *cache);
