/* Pillow's changes of colour, in place but for sharpness. */
#pragma once

#include "simd/picture.h"

/* A factor of 1 changes nothing, and 0 leaves black, the mean grey, no colour, or a blur. */
void adjust_brightness(struct picture *picture, double factor);
void adjust_contrast(struct picture *picture, double factor);
void adjust_saturation(struct picture *picture, double factor);
int adjust_sharpness(struct picture *picture, double factor, byte_vec *spare);

/* `turns` is from -0.5 to 0.5. Even 0 changes pixels, by the trip through 8-bit HSV. */
void adjust_hue(struct picture *picture, double turns);

/* Keeps the top `bits` of each level. */
void posterize(struct picture *picture, uint32_t bits);

/* Inverts the levels from `threshold` up. */
void solarize(struct picture *picture, uint8_t threshold);

/* Raises the levels below 128. */
void solarize_add(struct picture *picture, uint8_t addition);

/* These take each channel by itself. */
void autocontrast(struct picture *picture);
void equalize(struct picture *picture);

/* Leaves a pixel size of 1. */
void make_grey(struct picture *picture);
