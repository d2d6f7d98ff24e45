#pragma once

#include "ringfeed.h"

int dtype_by_name(const char *name, enum rf_dtype *dtype);

static inline bool dtype_is_float(enum rf_dtype dtype)
{
	return (dtype >= RF_FLOAT16 && dtype <= RF_FLOAT64) || dtype == RF_BFLOAT16;
}

static inline bool dtype_is_complex(enum rf_dtype dtype)
{
	return dtype == RF_COMPLEX64 || dtype == RF_COMPLEX128;
}
