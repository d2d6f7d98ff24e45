/* For a check of the data: decodes the whole of every audio and video file. */
#include "base/cleanup.h"
#include "codec/audio/sound.h"
#include "codec/video/video.h"
#include "pipeline/media/media_field.h"

struct checked {
	uint32_t column;
	enum file_kind kind;
};

struct check_step {
	struct pipeline_step step;
	const struct step_binding *binding;
	VEC(struct checked) fields;
};

/* Those that the ops take, and those that are named as such files are. */
static bool is_checked(const struct schema *schema, uint32_t column, enum file_kind kind)
{
	const struct field *field = schema_field(schema, column);
	uint32_t decoded_as = schema->entries.at[column].decoded_as;

	return decoded_as ? decoded_as & 1U << kind
			  : field->ragged && field->opaque &&
				    field_suits(field->name, kind) == SUITS_BY_NAME;
}

static int bind(struct pipeline_step *step, const struct step_binding *binding)
{
	struct check_step *it = (struct check_step *)step;
	const struct dataset *dataset = binding->schema->dataset;

	it->binding = binding;
	for (uint32_t column = 0; binding->checks_all && column < dataset->columns.count;
	     column++) {
		for (enum file_kind kind = FILE_AUDIO; kind <= FILE_VIDEO; kind++) {
			if (!is_checked(binding->schema, column, kind))
				continue;
			step->table = dataset->columns.at[column].table;
			if (vec_push(&it->fields, (struct checked){ column, kind }) < 0)
				return -ENOMEM;
		}
	}
	return it->fields.count > 0;
}

static void close_step(struct pipeline_step *step)
{
	vec_free(&((struct check_step *)step)->fields);
}

static int run_sample(struct pipeline_step *step, struct draft *draft, size_t row, unsigned thread)
{
	const struct check_step *it = (struct check_step *)step;
	within_media_remote(it->binding);

	vec_each (field, &it->fields) {
		scoped(media_file_close) struct media_file file = { 0 };
		int err = media_column_open(it->binding, draft, field->column, row, &file);

		if (err == 0 &&
		    (file.input.size || !schema_field(draft->schema, field->column)->optional))
			err = (field->kind == FILE_AUDIO ? sound_check : video_check)(&file.input);
		if (err < 0)
			return err;
	}
	return 0;
}

const struct step_ops step_check = { sizeof(struct check_step), bind, .close = close_step,
				     .run_sample = run_sample };
