/*
 * Holds a table of kernels to the plain C, on seeded random pictures. It needs nothing but libc, so
 * that it can be cross-compiled.
 */
#pragma once

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "simd/resample.h"
#include "simd/resample_kernels.h"

#define LONGEST_SIDE 300
#define ARENA_SIZE (2 * MIB)
#define GUARD_SIZE 128
#define GUARD_BYTE 0xa5

struct trial {
	struct picture picture;
	struct resampling resampling;
	struct tensor tensor;
	size_t size; /* of the tensor, in bytes */
};

static inline uint32_t roll(uint64_t *state, uint32_t bound)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (*state >> 32) * bound >> 32;
}

/* Between pages that fault. */
static inline uint8_t *arena_map(void)
{
	uint8_t *all = mmap(NULL, 3 * ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (all == MAP_FAILED || mprotect(all + ARENA_SIZE, ARENA_SIZE, PROT_READ | PROT_WRITE) < 0)
		abort();
	return all + ARENA_SIZE;
}

static inline void arena_unmap(uint8_t *arena)
{
	munmap(arena - ARENA_SIZE, 3 * ARENA_SIZE);
}

static inline uint32_t random_margin(uint64_t *state)
{
	return roll(state, 2) ? roll(state, 9) : 0;
}

/* Returns the length of a source for it. */
static inline uint32_t random_axis(uint64_t *state, uint32_t count, struct axis *axis)
{
	uint32_t first = random_margin(state);
	uint32_t size = first + count + random_margin(state);
	uint32_t margin = random_margin(state), start = roll(state, margin + 1);
	uint32_t longest = roll(state, 4) ? MIN(5 * size, LONGEST_SIDE) : LONGEST_SIDE;
	uint32_t extent = roll(state, 3) ? 1 + roll(state, longest) : size;

	*axis = (struct axis){ start, extent, size, first, count };
	if (roll(state, 4) == 0) {
		axis->start += roll(state, 1000) / 2000.0;
		axis->extent -= 0.5;
	}
	return extent + margin;
}

/* Scales run from those that give subnormal halves to those that give infinite ones. */
static inline void random_tensor(uint64_t *state, struct trial *trial)
{
	static const enum rf_dtype dtypes[] = { RF_UINT8, RF_FLOAT32, RF_FLOAT16, RF_BFLOAT16 };
	struct tensor *tensor = &trial->tensor;
	float unit = roll(state, 2) ? 0x1p-28F : 0x1p-50F * (float)((uint64_t)1 << roll(state, 44));

	*tensor = (struct tensor){ .dtype = dtypes[roll(state, 4)], .channels = 3 };
	tensor->hwc = roll(state, 2);
	if (trial->picture.pixel_size == 1 && roll(state, 2))
		tensor->channels = 1;
	else if (tensor->dtype == RF_UINT8 && tensor->hwc && roll(state, 2))
		tensor->channels = 4;
	for (size_t i = 0; i < 3; i++) {
		tensor->scale[i] = (float)roll(state, 1 << 24) * unit;
		tensor->bias[i] = (float)roll(state, 1 << 24) * unit * -128;
	}
	trial->size = (size_t)trial->resampling.x.count * trial->resampling.y.count *
		      tensor->channels * rf_dtype_size(tensor->dtype);
}

/* The picture touches one end of the arena. Black and white alone make bicubic overshoot. */
static inline struct trial random_trial(uint64_t seed, uint8_t *arena)
{
	uint64_t state = seed * 0x9e3779b97f4a7c15;
	struct trial trial = { 0 };
	struct picture *picture = &trial.picture;
	bool is_stark = roll(&state, 2);
	size_t size;

	picture->width = random_axis(&state, 1 + seed % 150, &trial.resampling.x);
	picture->height = random_axis(&state, 1 + roll(&state, 24), &trial.resampling.y);
	picture->pixel_size = roll(&state, 3) ? 4 : 1;
	size = (size_t)picture->width * picture->pixel_size;
	picture->stride = size + (roll(&state, 2) ? roll(&state, 20) : 0);
	size += picture->stride * (picture->height - 1) + PICTURE_SLACK;
	picture->data = roll(&state, 2) ? arena : arena + ARENA_SIZE - size;
	for (size_t i = 0; i < size; i++)
		picture->data[i] = is_stark ? 255 * roll(&state, 2) : roll(&state, 256);
	trial.resampling.interpolation = roll(&state, 3);
	trial.resampling.flips = roll(&state, 2);
	random_tensor(&state, &trial);
	return trial;
}

/* Returns whether it succeeded, and left the bytes on either side alone. */
static inline bool run_guarded(struct resampler *resampler, struct trial *trial, uint8_t *to)
{
	memset(to - GUARD_SIZE, GUARD_BYTE, GUARD_SIZE + trial->size + GUARD_SIZE);
	trial->tensor.data = to;
	if (resample(&resampler, &trial->picture, &trial->resampling, &trial->tensor) < 0)
		return false;
	for (size_t i = 0; i < GUARD_SIZE; i++)
		if ((to - GUARD_SIZE)[i] != GUARD_BYTE || to[trial->size + i] != GUARD_BYTE)
			return false;
	return true;
}

/* Of what the first DIGEST_TRIALS give, on every machine and with every compiler. */
#define DIGEST_TRIALS 3000
#define DIGEST 0x7a4e9d80cceb91fdU

/* Returns NULL, or what went wrong. */
static inline const char *check_kernels(const struct resample_kernels *kernels)
{
	static char message[100];
	struct resampler *plain = resampler_new(&plain_kernels), *other = resampler_new(kernels);
	uint8_t *source = arena_map(), *results = arena_map();
	const char *problem = NULL;
	uint64_t digest = 0;

	for (uint32_t seed = 0; seed < DIGEST_TRIALS && !problem; seed++) {
		struct trial trial = random_trial(seed, source);
		uint8_t *expected = results + GUARD_SIZE;
		uint8_t *got = expected + MIB + seed % 17 * rf_dtype_size(trial.tensor.dtype);

		if (!run_guarded(plain, &trial, expected) || !run_guarded(other, &trial, got))
			problem = "failed, or wrote outside the tensor";
		else if (memcmp(expected, got, trial.size) != 0)
			problem = "differs from the plain C";
		if (problem)
			snprintf(message, sizeof(message), "seed %u %s", seed, problem);
		for (size_t i = 0; i < trial.size; i++)
			digest = (digest ^ expected[i]) * 0x100000001b3;
	}
	if (!problem)
		snprintf(message, sizeof(message), "the results' digest is %#lx, not DIGEST",
			 digest);
	resampler_free(plain);
	resampler_free(other);
	arena_unmap(source);
	arena_unmap(results);
	return problem || digest != DIGEST ? message : NULL;
}
