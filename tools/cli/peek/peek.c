/* A contact sheet of one batch, as the trainer would get it. */
#include <math.h>
#include <png.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/peek/sheet.h"
#include "dataset/open.h"
#include "format/field.h"
#include "op/audio/audio_chain.h"
#include "op/recipe.h"
#include "op/video/video_chain.h"

#define DEFAULT_IMAGES 24
#define DEFAULT_VIDEOS 8
#define BACKGROUND 32
#define SMALLEST_TILE 96
#define MAX_SHEET_PIXELS (1 << 26)

struct peek {
	struct recipe recipe;
	struct sheet sheet;
	struct video_chain video;
	byte_vec image_ops, audio_ops;
	struct shown shown[MAX_OUTPUTS + 2];
	size_t count, views; /* of those, and of all their views */
	struct size largest;
};

static void peek_free(struct peek *peek)
{
	recipe_free(&peek->recipe);
	video_chain_free(&peek->video);
	vec_free(&peek->image_ops);
	vec_free(&peek->audio_ops);
	free(peek->sheet.pixels);
}

/* Other fields may look like images, so each list of ops is made to add a crop after its own. */
static int mark_results(const struct recipe *recipe, byte_vec *text)
{
	int err = 0;

	vec_each (it, recipe) {
		bool has_mark = it->chain->settings.flags &
				(SETTING_KEEP_CROP | SETTING_KEEP_AFFINE);
		const char *parts[] = { it->name, *it->name ? ":" : "",
					has_mark ? "" : "keep_affine,", it->text, ";" };

		for (size_t i = 0; err == 0 && i < ARRAY_SIZE(parts); i++)
			err = bytes_append(text, parts[i], strlen(parts[i]));
	}
	return err ?: bytes_append(text, "", 1);
}

/* With no ops at all, they are chosen by the fields' names. */
static int choose_ops(const struct invocation *invocation, struct rf_options *options)
{
	scoped(dataset_close) struct dataset dataset = { 0 };
	struct named_options *named = named_options(options);
	bool has_images = false;
	int err = dataset_open_specs(&dataset, invocation->operands.at, invocation->operands.count,
				     &(struct opener){ options });

	vec_each (column, &dataset.columns) {
		const char *name = column->field.opaque ? column->field.name : "";

		if (named->video_field || field_suits(name, FILE_VIDEO) == SUITS_BY_NAME)
			named->video = "uniform_frames(8), resize(112), center_crop(112)";
		if (named->audio_field || field_suits(name, FILE_AUDIO) == SUITS_BY_NAME)
			named->audio = "trim(10)";
		has_images |= same_text(name, "image") || field_is_extension(name, FILE_IMAGE);
	}
	if (!options_decode_media(options) || options->image_field || has_images)
		options->image = "resize(160), center_crop(160)";
	return err;
}

/* A waveform is shown as its spectrogram. */
static int end_with_log_mel(const char *ops, byte_vec *text)
{
	scoped(audio_chain_free) struct audio_chain chain = { 0 };
	size_t length = strlen(ops);
	int err = audio_chain_parse(&chain, ops);
	const char *ending = chain.log_mel ? "" : ", log_mel";

	while (length && strchr(", \t\r\n", ops[length - 1]))
		length--;
	return err ?: bytes_append(text, ops, length) ?: bytes_append(text, ending, strlen(ending) + 1);
}

static int prepare_ops(struct peek *peek, const struct invocation *invocation,
		       struct rf_options *options)
{
	struct named_options *named = named_options(options);
	int err = options_have_ops(options) ? 0 : choose_ops(invocation, options);

	if (err == 0 && options->image)
		err = recipe_parse(&peek->recipe, options->image)
			      ?: mark_results(&peek->recipe, &peek->image_ops);
	if (err == 0 && named->audio)
		err = end_with_log_mel(named->audio, &peek->audio_ops);
	options->image = (const char *)peek->image_ops.at;
	named->audio = (const char *)peek->audio_ops.at;
	return err ?: named->video ? video_chain_parse(&peek->video, named->video) : 0;
}

static void add_shown(struct peek *peek, struct shown it)
{
	peek->shown[peek->count++] = it;
	peek->views += MAX(it.form.views, 1);
	peek->largest = (struct size){ MAX(peek->largest.width, it.size.width),
				       MAX(peek->largest.height, it.size.height) };
}

/* The layout and the normalising are the ops' own, whatever images they are given. */
static int add_images(struct peek *peek, const struct rf_field *images,
		      const struct op_chain *chain, uint32_t clips)
{
	struct shown it = { images };
	int err = chain_output(chain, &(struct image_input){ 0 }, &it.form);
	const size_t *shape = images->shape + images->ndim - 3;

	it.size = (struct size){ (uint32_t)shape[!it.form.hwc + 1], (uint32_t)shape[!it.form.hwc] };
	it.form.channels = (uint32_t)shape[it.form.hwc ? 2 : 0];
	it.form.views *= clips;
	add_shown(peek, it);
	return err;
}

