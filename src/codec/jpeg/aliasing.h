/*
 * A shrunk decode turns fine stripes into broad ones, which no resize removes, and which nothing in
 * its pixels tells from real ones. The coefficients do, so a share of them is measured on the way
 * to libjpeg's inverse transform.
 */
#pragma once

#include <stdio.h>

#include <jpeglib.h>

#include "simd/picture.h"

/* False in a build without jpegint.h. */
bool aliasing_can_be_measured(void);

/* Follows jpeg_start_decompress() and any crop. `part` counts columns from that crop's first. */
void aliasing_watch(j_decompress_ptr info, struct rect part);

/* Follows the last row. The mean strength, in levels, of the detail that could have aliased. */
double aliasing_strength(j_decompress_ptr info);
