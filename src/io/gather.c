#include "io/gather.h"

#ifdef __x86_64__

#include <immintrin.h>

#define FETCH_DISTANCE 512

/* Below this the ends, which are copied the usual way, are too much of the whole. */
#define SHORTEST_STREAM 1024

/* Near a lane's end the prefetch runs on into its next source. */
__attribute__((target("avx"))) static void stream(const struct lane *lanes, unsigned busy,
						  size_t length)
{
	for (size_t at = 0, ahead = FETCH_DISTANCE; at < length;
	     at += CACHE_LINE, ahead += CACHE_LINE) {
		for (const struct lane *lane = lanes; lane < lanes + busy; lane++) {
			const __m256i *from = (const __m256i *)(lane->from + at);
			__m256i *to = (__m256i *)(lane->to + at);
			__m256i low = _mm256_loadu_si256(from);
			__m256i high = _mm256_loadu_si256(from + 1);

			__builtin_prefetch(ahead < lane->left ? lane->from + ahead
							      : lane->next + (ahead - lane->left),
					   0, 2);
			_mm256_stream_si256(to, low);
			_mm256_stream_si256(to + 1, high);
		}
	}
}

/* Runs every busy lane until the shortest ends. */
static void advance(struct gather *gather)
{
	struct lane *lanes = gather->lanes;
	unsigned busy = gather->busy;
	size_t length = lanes[0].left;

	for (unsigned i = 1; i < busy; i++)
		length = MIN(length, lanes[i].left);
	stream(lanes, busy, length);
	gather->busy = 0;
	for (unsigned i = 0; i < busy; i++)
		if (lanes[i].left > length)
			lanes[gather->busy++] =
				(struct lane){ lanes[i].to + length, lanes[i].from + length,
					       lanes[i].left - length, lanes[i].next };
}

void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length,
		const uint8_t *next)
{
	size_t head = -(uintptr_t)to % CACHE_LINE;
	size_t body;

	if (length < SHORTEST_STREAM || !__builtin_cpu_supports("avx")) {
		memcpy(to, from, length);
		return;
	}
	body = align_down(length - head, CACHE_LINE);
	if (body != length) {
		memcpy(to, from, head);
		memcpy(to + head + body, from + head + body, length - head - body);
	}
	gather->lanes[gather->busy++] = (struct lane){ to + head, from + head, body, next };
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

void gather_add(struct gather *gather, uint8_t *to, const uint8_t *from, size_t length,
		const uint8_t *next)
{
	memcpy(to, from, length);
}

void gather_finish(struct gather *gather)
{
}

#endif
