/* A video's packets and frames. A frame's number is its place in a decode from the start. */
#pragma once

#include "base/vec.h"

#define MAX_FRAMES (1 << 22)
#define NO_FRAME UINT32_MAX

/* The cache holds these. */
struct packet_entry {
	int64_t time; /* when it is shown, or else decoded */
	uint32_t size;
	uint16_t is_key, is_hidden; /* as an edit list hides those before its start */
};

struct frame_table {
	VEC(int64_t) times; /* of the frames, in ticks, and never falling */
	double tick;	    /* in seconds */

	/* These are empty if the packets don't tell which frames they make. */
	VEC(struct packet_entry) packets; /* in the file's order */
	VEC(uint32_t) packet_of, frame_of;
	bool is_reordered;
};

void frame_table_free(struct frame_table *table);

/* Fills in the rest from the packets. Returns 0, and empties it, if they cannot be gone by. */
int frame_table_order(struct frame_table *table);

/* The packet at which decoding has to begin for this frame. */
uint32_t frame_table_key(const struct frame_table *table, uint32_t frame);

/* From the first frame. */
static inline double frame_seconds(const struct frame_table *table, uint32_t frame)
{
	return ((double)table->times.at[frame] - (double)table->times.at[0]) * table->tick;
}

/* The frame that is on show then. */
uint32_t frame_at(const struct frame_table *table, double seconds);

/* Until the last frame has been shown for as long as the average one. */
double frame_table_seconds(const struct frame_table *table);

/* For qsort() and bsearch(). */
int compare_frame_numbers(const void *a, const void *b);
