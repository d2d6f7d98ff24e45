#include "order/chunked.h"

#include "base/crc32c.h"
#include "order/permutation.h"
#include "order/position.h"

#define DIGIT_BITS 8

void chunked_free(struct chunked *chunked)
{
	vec_free(&chunked->chunks);
	vec_free(&chunked->lanes);
	vec_free(&chunked->sources);
}

uint64_t spread(uint64_t size, uint64_t nth)
{
	uint64_t at = 0;

	for (; size > 1; nth /= 2) {
		uint64_t left = size - size / 2;

		at += nth % 2 ? left : 0;
		size = nth % 2 ? size - left : left;
	}
	return at;
}

static uint64_t lane_of(unsigned bits, uint64_t nth)
{
	return (uint64_t)lane_key(nth) >> (32 - bits);
}

static int add_lanes(struct chunked *chunked, uint64_t chunk, unsigned bits)
{
	const struct placed_chunk *chunks = chunked->chunks.at;
	uint64_t place = chunks[chunk].place;
	uint64_t members = chunks[chunked->chunks.count - 1].place - place;

	for (uint64_t i = 0; members && i < (uint64_t)1 << bits; i++) {
		struct lane lane = { place };

		place += (members >> bits) + (lane_of(bits, i) < members % ((uint64_t)1 << bits));
		while (chunks[chunk + 1].place <= lane.start)
			chunk++;
		lane.end = place;
		lane.first_chunk = chunk;
		while (chunks[chunk + lane.chunks].place < lane.end)
			lane.chunks++;
		if (vec_push(&chunked->lanes, lane) < 0)
			return -ENOMEM;
	}
	return 0;
}

int chunked_add_source(struct chunked *chunked, uint64_t key, const uint64_t *chunk_ends,
		       size_t chunks, uint64_t lanes)
{
	struct chunked_source source = { chunked->lanes.count, (unsigned)__builtin_ctzll(lanes) };
	size_t first_chunk = chunked->chunks.count - MIN(chunked->chunks.count, 1);
	uint64_t first = chunked->chunks.count ? chunked->chunks.at[first_chunk].place : 0;
	uint64_t place = first;

	if (vec_resize(&chunked->chunks, first_chunk + chunks + 1) < 0 ||
	    vec_push(&chunked->sources, source) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < chunks; i++) {
		uint64_t chunk = permutation_at(chunks, key, i);
		uint64_t start = chunk ? chunk_ends[chunk - 1] : first;

		chunked->chunks.at[first_chunk + i] = (struct placed_chunk){ place, start };
		place += chunk_ends[chunk] - start;
	}
	chunked->chunks.at[first_chunk + chunks] = (struct placed_chunk){ place };
	chunked->checksum = crc32c(crc32c(chunked->checksum, &lanes, sizeof(lanes)), chunk_ends,
				   chunks * sizeof(*chunk_ends));
	return add_lanes(chunked, first_chunk, source.lane_bits);
}

/* Walking cycles would take 256 rounds to find the only answer. */
static uint64_t shuffled(uint64_t size, uint64_t key, uint64_t nth)
{
	return size > 1 ? permutation_at(size, key, nth) : 0;
}

static void turn_to(const struct chunked *chunked, struct lane *lane, uint64_t turn)
{
	const struct placed_chunk *chunk =
		&chunked->chunks.at[lane->first_chunk + shuffled(lane->chunks, lane->key, turn)];
	uint64_t start = MAX(chunk->place, lane->start);

	lane->turn = turn;
	lane->piece = (struct member_run){ chunk->member + (start - chunk->place),
					   MIN(chunk[1].place, lane->end) - start };
}

uint64_t chunked_member(const struct chunked *chunked, size_t source, uint64_t pass_key,
			uint64_t nth, struct member_run *begun)
{
	unsigned bits = chunked->sources.at[source].lane_bits;
	uint64_t number = lane_of(bits, nth), offset = nth >> bits;
	struct lane *lane = &chunked->lanes.at[chunked->sources.at[source].first_lane + number];
	uint64_t key = key_derive(pass_key, number);

	if (lane->key != key || !lane->piece.count) {
		lane->key = key;
		lane->offset = 0;
		turn_to(chunked, lane, 0);
	}
	while (offset < lane->offset) {
		turn_to(chunked, lane, lane->turn - 1);
		lane->offset -= lane->piece.count;
	}
	while (offset - lane->offset >= lane->piece.count) {
		lane->offset += lane->piece.count;
		turn_to(chunked, lane, lane->turn + 1);
	}
	if (offset == lane->offset)
		*begun = lane->piece;
	return lane->piece.first +
	       shuffled(lane->piece.count, key_derive(~key, lane->turn), offset - lane->offset);
}

/* A digit at a time, since sorting every rank's items would cost each rank far more. */
static uint64_t nth_lowest(const keyed_vec *items, uint64_t nth)
{
	uint64_t found = 0, known = 0;

	if (!nth || nth >= items->count)
		return nth ? UINT64_MAX : 0;
	for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
		uint32_t counts[1 << DIGIT_BITS] = { 0 };
		uint64_t digit = 0;

		vec_each (item, items)
			counts[*item >> shift & (ARRAY_SIZE(counts) - 1)] += (*item & known) ==
									     found;
		while (nth >= counts[digit])
			nth -= counts[digit++];
		found |= digit << shift;
		known |= (ARRAY_SIZE(counts) - 1) << shift;
		/* No lower item begins with these digits. */
		if (!nth)
			break;
	}
	return found;
}

struct share share_by_lane(const keyed_vec *items, uint64_t rank, uint64_t world)
{
	return (struct share){ nth_lowest(items, taken_below(items->count, world, rank)),
			       nth_lowest(items, taken_below(items->count, world, rank + 1)) };
}
