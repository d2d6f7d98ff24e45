#include "pipeline/transform.h"

#include "base/cleanup.h"

/* Starting a thread costs about as much as turning this many bytes of pixels into floats. */
#define MIN_BYTES_FOR_A_THREAD (256 * KIB)

/* One image of a ragged field. */
struct frame {
	struct size size;
	uint64_t at; /* from the first */
};

struct pass {
	struct assembly *assembly;
	struct progress *progress;
	int (*transform)(struct pass *pass, size_t row, unsigned thread);
	struct size size;
	uint8_t *images;
	struct frame *frames; /* for each row, or NULL if all are of `size` */
	char **damage;	      /* for each row, what is wrong with it; NULL if damage is an error */
	_Atomic bool found_damage;
	_Atomic int64_t in_hand[MAX_PARALLEL_THREADS]; /* each thread's row, plus one */
};

static int find_input(const struct assembly *assembly, size_t row, struct image_input *input)
{
	int err = imaging_input(&assembly->style->imaging, &assembly->target, row, input);

	input->key = assembly_key(assembly, row, KEY_FOR_OPS);
	return err;
}

static int run_ops(struct pass *pass, size_t row, unsigned thread)
{
	const struct assembly *assembly = pass->assembly;
	const struct style *style = assembly->style;
	struct frame frame = { pass->size, row * imaging_bytes(&style->imaging, pass->size) };
	struct image_input input;
	float *crop = NULL;
	int err = find_input(assembly, row, &input);

	if (err < 0)
		return err;
	if (pass->frames)
		frame = pass->frames[row];
	if (style->imaging.output.keeps_crop)
		crop = (float *)target_value(&assembly->target,
					     &assembly->fields.at[assembly->dataset->columns.count +
								  style->added.count - 1],
					     row, &(size_t){ 0 });
	return chain_run(style->imaging.chain, &style->workshop->scratches[thread], &input,
			 frame.size, pass->images + frame.at, crop);
}

static int run_plugin(struct pass *pass, size_t row, unsigned thread)
{
	const struct assembly *assembly = pass->assembly;
	const struct style *style = assembly->style;
	struct rf_plugin_sample sample = { assembly->indices.samples.at[row], assembly->epoch,
					   assembly_key(assembly, row, KEY_FOR_PLUGIN) };
	size_t from_ops = (size_t)style->imaging.output.is_ragged +
			  style->imaging.output.keeps_crop;
	struct plugin_scope scope = { assembly->dataset->columns.count,
				      style->added.count - from_ops, from_ops };

	return plugin_run(style->workshop->plugin, thread, &sample, &assembly->target, scope, row);
}

static int measure_image(struct pass *pass, size_t row, unsigned thread)
{
	const struct style *style = pass->assembly->style;
	struct image_input input;
	int err = find_input(pass->assembly, row, &input);

	if (err < 0)
		return err;
	return chain_measure(style->imaging.chain, &style->workshop->scratches[thread], &input,
			     pass->frames ? &pass->frames[row].size : &pass->size);
}

static int do_row(void *context, size_t row, unsigned thread)
{
	struct pass *pass = context;
	const struct assembly *assembly = pass->assembly;
	const struct imaging *imaging = &assembly->style->imaging;
	uint32_t table = imaging->columns.count
				 ? assembly->dataset->columns.at[imaging->columns.at[0]].table
				 : 0;
	int64_t sample = assembly->indices.samples.at[row];
	int err;

	pass->in_hand[thread] = (int64_t)row + 1;
	progress_at(pass->progress, sample, NO_FILE);
	err = pass->transform(pass, row, thread);
	pass->in_hand[thread] = 0;
	if (err == 0)
		return 0;
	err = assembly_fail_at(assembly,
			       table_shard(&assembly->dataset->tables.at[table], (uint64_t)sample),
			       row, err);
	if (err != -EBADMSG || !pass->damage)
		return err;
	pass->found_damage = true;
	pass->damage[row] = strdup(rf_last_error());
	return pass->damage[row] ? 0 : fail_no_memory();
}

/* If the batch stalls, it is on the earliest row that some thread still has. */
static void name_oldest_row(void *context)
{
	struct pass *pass = context;
	int64_t oldest = INT64_MAX;

	for (size_t thread = 0; thread < MAX_PARALLEL_THREADS; thread++) {
		int64_t row = pass->in_hand[thread];

		oldest = row ? MIN(oldest, row - 1) : oldest;
	}
	if (oldest != INT64_MAX)
		pass->progress->sample = pass->assembly->indices.samples.at[oldest];
}

static int run_pass(struct pass *pass, int (*transform)(struct pass *, size_t, unsigned),
		    size_t rows, unsigned threads)
{
	pass->transform = transform;
	return parallel_run(&(struct parallel){ rows, threads, pass, do_row, name_oldest_row });
}

