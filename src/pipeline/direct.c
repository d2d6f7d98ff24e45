#include "pipeline/direct.h"

#include "pipeline/transform.h"

int direct_open(struct direct_reader *direct, struct dataset *dataset, const struct read_plan *plan,
		const struct rf_options *options)
{
	int err = style_init(&direct->style, dataset, options, false);

	direct->assembly = (struct assembly){ dataset, &direct->style, plan->alignment,
					      .epoch = (uint64_t)options->epoch };
	if (err == 0)
		err = style_load_plugin(&direct->style, dataset, options);
	return err < 0 ? err
		       : reader_open(&dataset->files, plan, &direct->progress, &direct->reader);
}

void direct_close(struct direct_reader *direct)
{
	reader_close(direct->reader);
	assembly_free(&direct->assembly);
	style_free(&direct->style);
	free(direct->memory);
}

static int read_records(struct direct_reader *direct)
{
	struct assembly *assembly = &direct->assembly;
	int err = assembly_plan(assembly, false);

	if (err < 0)
		return err;
	if (!direct->memory || assembly->size > direct->memory_size) {
		free(direct->memory);
		direct->memory_size = align_up(assembly->size, assembly->alignment);
		direct->memory = aligned_alloc(assembly->alignment, direct->memory_size);
	}
	if (!direct->memory)
		return fail(ENOMEM, "out of memory for the %s of sample %ld",
			    size_phrase(assembly->size).text, assembly->indices.samples.at[0]);
	err = assembly_list_reads(assembly, direct->memory, 0, assembly->indices.samples.count);
	if (err < 0)
		return err;
	reader_submit(direct->reader, &assembly->reads);
	return reader_wait(direct->reader, &assembly->reads);
}

static int note_damage(void *damage, size_t row)
{
	return strings_add(damage, "%s", rf_last_error());
}

int direct_read(struct direct_reader *direct, string_vec *damage)
{
	struct assembly *assembly = &direct->assembly;
	int err;

	do {
		size_t rows;

		if (damage)
			strings_free(damage);
		err = read_records(direct);
		rows = err == 0 && assembly_has_parsing(assembly) ? assembly->indices.samples.count
								  : 0;
		for (size_t row = 0; err == 0 && row < rows; row++)
			if ((err = assembly_collate(assembly, row)) < 0 && damage)
				err = note_damage(damage, row);
		if (err == 0 && !(damage && damage->count))
			err = assembly_transform(assembly, &direct->progress, false,
						 damage ? note_damage : NULL, damage);
	} while (err == 0 && !assembly_finish(assembly));
	return err;
}
