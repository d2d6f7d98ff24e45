#include <zlib.h>

#include "command.h"
#include "json.h"

static uint64_t epochs = 1;

static void print_value(const struct rf_field *field, size_t row)
{
	size_t bytes;
	const uint8_t *value = rf_field_sample(field, row, &bytes);
	uint64_t elements = bytes / rf_dtype_size(field->dtype);

	if (field->dtype == RF_TEXT) {
		json_text((const char *)value, bytes);
		return;
	}
	if (!field->offsets && !field->ndim && field->dtype != RF_COMPLEX64 &&
	    field->dtype != RF_COMPLEX128) {
		json_number(field->dtype, value);
		return;
	}
	printf("{\"dtype\": \"%s\", \"shape\": ", rf_dtype_name(field->dtype));
	json_shape(field->offsets ? &elements : field->shape, field->offsets ? 1 : field->ndim);
	printf(", \"crc32\": %lu}", crc32_z(0, value, bytes));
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

static int run_dump(const struct invocation *invocation)
{
	struct rf_loader *loader;
	int result = rf_open_sources(invocation->operands.at, invocation->operands.count,
				     &invocation->options, &loader);
	int status;

	if (result < 0)
		return report_failure();
	for (uint64_t epoch = 0; result >= 0 && epoch < epochs && !ferror(stdout);) {
		struct rf_batch *batch;

		result = rf_next(loader, &batch);
		epoch += result == 0;
		if (result > 0) {
			print_batch(batch);
			rf_batch_release(batch);
		}
	}
	status = result < 0 ? report_failure() : EXIT_SUCCESS;
	rf_close(loader);
	return status;
}

const struct command command_dump = {
	.name = "dump",
	.operands = "SOURCE...",
	.summary = "Run the loader and print one JSON line for each sample",
	.flags = (const struct flag[]){ { "epochs", FLAG_NUMBER, &epochs,
					  "how many epochs to run (default: 1)" },
					{ 0 } },
	.takes_options = true,
	.run = run_dump,
};
