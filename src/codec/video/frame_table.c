#include "codec/video/frame_table.h"

/* Matroska rounds times to milliseconds, so a frame may seem to start that much late. */
#define MOST_ROUNDING 0.001

void frame_table_free(struct frame_table *table)
{
	vec_free(&table->times);
	vec_free(&table->packets);
	vec_free(&table->packet_of);
	vec_free(&table->frame_of);
	table->is_reordered = false;
}

static int compare_times(const void *a, const void *b, void *packets)
{
	int64_t left = ((struct packet_entry *)packets)[*(const uint32_t *)a].time;
	int64_t right = ((struct packet_entry *)packets)[*(const uint32_t *)b].time;

	return (left > right) - (left < right);
}

static int give_up(struct frame_table *table)
{
	frame_table_free(table);
	return 0;
}

int frame_table_order(struct frame_table *table)
{
	const struct packet_entry *packets = table->packets.at;

	if (vec_resize(&table->frame_of, table->packets.count) < 0)
		return -ENOMEM;
	for (uint32_t i = 0; i < table->packets.count; i++) {
		table->frame_of.at[i] = NO_FRAME;
		table->is_reordered |= i && packets[i].time < packets[i - 1].time;
		if (!packets[i].is_hidden && vec_push(&table->packet_of, i) < 0)
			return -ENOMEM;
	}
	if (!table->packet_of.count || !packets->is_key)
		return give_up(table);
	if (table->is_reordered)
		qsort_r(table->packet_of.at, table->packet_of.count, sizeof(uint32_t),
			compare_times, table->packets.at);
	if (vec_resize(&table->times, table->packet_of.count) < 0)
		return -ENOMEM;
	for (uint32_t i = 0; i < table->times.count; i++) {
		table->frame_of.at[table->packet_of.at[i]] = i;
		table->times.at[i] = packets[table->packet_of.at[i]].time;
		/* One that is shown before the first key frame refers to what has been cut off. */
		if (i ? table->times.at[i] == table->times.at[i - 1]
		      : table->times.at[i] < packets->time)
			return give_up(table);
	}
	return 1;
}

uint32_t frame_table_key(const struct frame_table *table, uint32_t frame)
{
	uint32_t key = table->packet_of.at[frame];

	while (key && !(table->packets.at[key].is_key &&
			table->packets.at[key].time <= table->times.at[frame]))
		key--;
	return key;
}

uint32_t frame_at(const struct frame_table *table, double seconds)
{
	uint32_t low = 0;

	seconds += MIN(table->tick, MOST_ROUNDING) * 0.51;
	for (uint32_t count = (uint32_t)table->times.count; count > 1; count -= count / 2)
		low += frame_seconds(table, low + count / 2) <= seconds ? count / 2 : 0;
	return low;
}

double frame_table_seconds(const struct frame_table *table)
{
	uint32_t last = (uint32_t)table->times.count - 1;

	return frame_seconds(table, last) * (last + 1) / MAX(last, 1);
}

int compare_frame_numbers(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}
