/* Which of the tables' fields batches carry, under what names and as what types. */
#pragma once

#include "dataset/dataset.h"

int columns_choose(struct dataset *dataset, const struct opener *opener);
