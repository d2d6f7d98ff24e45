/*
 * Each source row is split into planes and filtered across, into a ring of the few rows that one
 * new row needs. New rows are filtered down into a band, and each band is converted into the
 * tensor. As in Pillow, both passes round to 8 bits.
 */
#include "simd/resample.h"

#include <math.h>

#include "simd/resample_kernels.h"

/* Enough to spread the cost of a call over small rows, and few enough to stay in the L1 cache. */
#define BAND_PIXELS 1024

struct resampler {
	struct resample_kernels kernels;
	struct row_filter filter;
	byte_vec storage;
};

struct job {
	const struct resample_kernels *kernels;
	const struct picture *picture;
	const struct tensor *tensor;
	const struct row_filter *filter; /* NULL if columns are only cropped */
	size_t left;			 /* the first column that is read */
	size_t source_width, width, height, planes;
	struct size room;
	bool flips;

	struct planes line, ring, band;
	size_t band_rows;
	uint8_t *joined;

	struct walk walk;
	size_t ring_rows;     /* a power of two, or 0 if rows are only cropped */
	size_t next_row;      /* of the source, not yet filtered across */
	const uint8_t **rows; /* one new row's taps */
	int16_t *weights;

	normalize_kernel *normalize; /* NULL for uint8 */
	size_t element_size;
	struct levels levels[3];
};

struct resampler *resampler_new(const struct resample_kernels *kernels)
{
	struct resampler *resampler = calloc(1, sizeof(*resampler));

	if (resampler)
		resampler->kernels = *kernels;
	return resampler;
}

void resampler_free(struct resampler *resampler)
{
	if (!resampler)
		return;
	vec_free(&resampler->filter.storage);
	vec_free(&resampler->storage);
	free(resampler);
}

static const uint8_t *source_row(const struct job *job, size_t row)
{
	return job->picture->data + row * job->picture->stride +
	       job->left * job->picture->pixel_size;
}

static void row_across(const struct job *job, size_t row, uint8_t *to, size_t gap)
{
	const struct resample_kernels *kernels = job->kernels;
	struct row_source *deferred = job->picture->deferred;
	bool is_done = !job->filter && !job->flips;
	struct planes line = is_done ? (struct planes){ to, gap } : job->line;

	if (deferred)
		deferred->fill(deferred, job->left, row, job->source_width, line.data, line.gap);
	else if (job->planes == 3)
		kernels->split(line.data, line.gap, source_row(job, row), job->source_width);
	else
		memcpy(line.data, source_row(job, row), job->source_width);
	if (is_done)
		return;
	if (job->filter && !job->filter->is_wide) {
		kernels->across_narrow((struct planes){ to, gap }, line, job->planes, job->filter);
		return;
	}
	for (size_t plane = 0; plane < job->planes; plane++, to += gap, line.data += line.gap) {
		if (job->filter)
			kernels->across_wide(to, line.data, job->filter);
		else
			kernels->mirror(to, line.data, job->width);
	}
}

/*
 * A slot is seldom in the cache. Asking for it a little at a time hides the wait behind the
 * filtering as well as streaming stores do, and needs no alignment.
 */
SPECIALIZED void prefetch_output(const struct job *job, size_t y, size_t plane)
{
	size_t size = job->width * job->element_size, channels = job->tensor->channels;
	size_t at = job->tensor->hwc ? y * channels + plane : plane * job->room.height + y;
	const uint8_t *row = (uint8_t *)job->tensor->data +
			     at * job->room.width * job->element_size;

	for (size_t i = 0; i < size; i += CACHE_LINE)
		__builtin_prefetch(row + i, 1);
}

static void next_row_down(struct job *job, size_t y, uint8_t *to)
{
	struct taps taps = walk_next(&job->walk, job->weights);
	size_t count = taps.count, row_size = job->planes * job->ring.gap;

	for (size_t tap = 0; tap < count; tap++) {
		size_t row = taps.first + tap;
		uint8_t *kept = job->ring.data + (row & (job->ring_rows - 1)) * row_size;

		if (row >= job->next_row)
			row_across(job, row, kept, job->ring.gap);
		job->rows[tap] = kept;
	}
	job->next_row = taps.first + count;
	job->rows[count] = job->rows[0];
	job->weights[count] = 0;
	for (size_t plane = 0; plane < job->planes; plane++) {
		prefetch_output(job, y, plane);
		job->kernels->down(to + plane * job->band.gap, job->rows, plane * job->ring.gap,
				   job->weights, align_up(count, 2), job->width);
	}
}

