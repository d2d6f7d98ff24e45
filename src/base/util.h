#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

/* gcc 11 can't dispatch on an architecture level. */
#if defined(__x86_64__) && (__GNUC__ >= 12 || defined(__clang__))
/* BMI2's need no particular register, and leave the flags alone. */
#define WITH_QUICK_SHIFTS __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define WITH_QUICK_SHIFTS
#endif

/* Picks lanes of two vectors. `type` is an integer vector of their shape. gcc 11 lacks clang's
 * builtin. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){ __VA_ARGS__ })
#endif

#define CACHE_LINE 64

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* `alignment` is a power of two. */
static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
	return value & ~(alignment - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return align_down(value + alignment - 1, alignment);
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
	return value / divisor + (value % divisor != 0);
}

/* Whether [offset, offset + length) lies within [0, size), without overflowing. */
static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

static inline uint32_t load_u32(const void *from)
{
	uint32_t value;

	memcpy(&value, from, sizeof(value));
	return value;
}

static inline uint64_t load_u64(const void *from)
{
	uint64_t value;

	memcpy(&value, from, sizeof(value));
	return value;
}

static inline bool same_text(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

_Static_assert(__BYTE_ORDER == __LITTLE_ENDIAN && sizeof(void *) == 8,
	       "ringfeed needs a 64-bit little-endian machine");
