#include <zlib.h>

#include "base/dtype.h"
#include "cli/json.h"
#include "cli/run.h"

#define UNSET UINT64_MAX

static uint64_t epochs = UNSET;

static void print_value(const struct rf_field *field, size_t row)
{
	size_t bytes;
	const uint8_t *value = rf_field_sample(field, row, &bytes);
	uint64_t elements = bytes / rf_dtype_size(field->dtype);

	if (field->dtype == RF_TEXT) {
		json_text((const char *)value, bytes);
	} else if (!field->offsets && !field->ndim && !dtype_is_complex(field->dtype)) {
		json_number(field->dtype, value);
	} else if (field->offsets && strncmp(field->name, "__", 2) == 0 &&
		   field->dtype != RF_UINT8) {
		/* A packed row's indices, sources and substitutes. */
		json_numbers(field->dtype, value, elements);
	} else {
		printf("{\"dtype\": \"%s\", \"shape\": ", rf_dtype_name(field->dtype));
		json_numbers(RF_UINT64, field->offsets ? &elements : field->shape,
			     field->offsets ? 1 : field->ndim);
		printf(", \"crc32\": %lu}", crc32_z(0, value, bytes));
	}
}

static void print_batch(const struct rf_batch *batch)
{
	const struct rf_field *index = rf_batch_field(batch, "__index__");

	for (size_t row = 0; row < rf_batch_size(batch); row++) {
		printf("{\"__epoch__\": %lu, \"__step__\": %lu, \"__index__\": ",
		       rf_batch_epoch(batch), rf_batch_step(batch));
		print_value(index, row);
		for (size_t i = 0; i < rf_batch_field_count(batch); i++) {
			const struct rf_field *field = rf_batch_field_at(batch, i);

			if (field == index)
				continue;
			json_key(field->name, false);
			print_value(field, row);
		}
		printf("}\n");
	}
}

/* --epochs counts from --epoch, so the command that was interrupted finishes the same run. */
static uint64_t final_epoch(const struct rf_loader *loader, const struct rf_options *options)
{
	if (epochs != UNSET)
		return (uint64_t)options->epoch + MIN(epochs, UINT32_MAX);
	return run_limits.steps == UINT64_MAX ? rf_epoch(loader) + 1 : UINT64_MAX;
}

static int run_dump(const struct invocation *invocation)
{
	struct run run;
	int result = run_open(&run, invocation);
	uint64_t end = result < 0 ? 0 : final_epoch(run.loader, &invocation->options);

	for (uint64_t steps = 0; result >= 0 && steps < run_limits.steps &&
				 rf_epoch(run.loader) < end && !ferror(stdout);) {
		struct rf_batch *batch;

		result = rf_next(run.loader, &batch);
		if (result > 0) {
			print_batch(batch);
			rf_batch_release(batch);
			steps++;
		}
	}
	return run_close(&run, result);
}

const struct command command_dump = {
	.name = "dump",
	.operands = "SOURCE...",
	.summary = "Run the loader and print one JSON line for each sample",
	.flags = (const struct flag[]){ { "epochs", FLAG_NUMBER, &epochs,
					  "epochs to run, counting any before a loaded state "
					  "(default: the rest of one)" },
					RUN_FLAGS,
					{ 0 } },
	.takes_options = true,
	.run = run_dump,
};