/* Writes `count` pixels of the tensor, from pixel `at`. */
static void deliver(const struct job *job, size_t at, const uint8_t *from, size_t count)
{
	const struct tensor *tensor = job->tensor;
	size_t gap = job->planes == 3 ? job->band.gap : 0, channels = tensor->channels;
	uint8_t *to = tensor->data;

	if (tensor->hwc && channels > 1) {
		join_kernel *join = channels == 3 ? job->kernels->join_rgb
						  : job->kernels->join_rgbx;

		to += at * channels * job->element_size;
		join(job->normalize ? job->joined : to, from, gap, count);
		if (job->normalize)
			job->normalize(to, job->joined, 3 * count, job->levels);
		return;
	}
	to += at * job->element_size;
	for (size_t channel = 0; channel < channels; channel++, from += gap) {
		if (job->normalize)
			job->normalize(to, from, count, &job->levels[channel]);
		else
			memcpy(to, from, count);
		to += (size_t)job->room.width * job->room.height * job->element_size;
	}
}

static void run(struct job *job)
{
	for (size_t top = 0; top < job->height; top += job->band_rows) {
		size_t rows = MIN(job->band_rows, job->height - top);

		for (size_t row = 0; row < rows; row++) {
			uint8_t *to = job->band.data + row * job->width;

			if (job->ring_rows)
				next_row_down(job, top + row, to);
			else
				row_across(job, job->next_row++, to, job->band.gap);
		}
		deliver(job, top * job->room.width, job->band.data, rows * job->width);
	}
}

/* Returns false if the pixels have to go through the band. */
static bool run_directly(const struct job *job)
{
	const struct tensor *tensor = job->tensor;
	size_t stride = job->picture->stride, row_size = job->width * job->picture->pixel_size;
	const uint8_t *from;

	if (job->filter || job->ring_rows || job->flips || job->picture->deferred ||
	    job->room.width != job->width)
		return false;
	from = source_row(job, job->next_row);
	if (!job->normalize && tensor->channels == job->picture->pixel_size) {
		for (size_t row = 0; row < job->height; row++)
			memcpy((uint8_t *)tensor->data + row * row_size, from + row * stride,
			       row_size);
		return true;
	}
	if (job->planes > 1 || stride != row_size || (tensor->hwc && tensor->channels > 1))
		return false;
	deliver(job, 0, from, job->width * job->height);
	return true;
}

static void choose_levels(struct job *job)
{
	const struct tensor *tensor = job->tensor;
	bool alternates = tensor->hwc && tensor->channels > 1;

	job->element_size = rf_dtype_size(tensor->dtype);
	job->normalize = tensor->dtype == RF_FLOAT32	? job->kernels->to_float32
			 : tensor->dtype == RF_FLOAT16	? job->kernels->to_float16
			 : tensor->dtype == RF_BFLOAT16 ? job->kernels->to_bfloat16
							: NULL;
	if (!job->normalize)
		return;
	for (size_t i = 0; alternates && i < LEVELS_PERIOD; i++) {
		job->levels->scale[i] = tensor->scale[i % 3];
		job->levels->bias[i] = tensor->bias[i % 3];
	}
	for (size_t channel = 0; !alternates && channel < tensor->channels; channel++) {
		float scale = tensor->scale[channel], bias = tensor->bias[channel];

		for (size_t i = 0; i < LEVELS_PERIOD; i++) {
			job->levels[channel].scale[i] = scale;
			job->levels[channel].bias[i] = bias;
		}
	}
}

