#include "io/gather.h"

#ifdef __SSE2__

#include <emmintrin.h>

#define FETCH_DISTANCE 512

/* Below this the ends, which are copied the usual way, are too much of the whole. */
#define SHORTEST_STREAM 1024

static inline void stream_line(uint8_t *to, const uint8_t *from)
{
	__m128i quarters[4];

	memcpy(quarters, from, CACHE_LINE);
	_mm_stream_si128((__m128i *)to, quarters[0]);
	_mm_stream_si128((__m128i *)to + 1, quarters[1]);
	_mm_stream_si128((__m128i *)to + 2, quarters[2]);
	_mm_stream_si128((__m128i *)to + 3, quarters[3]);
}

/* Runs every busy lane until the shortest ends. */
static void advance(struct gather *gather)
{
	struct lane *lanes = gather->lanes;
	unsigned busy = gather->busy;
	size_t length = lanes[0].left;

	for (unsigned i = 1; i < busy; i++)
		length = MIN(length, lanes[i].left);
	for (size_t at = 0; at < length; at += CACHE_LINE) {
		for (const struct lane *lane = lanes; lane < lanes + busy; lane++) {
			if (at + FETCH_DISTANCE < lane->left)
				__builtin_prefetch(lane->from + at + FETCH_DISTANCE, 0, 2);
			stream_line(lane->to + at, lane->from + at);
		}
	}
	gather->busy = 0;
	for (unsigned i = 0; i < busy; i++)
		if (lanes[i].left > length)
			lanes[gather->busy++] = (struct lane){ lanes[i].to + length,
							       lanes[i].from + length,
							       lanes[i].left - length };
}

void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length)
{
	size_t head = -(uintptr_t)to % CACHE_LINE;
	size_t body;

	if (length < SHORTEST_STREAM) {
		memcpy(to, from, length);
		return;
	}
	body = align_down(length - head, CACHE_LINE);
	if (body != length) {
		memcpy(to, from, head);
		memcpy(to + head + body, from + head + body, length - head - body);
	}
	gather->lanes[gather->busy++] = (struct lane){ to + head, from + head, body };
	if (gather->busy == GATHER_LANES)
		advance(gather);
}

void gather_finish(struct gather *gather)
{
	while (gather->busy)
		advance(gather);
	/* Non-temporal stores aren't ordered with the receipt that will announce them. */
	_mm_sfence();
}

#else

void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length)
{
	memcpy(to, from, length);
}

void gather_finish(struct gather *gather)
{
}

#endif
