#include "pipeline/description.h"

static size_t batch_rows(const struct assembly *assembly)
{
	return assembly->indices.row_ends.count ? assembly->indices.row_ends.count
						: assembly->indices.samples.count;
}

static int add_field(struct assembly *assembly, const struct field *field, size_t rows)
{
	struct layout_field *layout;

	if (vec_reserve(&assembly->fields, assembly->fields.count + 1) < 0)
		return -ENOMEM;
	layout = &assembly->fields.at[assembly->fields.count++];
	*layout = (struct layout_field){ .dtype = field->dtype };
	memcpy(layout->name, field->name, sizeof(layout->name));
	if (field->ragged) {
		layout->offsets_at = assembly_claim(assembly, rows, 2 * sizeof(uint64_t));
		return 0;
	}
	layout->ndim = field->ndim;
	memcpy(layout->shape, field->shape, field->ndim * sizeof(field->shape[0]));
	layout->data_at = assembly_claim(assembly, rows, field_bytes(field));
	layout->bytes = assembly->size - layout->data_at;
	return 0;
}

/* It has a value for each sample, and so a list of them for each packed row. */
static int add_own_field(struct assembly *assembly, const struct field *field)
{
	int err = add_field(assembly, field, assembly->indices.samples.count);

	if (err == 0 && assembly->indices.row_ends.count)
		assembly->fields.at[assembly->fields.count - 1].offsets_at =
			assembly_claim(assembly, batch_rows(assembly), 2 * sizeof(uint64_t));
	return err;
}

static struct sample_path path_of(const struct assembly *assembly, size_t row)
{
	return dataset_path(assembly->dataset, (uint64_t)assembly->indices.samples.at[row]);
}

static int add_paths(struct assembly *assembly)
{
	static const struct field path = { PATH_FIELD, .dtype = RF_TEXT, .ragged = true };
	int err = add_field(assembly, &path, assembly->indices.samples.count);
	struct layout_field *field;

	if (err < 0)
		return err;
	field = &assembly->fields.at[assembly->fields.count - 1];
	for (size_t row = 0; row < assembly->indices.samples.count; row++) {
		struct sample_path it = path_of(assembly, row);

		field->bytes += strlen(it.parts[0]) + strlen(it.parts[1]) + strlen(it.parts[2]);
	}
	field->data_at = assembly_claim(assembly, field->bytes, 1);
	return 0;
}

static void write_paths(const struct assembly *assembly, const struct layout_field *field)
{
	uint64_t *offsets = (uint64_t *)(assembly->target.memory + field->offsets_at);
	uint8_t *start = assembly->target.memory + field->data_at, *to = start;
	size_t rows = assembly->indices.samples.count;

	for (size_t row = 0; row < rows; row++) {
		struct sample_path path = path_of(assembly, row);

		offsets[row] = (uint64_t)(to - start);
		for (size_t i = 0; i < ARRAY_SIZE(path.parts); i++)
			to = mempcpy(to, path.parts[i], strlen(path.parts[i]));
		offsets[rows + row] = (uint64_t)(to - start) - offsets[row];
	}
}