static int make_room(struct job *job, byte_vec *storage)
{
	size_t taps = job->ring_rows + 1, band_size;
	size_t overshoot = STEP + (job->filter ? job->filter->taps : 0);

	job->band_rows = job->room.width == job->width ? MAX(BAND_PIXELS / job->width, 1) : 1;
	band_size = job->band_rows * job->width;
	job->line.gap = align_up(job->source_width + overshoot, STEP);
	job->ring.gap = align_up(job->width, STEP);
	job->band.gap = align_up(band_size + STEP, STEP);
	if (vec_reserve(storage, CACHE_LINE + STEP + 3 * (job->line.gap + 2 * job->band.gap) +
					 job->ring_rows * job->planes * job->ring.gap +
					 taps * (sizeof(*job->rows) + sizeof(*job->weights))) < 0)
		return -ENOMEM;
	job->line.data = (uint8_t *)align_up((uintptr_t)storage->at + STEP, CACHE_LINE);
	job->band.data = job->line.data + 3 * job->line.gap;
	job->joined = job->band.data + 3 * job->band.gap;
	job->ring.data = job->joined + 3 * job->band.gap;
	job->rows = (void *)(job->ring.data + job->ring_rows * job->planes * job->ring.gap);
	job->weights = (void *)(job->rows + taps);
	return 0;
}

/* A box that was worked out in floats may end a hair beyond the picture. */
static bool axis_fits(const struct axis *axis, uint32_t available)
{
	double scale = axis->extent / MAX(axis->size, 1);

	return axis->count > 0 && range_fits(axis->first, axis->count, axis->size) &&
	       available > 0 && available <= MAX_PIXELS && axis->extent > 0 &&
	       axis->extent <= MAX_PIXELS && axis->start + scale * (axis->first + 0.5) > -0.5 &&
	       axis->start + scale * (axis->first + axis->count - 0.5) < available + 0.5;
}

static bool tensor_fits(const struct tensor *tensor, const struct picture *picture)
{
	if (tensor->channels == 4)
		return tensor->dtype == RF_UINT8 && tensor->hwc;
	if (tensor->channels != 3 && (tensor->channels != 1 || picture->pixel_size != 1))
		return false;
	if (tensor->dtype == RF_UINT8)
		return true;
	/* Processors differ in the NaNs that they make. */
	for (size_t channel = 0; channel < tensor->channels; channel++)
		if (!isfinite(tensor->scale[channel]) || !isfinite(tensor->bias[channel]))
			return false;
	return tensor->dtype == RF_FLOAT32 || tensor->dtype == RF_FLOAT16 ||
	       tensor->dtype == RF_BFLOAT16;
}

static int plan(struct job *job, struct resampler *resampler, const struct resampling *resampling)
{
	const struct axis *x = &resampling->x, *y = &resampling->y;
	const struct picture *picture = job->picture;
	size_t left = (size_t)MAX(x->start, 0) + x->first;

	job->kernels = &resampler->kernels;
	job->source_width = job->width = x->count;
	job->height = y->count;
	job->room = job->tensor->room.width ? job->tensor->room
					    : (struct size){ x->count, y->count };
	job->planes = picture->pixel_size == 1 ? 1 : 3;
	job->flips = resampling->flips;
	job->filter = NULL;
	if (!axis_only_crops(x)) {
		if (row_filter_make(&resampler->filter, resampling, picture->width) < 0)
			return -ENOMEM;
		job->filter = &resampler->filter;
		left = job->filter->low;
		job->source_width = job->filter->high - left;
	}
	job->left = left;

	job->ring_rows = 0;
	job->next_row = (size_t)MAX(y->start, 0) + y->first;
	if (!axis_only_crops(y)) {
		walk_begin(&job->walk, y, resampling->interpolation, picture->height);
		job->next_row = 0;
		for (job->ring_rows = 1; job->ring_rows < job->walk.most_taps;)
			job->ring_rows *= 2;
	}
	choose_levels(job);
	return make_room(job, &resampler->storage);
}

int resample(struct resampler **resampler, const struct picture *picture,
	     const struct resampling *resampling, const struct tensor *tensor)
{
	struct job job;

	if (!axis_fits(&resampling->x, picture->width) ||
	    !axis_fits(&resampling->y, picture->height))
		return fail(EINVAL, "the part to resample is empty, or outside the %ux%u image",
			    picture->width, picture->height);
	if (!tensor_fits(tensor, picture))
		return fail(EINVAL, "the image can't be given these channels, dtype, mean and std");
	if (!*resampler) {
		struct resample_kernels kernels = plain_kernels;

		resample_kernels_avx2(&kernels);
		resample_kernels_neon(&kernels);
		if (!(*resampler = resampler_new(&kernels)))
			return fail_no_memory();
	}
	job.picture = picture;
	job.tensor = tensor;
	if (plan(&job, *resampler, resampling) < 0)
		return fail_no_memory();
	if (!run_directly(&job))
		run(&job);
	return 0;
}