static int find_images(struct peek *peek, const struct rf_batch *batch)
{
	const struct rf_field *sounds = rf_batch_field(batch, "audio");
	int err = 0;

	for (size_t i = 0; err == 0 && i < rf_batch_field_count(batch) && peek->count < MAX_OUTPUTS;
	     i++) {
		const char *crop = rf_batch_field_at(batch, i)->name;
		const struct rf_field *images;
		char name[FIELD_NAME_MAX];

		if (!text_ends_with(crop, CROP_SUFFIX) && !text_ends_with(crop, AFFINE_SUFFIX))
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)(strrchr(crop, '.') - crop), crop);
		images = rf_batch_field(batch, name);
		if (images && peek->recipe.count && (images->ndim == 3 || images->ndim == 4))
			err = add_images(
				peek, images,
				peek->recipe.at[MIN(peek->count, peek->recipe.count - 1)].chain, 1);
	}
	if (err == 0 && peek->video.image)
		err = add_images(peek, rf_batch_field(batch, "video"), peek->video.image,
				 peek->video.count);
	if (peek->audio_ops.count)
		add_shown(peek, (struct shown){ sounds, .size = spectrogram_size(sounds),
						.is_sound = true });
	return err
		       ?: peek->count
			  ? 0
			  : fail(EINVAL, "the batch has no images of one size; add pad_batch");
}

/* With several views, each sample has a row of its own. */
static int plan_sheet(struct peek *peek, const struct rf_batch *batch)
{
	size_t count = rf_batch_size(batch) * peek->views;
	double squat = peek->shown->is_sound ? (double)peek->largest.height / peek->largest.width
					     : 1;
	struct sheet *sheet = &peek->sheet;

	sheet->batch = batch;
	sheet->zoom = (uint32_t)divide_up(SMALLEST_TILE,
					  MAX(MAX(peek->largest.width, peek->largest.height), 1));
	sheet->cell = (struct size){ peek->largest.width * sheet->zoom + GAP,
				     peek->largest.height * sheet->zoom + GAP + CAPTION_HEIGHT };
	sheet->columns = (uint32_t)(peek->views > 1 ? (double)peek->views
						    : MIN(ceil(sqrt(1.5 * (double)count * squat)),
							  (double)count));
	if ((double)sheet->cell.width * sheet->cell.height * (double)count > MAX_SHEET_PIXELS)
		return fail(EINVAL, "the sheet would have over %d pixels; lower --batch-size",
			    MAX_SHEET_PIXELS);
	sheet->size = (struct size){ GAP + sheet->columns * sheet->cell.width,
				     GAP + (uint32_t)divide_up(count, sheet->columns) *
						     sheet->cell.height };
	if (!(sheet->pixels = malloc(3 * (size_t)sheet->size.width * sheet->size.height)))
		return fail_no_memory();
	memset(sheet->pixels, BACKGROUND, 3 * (size_t)sheet->size.width * sheet->size.height);
	return 0;
}

static int write_sheet(const struct peek *peek, const struct rf_options *options,
		       struct output *output)
{
	const struct sheet *sheet = &peek->sheet;
	png_image png = { .version = PNG_IMAGE_VERSION,
			  .width = sheet->size.width,
			  .height = sheet->size.height,
			  .format = PNG_FORMAT_RGB };

	for (size_t row = 0; row < rf_batch_size(sheet->batch); row++) {
		size_t first = row * peek->views, cell = first;

		for (const struct shown *it = peek->shown; it < peek->shown + peek->count; it++)
			for (size_t view = 0; view < MAX(it->form.views, 1); view++)
				if (it->is_sound)
					draw_spectrogram(sheet, cell++, it, row);
				else
					draw_image(sheet, cell++, it, row, view);
		if (peek->recipe.count)
			draw_targets(sheet, first, peek->shown, row, named_options(options)->masks,
				     peek->recipe.at->chain->settings.box_format);
		draw_caption(sheet, first, row);
	}
	if (!png_image_write_to_stdio(&png, output->stream, 0, sheet->pixels, 0, NULL))
		return fail(EIO, "cannot write %s: %s", output->path, png.message);
	return output_publish(output);
}

static int run_peek(const struct invocation *invocation)
{
	scoped(output_close) struct output output = { 0 };
	scoped(peek_free) struct peek peek = { 0 };
	struct rf_options options = invocation->options;
	struct rf_loader *loader = NULL;
	struct rf_batch *batch = NULL;
	int status = EXIT_SUCCESS;

	if (!output_path || options.submit)
		return report_misuse("usage: ringfeed peek SOURCE... [options] -o SHEET.png");
	if (prepare_ops(&peek, invocation, &options) < 0)
		return report_failure();
	if (options.batch_size == 1)
		options.batch_size = peek.video.image ? DEFAULT_VIDEOS : DEFAULT_IMAGES;
	options.prefetch = 1;
	if (output_open(&output, output_path, output_replaces) < 0 ||
	    rf_open_sources(invocation->operands.at, invocation->operands.count, &options,
			    &loader) < 0 ||
	    rf_next(loader, &batch) < 0 || find_images(&peek, batch) < 0 ||
	    plan_sheet(&peek, batch) < 0 || write_sheet(&peek, &options, &output) < 0)
		status = report_failure();
	else
		print_line("wrote %zu images of %u by %u to %s", rf_batch_size(batch) * peek.views,
			   peek.largest.width, peek.largest.height, output_path);
	rf_batch_release(batch);
	rf_close(loader);
	return status;
}

const struct command command_peek = {
	.name = "peek",
	.operands = "SOURCE...",
	.summary = "Draw one batch of images, spectrograms or film strips on a contact sheet",
	.flags = (const struct flag[]){ OUTPUT_FLAGS("the PNG file to write"), { 0 } },
	.takes_options = true,
	.run = run_peek,
};
