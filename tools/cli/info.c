#include "base/cleanup.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/scanning.h"
#include "dataset/open.h"

static bool as_json;

/* Joined sources may differ: "idx+npy". */
static struct phrase format_names(const struct dataset *dataset)
{
	struct phrase names = { "" };

	vec_each (table, &dataset->tables) {
		const struct table *first = dataset->tables.at;

		while (first->format != table->format)
			first++;
		if (first == table && !table->part)
			text_append(names.text, sizeof(names.text), "%s%s", *names.text ? "+" : "",
				    table->format->name);
	}
	return names;
}

static void print_json(const struct dataset *dataset)
{
	const string_vec *classes = dataset_classes(dataset);

	printf("{\"format\": \"%s\", \"samples\": %lu, \"bytes\": %lu, \"files\": %lu, \"fields\": "
	       "{",
	       format_names(dataset).text, dataset->samples, dataset->bytes, dataset->file_count);
	vec_each (column, &dataset->columns) {
		const struct field *field = &column->field;

		json_key(field->name, column == dataset->columns.at);
		printf("{\"dtype\": \"%s\", \"ragged\": %s, \"shape\": ",
		       rf_dtype_name(field->dtype), json_bool(field->ragged));
		if (field->ragged)
			printf("[null]");
		else
			json_numbers(RF_UINT64, field->shape, field->ndim);
		printf("}");
	}
	printf("}");
	for (size_t i = 0; classes && i < classes->count; i++) {
		printf(i ? ", " : ", \"classes\": [");
		json_string(classes->at[i]);
	}
	printf(classes ? "]}\n" : "}\n");
}

static void print_plain(const struct dataset *dataset)
{
	printf("format   %s\nsamples  %lu\nbytes    %lu (%s)\nfiles    %lu\n",
	       format_names(dataset).text, dataset->samples, dataset->bytes,
	       size_phrase(dataset->bytes).text, dataset->file_count);
	if (dataset_classes(dataset))
		printf("classes  %zu\n", dataset_classes(dataset)->count);
	vec_each (column, &dataset->columns)
		print_line("%-9s%s: %s", column == dataset->columns.at ? "fields" : "",
			   column->field.name, field_phrase(&column->field).text);
}

static int run_info(const struct invocation *invocation)
{
	scoped(dataset_close) struct dataset dataset = { 0 };
	struct scanning scanning;
	int err;

	scanning_start(&scanning, &invocation->options);
	err = dataset_open_specs(&dataset, invocation->operands.at, invocation->operands.count,
				 &scanning.opener);
	scanning_end(&scanning);
	if (err < 0)
		return report_failure();
	(as_json ? print_json : print_plain)(&dataset);
	return EXIT_SUCCESS;
}

const struct command command_info = {
	.name = "info",
	.operands = "SOURCE...",
	.summary = "Show a dataset's format, samples, bytes and fields",
	.flags = (const struct flag[]){ { "json", FLAG_SWITCH, &as_json, "print one JSON object" },
					{ 0 } },
	.takes_options = true,
	.run = run_info,
};