/* With no op that fixes the size, the first image sets it for the batch. */
static int transform_images(struct pass *pass, unsigned threads)
{
	struct assembly *assembly = pass->assembly;
	const struct imaging *imaging = &assembly->style->imaging;
	size_t rows = assembly->indices.samples.count;
	int err = 0;

	pass->size = imaging->output.size;
	pass->images = assembly->target.memory + assembly->images_at;
	if (!pass->size.width) {
		err = run_pass(pass, measure_image, 1, 1);
		if (err < 0 || pass->found_damage)
			return err;
		pass->images = heap_claim(&assembly->target,
					  rows * imaging_bytes(imaging, pass->size),
					  LAYOUT_ALIGNMENT);
	}
	if (!pass->images)
		return 0;
	if (imaging->layout.raw_channels)
		threads = (unsigned)CLAMP(rows * imaging_bytes(imaging, pass->size) /
						  MIN_BYTES_FOR_A_THREAD,
					  1, threads);
	err = run_pass(pass, run_ops, rows, threads);
	imaging_describe(imaging, pass->size, (uint64_t)(pass->images - assembly->target.memory),
			 rows, &assembly->fields.at[imaging->columns.at[0]]);
	return err;
}

/* The column's offsets lead to the encoded images, so they change only once those are decoded. */
static void describe_frames(const struct pass *pass, uint64_t bytes)
{
	const struct assembly *assembly = pass->assembly;
	const struct imaging *imaging = &assembly->style->imaging;
	struct layout_field *field = &assembly->fields.at[imaging->columns.at[0]];
	size_t shape_field = assembly->dataset->columns.count + assembly->style->added.count - 1 -
			     imaging->output.keeps_crop;
	uint8_t *memory = assembly->target.memory;
	uint64_t *shapes = (uint64_t *)(memory + assembly->fields.at[shape_field].data_at);
	uint64_t *offsets = (uint64_t *)(memory + field->offsets_at);
	size_t rows = assembly->indices.samples.count;

	for (size_t row = 0; row < rows; row++) {
		offsets[row] = pass->frames[row].at;
		offsets[rows + row] = imaging_bytes(imaging, pass->frames[row].size);
		imaging_shape(imaging, pass->frames[row].size, shapes + 3 * row);
	}
	field->dtype = imaging->output.dtype;
	field->data_at = (uint64_t)(pass->images - memory);
	field->bytes = bytes;
}

static int transform_ragged_images(struct pass *pass, unsigned threads)
{
	struct assembly *assembly = pass->assembly;
	size_t rows = assembly->indices.samples.count;
	uint64_t bytes = 0;
	int err;

	pass->frames = calloc(rows, sizeof(*pass->frames));
	err = pass->frames ? run_pass(pass, measure_image, rows, threads) : fail_no_memory();
	if (err < 0 || pass->found_damage)
		return err;
	for (struct frame *frame = pass->frames; frame < pass->frames + rows; frame++) {
		frame->at = align_up(bytes, LAYOUT_ALIGNMENT);
		bytes = frame->at + imaging_bytes(&assembly->style->imaging, frame->size);
	}
	pass->images = heap_claim(&assembly->target, bytes, LAYOUT_ALIGNMENT);
	if (!pass->images)
		return 0;
	err = run_pass(pass, run_ops, rows, threads);
	describe_frames(pass, bytes);
	return err;
}

/* In the order of the rows, whichever thread found each. */
static int report_damage(const struct pass *pass, int err, damage_handler *on_damage, void *context)
{
	for (size_t row = 0; row < pass->assembly->indices.samples.count; row++) {
		scoped_free char *message = pass->damage[row];

		if (message && err == 0) {
			error_set("%s", message);
			err = on_damage(context, row);
		}
	}
	return err;
}

int assembly_transform(struct assembly *assembly, struct progress *progress, bool alone,
		       damage_handler *on_damage, void *context)
{
	const struct style *style = assembly->style;
	size_t rows = assembly->indices.samples.count;
	unsigned threads = alone ? 1 : style->threads;
	struct pass pass;
	int err = 0;

	if (!style->workshop || !assembly_is_whole(assembly))
		return 0;
	pass = (struct pass){ assembly, progress };
	if (on_damage) {
		if (vec_resize(&assembly->damage, rows) < 0)
			return -ENOMEM;
		pass.damage = (char **)memset((void *)assembly->damage.at, 0,
					      rows * sizeof(char *));
	}
	if (style->imaging.chain)
		err = style->imaging.output.is_ragged ? transform_ragged_images(&pass, threads)
						      : transform_images(&pass, threads);
	free(pass.frames);
	if (err == 0 && style->workshop->plugin && !pass.found_damage &&
	    assembly_is_whole(assembly))
		err = run_pass(&pass, run_plugin, rows, threads);
	return on_damage && pass.found_damage ? report_damage(&pass, err, on_damage, context) : err;
}
