#include "format/json/numbers.h"

#define ELEMENT sizeof(uint64_t)
#define RUN_MAX 4096

enum outcome {
	NOT_NUMBERS,
	TAKEN,
	WIDENED, /* so the value has to be taken again */
};

struct taker {
	struct json_cursor json;
	byte_vec *elements;
	struct json_numbers *numbers;
	uint32_t extents_known; /* a bit for each dimension */
};

static enum rf_dtype dtype_to_hold(enum rf_dtype dtype, const struct number *number)
{
	if (number->kind == NUMBER_REAL)
		return RF_FLOAT64;
	if (dtype == RF_INT64 && number->kind == NUMBER_UNSIGNED)
		return RF_UINT64;
	if (dtype == RF_UINT64 && number->kind == NUMBER_SIGNED && number->whole < 0)
		return RF_FLOAT64;
	return dtype;
}

/* Says whether the result is exact. */
static bool make_real(struct number *number)
{
	bool is_negative = number->kind == NUMBER_SIGNED && number->whole < 0;
	uint64_t magnitude = is_negative ? -number->large : number->large;

	number->real = is_negative ? -(double)magnitude : (double)magnitude;
	return !magnitude || magnitude >> __builtin_ctzll(magnitude) >> 53 == 0;
}

static uint8_t limits_of(struct number number)
{
	bool is_negative = number.kind == NUMBER_SIGNED && number.whole < 0;

	if (number.kind == NUMBER_REAL || number.kind == NUMBER_HUGE)
		return 0;
	return (is_negative ? NOT_UINT64 : 0) | (make_real(&number) ? 0 : NOT_FLOAT64);
}

static uint64_t kept(const struct json_numbers *numbers)
{
	return numbers->only_counts ? 0 : numbers->count;
}

static int take_element(struct taker *taker)
{
	struct json_numbers *numbers = taker->numbers;
	const uint8_t *text;
	struct number number;

	json_peek(&taker->json);
	text = taker->json.at;
	if (numbers->only_counts && json_skip_real(&taker->json)) {
		number = (struct number){ NUMBER_REAL };
	} else if (!json_take_number(&taker->json, &number)) {
		/* A number that begins well and goes wrong, as "1." does, is best called that. */
		bool began = taker->json.at > text;

		taker->json.at = text;
		return began ? json_expected(&taker->json, "a number") : NOT_NUMBERS;
	}
	if (dtype_to_hold(numbers->dtype, &number) != numbers->dtype) {
		numbers->dtype = dtype_to_hold(numbers->dtype, &number);
		return WIDENED;
	}
	if (numbers->only_counts)
		numbers->limits |= limits_of(number);
	if (number.kind == NUMBER_HUGE ||
	    (numbers->dtype == RF_FLOAT64 && number.kind != NUMBER_REAL && !make_real(&number)))
		numbers->inexact = text;
	if (vec_reserve(taker->elements, (kept(numbers) + 1 + RUN_MAX) * ELEMENT) < 0)
		return -ENOMEM;
	memcpy(taker->elements->at + kept(numbers) * ELEMENT, &number.large, ELEMENT);
	numbers->count++;
	return TAKEN;
}

/* Follows take_element(), which leaves room for it. */
static uint64_t take_run(struct taker *taker)
{
	uint64_t *to = (uint64_t *)taker->elements->at + kept(taker->numbers);
	size_t count = taker->numbers->dtype == RF_FLOAT64
			       ? 0
			       : json_take_small_numbers(&taker->json, to, RUN_MAX);

	taker->numbers->count += count;
	return count;
}

static int take_dimension(struct taker *taker, uint32_t dim)
{
	struct json_numbers *numbers = taker->numbers;
	uint64_t extent = 0;

	if (dim == numbers->ndim)
		return take_element(taker);
	if (!json_take(&taker->json, '['))
		return NOT_NUMBERS;
	if (json_peek(&taker->json) != ']') {
		do {
			int outcome = take_dimension(taker, dim + 1);

			if (outcome != TAKEN)
				return outcome;
			extent += 1 + (dim + 1 == numbers->ndim ? take_run(taker) : 0);
		} while (json_take(&taker->json, ','));
	}
	if (!json_take(&taker->json, ']') ||
	    (taker->extents_known >> dim & 1 && numbers->shape[dim] != extent))
		return NOT_NUMBERS;
	taker->extents_known |= 1U << dim;
	numbers->shape[dim] = extent;
	return TAKEN;
}

int json_take_numbers(struct json_cursor *json, byte_vec *elements, struct json_numbers *numbers)
{
	struct taker taker = { *json, elements, numbers };
	int outcome;

	for (numbers->ndim = 0; json_take(&taker.json, '['); numbers->ndim++)
		if (numbers->ndim == RF_MAX_DIMS)
			return NOT_NUMBERS;
	do {
		taker = (struct taker){ *json, elements, numbers };
		numbers->count = 0;
		numbers->inexact = NULL;
		outcome = take_dimension(&taker, 0);
	} while (outcome == WIDENED);
	if (outcome == TAKEN)
		*json = taker.json;
	return outcome;
}