int description_lay_out(struct assembly *assembly)
{
	static const struct field index = { INDEX_FIELD, .dtype = RF_INT64 };
	static const struct field substitute = { SUBSTITUTE_FIELD, .dtype = RF_BOOL };
	static const struct field source = { SOURCE_FIELD, .dtype = RF_INT64 };
	static const struct field seed = { SEED_FIELD, .dtype = RF_UINT64 };
	const struct dataset *dataset = assembly->dataset;
	const struct style *style = assembly->style;
	size_t added = style->added.count + style_plugin_fields(style)->count;
	size_t count = dataset->columns.count + added + 1 + style->flags_substitutes +
		       style->gives_seeds + style->names_sources + dataset->gives_paths;
	int err = 0;

	assembly->fields.count = 0;
	assembly->size = sizeof(struct layout_header) + count * sizeof(struct layout_field);
	assembly->header = (struct layout_header){
		.samples = batch_rows(assembly),
		.field_count = count,
		.notes_at = assembly_claim(assembly, assembly->notes.count, 1),
		.notes_size = assembly->notes.count,
	};
	for (size_t i = 0; err == 0 && i < dataset->columns.count; i++)
		err = add_field(assembly, &dataset->columns.at[i].field,
				assembly->indices.samples.count);
	for (size_t i = 0; err == 0 && i < added; i++)
		err = add_field(assembly,
				i < style->added.count
					? &style->added.at[i]
					: &style_plugin_fields(style)->at[i - style->added.count],
				batch_rows(assembly));
	if (err == 0)
		err = add_own_field(assembly, &index);
	if (err == 0 && style->flags_substitutes)
		err = add_own_field(assembly, &substitute);
	if (err == 0 && style->gives_seeds)
		err = add_own_field(assembly, &seed);
	if (err == 0 && style->names_sources)
		err = add_own_field(assembly, &source);
	return err == 0 && dataset->gives_paths ? add_paths(assembly) : err;
}

static void *own_data(const struct assembly *assembly, const struct layout_field *field)
{
	uint64_t *offsets = (uint64_t *)(assembly->target.memory + field->offsets_at);
	const struct batch_indices *indices = &assembly->indices;
	size_t element = rf_dtype_size(field->dtype);

	for (size_t row = 0; row < indices->row_ends.count; row++) {
		offsets[row] = row ? indices->row_ends.at[row - 1] * element : 0;
		offsets[indices->row_ends.count + row] = indices->row_ends.at[row] * element -
							 offsets[row];
	}
	return assembly->target.memory + field->data_at;
}

static void write_own_fields(const struct assembly *assembly, const struct layout_field *field)
{
	const struct style *style = assembly->style;
	const struct batch_indices *indices = &assembly->indices;
	const uint8_t *tried = assembly->substitutions.at;
	int64_t *numbers = own_data(assembly, field++);
	bool *flags = style->flags_substitutes ? own_data(assembly, field++) : NULL;
	uint64_t *seeds = style->gives_seeds ? own_data(assembly, field++) : NULL;
	int64_t *sources = style->names_sources ? own_data(assembly, field++) : NULL;

	if (assembly->dataset->gives_paths)
		write_paths(assembly, field);
	memcpy(numbers, indices->samples.at, indices->samples.count * sizeof(*numbers));
	for (size_t i = 0; style->hides_filler && i < indices->samples.count; i++)
		numbers[i] = i >= indices->real || tried[i] ? -1 : numbers[i];
	for (size_t i = 0; flags && i < indices->samples.count; i++)
		flags[i] = tried[i] > 0;
	for (size_t i = 0; seeds && i < indices->samples.count; i++)
		seeds[i] = assembly_key(assembly, i, KEY_FOR_USER);
	for (size_t i = 0; sources && i < indices->samples.count; i++)
		sources[i] = table_shard(assembly->dataset->tables.at,
					 (uint64_t)indices->samples.at[i])
				     ->source;
}

void description_write(const struct assembly *assembly)
{
	struct layout_header header = assembly->header;
	uint8_t *memory = assembly->target.memory, *to = memory + sizeof(header);

	for (size_t i = 0; i < assembly->fields.count; i++)
		if (model_inputs_hide(&assembly->style->inputs, i))
			header.field_count--;
		else
			to = mempcpy(to, &assembly->fields.at[i], sizeof(struct layout_field));
	memcpy(memory, &header, sizeof(header));
	if (assembly->notes.count)
		memcpy(memory + assembly->header.notes_at, assembly->notes.at,
		       assembly->notes.count);
	write_own_fields(assembly, assembly->fields.at + assembly->dataset->columns.count +
					   assembly->style->added.count +
					   style_plugin_fields(assembly->style)->count);
}
