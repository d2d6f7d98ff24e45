#pragma once

#include "pipeline/direct.h"

struct rf_dataset {
	struct dataset dataset;
	struct direct_reader direct;
};
