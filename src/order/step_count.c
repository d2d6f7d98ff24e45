#include "order/step_count.h"

#include "order/grouped.h"
#include "order/tail.h"

void step_count_free(struct step_count *count)
{
	grouped_free(&count->order);
}

static int begin(struct step_count *count, const struct order *order, const struct position *from)
{
	step_count_free(count);
	*count = (struct step_count){ .order = *order, .from = *from, .at = *from };
	count->order.memo = NULL;
	count->steps = order_steps(order, from);
	count->is_done = count->steps;
	return grouped_init(&count->order);
}

/* Steps of packed rows are all of one size, so only the rows need counting. */
static int count_rows(struct step_count *count)
{
	int err = grouped_skip_window(&count->order, &count->at, &count->rows);

	count->steps = count->from.step + steps_for(&count->order, count->rows);
	count->is_done = count->at.cursor == (int64_t)count->order.sequence.size;
	return err;
}

static int run_steps(struct step_count *count)
{
	int64_t cursor = count->at.cursor;
	int err = 0;

	while (err == 0 && !count->is_done && count->at.cursor == cursor) {
		count->steps = count->at.step + 1;
		err = order_next(&count->order, &count->at);
		count->is_done = count->at.epoch != count->from.epoch;
	}
	return err;
}

int step_count_advance(struct step_count *count, const struct order *order,
		       const struct position *from)
{
	int err = count->order.memo && memcmp(&count->from, from, sizeof(*from)) == 0
			  ? 0
			  : begin(count, order, from);

	if (err == 0 && !count->is_done)
		err = order->row_length ? count_rows(count) : run_steps(count);
	if (err < 0)
		step_count_free(count);
	return err < 0 ? err : count->is_done;
}
