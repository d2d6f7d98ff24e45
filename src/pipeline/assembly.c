#include "pipeline/assembly.h"

#include "base/options.h"
#include "format/file_list.h"
#include "order/permutation.h"
#include "pipeline/description.h"

#define HEADERS_AHEAD 16
#define HEAP_MARGIN 1.25

void assembly_free(struct assembly *assembly)
{
	batch_indices_free(&assembly->indices);
	vec_free(&assembly->substitutions);
	vec_free(&assembly->notes);
	vec_free(&assembly->reads.reads);
	vec_free(&assembly->fields);
	vec_free(&assembly->routes);
	vec_free(&assembly->placements);
	vec_each (collator, &assembly->collators)
		collator_free(collator);
	vec_free(&assembly->collators);
	vec_free(&assembly->growths);
	vec_free(&assembly->damage);
}

int assembly_begin(struct assembly *assembly)
{
	size_t rows = assembly->indices.samples.count;

	if (vec_resize(&assembly->substitutions, rows) < 0)
		return -ENOMEM;
	memset(assembly->substitutions.at, 0, rows);
	assembly->notes.count = 0;
	assembly->growths.count = 0;
	return 0;
}

int assembly_begin_run(struct assembly *assembly, uint64_t first, size_t count)
{
	struct batch_indices *indices = &assembly->indices;

	indices->real = count;
	indices->pieces.count = indices->row_ends.count = indices->lookahead.runs.count = 0;
	if (vec_resize(&indices->samples, count) < 0 || vec_resize(&indices->positions, count) < 0)
		return -ENOMEM;
	for (size_t row = 0; row < count; row++)
		indices->samples.at[row] = indices->positions.at[row] = (int64_t)(first + row);
	return assembly_begin(assembly);
}

int indices_check(const void *indices, size_t count, uint64_t samples)
{
	if (!count || count > MAX_BATCH_SIZE)
		return fail(EINVAL, "a batch takes from 1 to %d indices", MAX_BATCH_SIZE);
	for (size_t i = 0; i < count; i++) {
		uint64_t index = load_u64((const uint8_t *)indices + i * sizeof(index));

		if (index >= samples)
			return fail(ERANGE, "there is no sample %ld in a dataset of %lu",
				    (int64_t)index, samples);
	}
	return 0;
}

int assembly_begin_list(struct assembly *assembly, const void *indices, size_t count)
{
	int err = indices_check(indices, count, assembly->dataset->samples);

	if (err == 0)
		err = assembly_begin_run(assembly, 0, count);
	if (err == 0)
		memcpy(assembly->indices.samples.at, indices, count * sizeof(int64_t));
	return err;
}

/* A packed piece of a token stream is read alone. Any other comes with its whole record. */
static bool reads_only_piece(const struct assembly *assembly, const struct shard *shard)
{
	return assembly->indices.row_ends.count && shard->format->is_stream;
}

/* A leftover keeps the randomness of the epoch that it belongs to. */
uint64_t assembly_key(const struct assembly *assembly, size_t row, enum key_use use)
{
	const struct sequence keyed = { .seed = assembly->style->seed };
	int64_t position = assembly->indices.positions.at[row];
	uint64_t key =
		key_derive(sequence_key(&keyed, STREAM_AUGMENT, assembly->epoch - (position < 0)),
			   (uint64_t)assembly->indices.samples.at[row]);

	return key_derive(assembly->has_repeats ? key_derive(key, (uint64_t)position) : key, use);
}

int assembly_fail_at(const struct assembly *assembly, const struct shard *shard, size_t row,
		     int err)
{
	char sample[MESSAGE_MAX];

	dataset_describe(assembly->dataset, assembly->indices.samples.at[row], shard->file, sample,
			 sizeof(sample));
	return fail_within(err, "%s", sample);
}

/* One more byte than the file should have, to notice if it has grown. */
static uint64_t room_for_loose(const struct assembly *assembly, const struct sample_file *file)
{
	uint64_t size = file->size;

	vec_each (growth, &assembly->growths)
		if (growth->file == file)
			size = growth->size;
	return MIN(size, RECORD_MAX) + 1;
}

static int locate(const struct assembly *assembly, const struct table *table,
		  struct placement *placements)
{
	for (size_t row = 0; row < assembly->indices.samples.count; row++) {
		uint64_t sample = (uint64_t)assembly->indices.samples.at[row];
		const struct shard *shard = table_shard(table, sample);
		uint64_t offset = shard_offset(shard, sample - shard->first);
		uint64_t size = shard->offsets.at
					? shard->offsets.at[sample - shard->first + 1] - offset
					: shard->length;

		if (shard->loose) {
			const struct sample_file *file = sample_file(shard, sample - shard->first);

			size = loose_is_read(shard, table->wanted) ? room_for_loose(assembly, file)
								   : 1;
			placements[row] = (struct placement){ shard, .size = size };
			continue;
		}
		if (reads_only_piece(assembly, shard)) {
			const struct piece *piece = &assembly->indices.pieces.at[row];

			offset += piece->start * rf_dtype_size(shard->fields.at->dtype);
			size = piece->length * rf_dtype_size(shard->fields.at->dtype);
		}
		placements[row] = (struct placement){ shard, shard->base + offset, size };
		if (!range_fits(placements[row].offset, size,
				assembly->dataset->files.at[shard->file].size))
			return assembly_fail_at(assembly, shard, row,
						fail(EILSEQ, "the index puts it outside the file"));
		if (shard->offsets.at && size > RECORD_MAX)
			return assembly_fail_at(assembly, shard, row,
						fail(EFBIG, "it takes %s, over the limit of 2 GiB",
						     size_phrase(size).text));
	}
	return 0;
}

/*
 * A record keeps its file offset modulo the alignment. O_DIRECT can then read it in place, and a
 * copy moves whole cache lines. Neighbours in the file stay neighbours, to be read together.
 */
static void place_records(struct assembly *assembly, struct placement *placements, bool apart)
{
	uint64_t at = assembly->size;

	for (struct placement *place = placements;
	     place < placements + assembly->indices.samples.count; place++) {
		if (apart || place == placements || place[-1].shard != place->shard ||
		    place[-1].offset + place[-1].size != place->offset)
			at = align_up(at, assembly->alignment) +
			     (place->offset & (assembly->alignment - 1));
		place->at = at;
		at = MIN(at + place->size, BATCH_MAX);
	}
	assembly->size = align_up(at, assembly->alignment);
}

static struct layout_field *layout_of(const struct assembly *assembly, const struct column *column)
{
	return &assembly->fields.at[column - assembly->dataset->columns.at];
}

/* One table's tokens may be widened as they are read. */
static const struct widener *find_widener(const struct assembly *assembly,
					  const struct table *table, const struct column *column)
{
	if (assembly->widened || !table->is_array || table->has_variants || column->field.ragged ||
	    !column->field.ndim)
		return NULL;
	return widener_find(table->fields.at->dtype, column->field.dtype);
}

static int add_route(struct assembly *assembly, const struct column *first_column, bool apart)
{
	const struct table *table = &assembly->dataset->tables.at[first_column->table];
	size_t rows = assembly->indices.samples.count;
	struct route route = { .table = table,
			       .is_array = table->is_array && !first_column->is_typed &&
					   !first_column->field.ragged };
	const struct widener *widener = find_widener(assembly, table, first_column);
	struct placement *placements;
	int err;

	if (vec_reserve(&assembly->placements, assembly->placements.count + rows) < 0)
		return -ENOMEM;
	placements = assembly->placements.at + assembly->placements.count;
	assembly->placements.count += rows;
	err = locate(assembly, table, placements);
	if (err < 0)
		return err;

	if (widener) {
		route.widens = true;
		assembly->widened = first_column;
		assembly->reads.widening.widener = widener;
	}
	if (route.is_array) {
		route.records_at = layout_of(assembly, first_column)->data_at;
		for (size_t row = 0; row < rows; row++)
			placements[row].at = route.records_at + row * placements[row].size;
	} else {
		route.records_at = assembly->size = align_up(assembly->size, assembly->alignment);
		place_records(assembly, placements, apart);
	}
	for (size_t row = 0; row < rows; row++)
		assembly->header.record_bytes += placements[row].size -
						 placements[row].shard->loose;
	vec_each (column, &assembly->dataset->columns)
		if (column->table == first_column->table && column->field.ragged)
			layout_of(assembly, column)->data_at = route.records_at;
	return vec_push(&assembly->routes, route);
}

static double weight_of_records(const struct assembly *assembly)
{
	return (double)(assembly->header.record_bytes + LAYOUT_ALIGNMENT);
}

/* A ragged column reaches from its records to the end of the heap. */
static void add_heap(struct assembly *assembly)
{
	double size = MIN(assembly->heap_ratio * weight_of_records(assembly),
			  (double)assembly->most_heap);
	struct heap *heap = &assembly->target.heap;

	*heap = (struct heap){ .start = assembly_claim(assembly, (uint64_t)size, 1) };
	heap->end = assembly->size;
	vec_each (column, &assembly->dataset->columns)
		if (column->field.ragged)
			layout_of(assembly, column)->bytes = heap->end -
							     layout_of(assembly, column)->data_at;
}

static bool heap_was_enough(struct assembly *assembly)
{
	const struct heap *heap = &assembly->target.heap;
	double wanted = HEAP_MARGIN * (double)(heap->used + LAYOUT_ALIGNMENT);

	if (assembly_is_whole(assembly))
		return true;
	assembly->most_heap = MAX(assembly->most_heap, (uint64_t)MIN(wanted, (double)BATCH_MAX));
	assembly->heap_ratio = MAX(assembly->heap_ratio, wanted / weight_of_records(assembly));
	return false;
}

static int prepare_collators(struct assembly *assembly)
{
	const struct dataset *dataset = assembly->dataset;
	int err = vec_reserve(&assembly->collators, dataset->tables.count);

	while (err == 0 && assembly->collators.count < dataset->tables.count) {
		size_t table = assembly->collators.count++;

		err = collator_init(&assembly->collators.at[table], dataset,
				    &dataset->tables.at[table]);
	}
	return err;
}

int assembly_plan(struct assembly *assembly, bool apart)
{
	const struct dataset *dataset = assembly->dataset;
	const struct imaging *imaging = &assembly->style->imaging;
	int err = prepare_collators(assembly);

	if (err == 0)
		err = description_lay_out(assembly);
	if (err == 0 && imaging->chain)
		assembly->images_at = assembly_claim(assembly, assembly->indices.samples.count,
						     imaging_bytes(imaging, imaging->output.size));
	assembly->has_new_growth = false;
	assembly->widened = NULL;
	assembly->reads.widening = (struct widening){ 0 };
	assembly->routes.count = 0;
	assembly->placements.count = 0;
	/* A table none of whose fields is wanted isn't read. */
	for (uint32_t table = 0; err == 0 && table < dataset->tables.count; table++) {
		vec_each (column, &dataset->columns) {
			if (column->table == table) {
				err = add_route(assembly, column, apart);
				break;
			}
		}
	}
	if (err == 0)
		add_heap(assembly);
	if (err == 0 && assembly->size >= BATCH_MAX)
		return fail(ENOMEM, "a batch would take over %s", size_phrase(BATCH_MAX).text);
	return err;
}

static struct placement *placements_of(const struct assembly *assembly, const struct route *route)
{
	return assembly->placements.at +
	       (size_t)(route - assembly->routes.at) * assembly->indices.samples.count;
}

static int list_read(struct assembly *assembly, const struct route *route, struct placement *place,
		     int64_t sample)
{
	const struct shard *shard = place->shard;
	struct read read = { .offset = place->offset,
			     .at = place->at,
			     .sample = sample,
			     .file = shard->file,
			     .loose = shard->loose,
			     .widens = route->widens,
			     .padded = !route->is_array && !shard->loose };

	if (!shard->loose)
		return read_list_add(&assembly->reads, &read, place->size);
	if (!loose_is_read(shard, route->table->wanted))
		return 0;
	read.name = sample_file_name(shard, (uint64_t)sample - shard->first);
	read.length = (uint32_t)place->size;
	place->offset = assembly->reads.reads.count;
	return vec_push(&assembly->reads.reads, read);
}

int assembly_list_reads(struct assembly *assembly, uint8_t *memory, size_t first_row, size_t rows)
{
	assembly->reads.reads.count = 0;
	assembly->reads.destination = assembly->target.memory = memory;
	assembly->target.fields = assembly->fields.at;
	assembly->target.rows = assembly->indices.samples.count;
	if (assembly->widened)
		assembly->reads.widening.at = layout_of(assembly, assembly->widened)->data_at +
					      first_row * field_bytes(&assembly->widened->field);
	vec_each (route, &assembly->routes) {
		struct placement *placements = placements_of(assembly, route);

		for (size_t row = first_row; row < first_row + rows; row++)
			if (list_read(assembly, route, &placements[row],
				      assembly->indices.samples.at[row]) < 0)
				return -ENOMEM;
	}
	return 0;
}

static bool is_widened(const struct assembly *assembly, const struct route *route)
{
	return route->widens && assembly->reads.widening.is_done;
}

bool assembly_has_parsing(const struct assembly *assembly)
{
	vec_each (route, &assembly->routes)
		if ((!route->is_array || route->table->has_variants) &&
		    !is_widened(assembly, route))
			return true;
	return false;
}

/* Editing a file leaves its folder's time alone, so the index cannot have noticed. */
static int note_growth(struct assembly *assembly, const struct placement *place, uint64_t record)
{
	const char *name = sample_file_name(place->shard, record);
	struct growth growth = { sample_file(place->shard, record), 2 * place->size };
	struct stat status;
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s",
		 *name == '/' ? "" : assembly->dataset->files.at[place->shard->file].path, name);
	if (stat(path, &status) == 0 && (uint64_t)status.st_size >= place->size)
		growth.size = (uint64_t)status.st_size;
	if (growth.size > RECORD_MAX)
		return fail(EBADMSG, "it is over the limit of 2 GiB");
	assembly->has_new_growth = true;
	return vec_push(&assembly->growths, growth);
}

static int collate_record(struct assembly *assembly, const struct route *route,
			  const struct placement *place, size_t row)
{
	struct collator *collator =
		&assembly->collators.at[route->table - assembly->dataset->tables.at];
	struct record record = { assembly->target.memory + place->at, place->size,
				 (uint64_t)assembly->indices.samples.at[row] -
					 place->shard->first };

	if (place->shard->loose && loose_is_read(place->shard, route->table->wanted)) {
		int32_t got = assembly->reads.reads.at[place->offset].got;

		if (got < 0)
			return fail(EBADMSG, "%s", strerror(-got));
		if ((uint64_t)got == place->size)
			return note_growth(assembly, place, record.number);
		record.size = (uint64_t)got;
	}
	collator->target = &assembly->target;
	return collator_take(collator, place->shard, record, row);
}

static int check_packed_lengths(const struct assembly *assembly, const struct route *route,
				const struct shard *shard, size_t row)
{
	const struct dataset *dataset = assembly->dataset;
	uint64_t expected = reads_only_piece(assembly, shard)
				    ? assembly->indices.pieces.at[row].length
				    : dataset->lengths.at[assembly->indices.samples.at[row]];

	vec_each (column, &dataset->columns) {
		uint64_t length = &dataset->tables.at[column->table] == route->table
					  ? ragged_length(&assembly->target,
							  layout_of(assembly, column), row)
					  : expected;

		if (length != expected)
			return fail(EBADMSG,
				    "its %s has %lu values, but packing goes by the %lu of its %s "
				    "(fields can leave it out)",
				    column->field.name, length, expected, dataset->measured->name);
	}
	return route == &assembly->routes.at[assembly->routes.count - 1]
		       ? model_inputs_check(&assembly->style->inputs, &assembly->target, row)
		       : 0;
}

int assembly_collate(struct assembly *assembly, size_t row)
{
	vec_each (route, &assembly->routes) {
		const struct placement *place = &placements_of(assembly, route)[row];
		int err;

		if (is_widened(assembly, route))
			continue;
		/* Neither a device nor a streaming copy leaves a record's header in the cache. */
		if (row + HEADERS_AHEAD < assembly->indices.samples.count) {
			__builtin_prefetch(assembly->reads.destination + place[HEADERS_AHEAD].at);
			__builtin_prefetch(assembly->reads.destination + place[HEADERS_AHEAD].at +
					   31);
		}
		err = collate_record(assembly, route, place, row);
		if (err == 0 && assembly->indices.row_ends.count)
			err = check_packed_lengths(assembly, route, place->shard, row);
		if (err < 0)
			return assembly_fail_at(assembly, place->shard, row, err);
	}
	return 0;
}

bool assembly_finish(struct assembly *assembly)
{
	if (assembly->has_new_growth)
		return false;
	padding_apply(&assembly->style->padding, &assembly->indices, &assembly->target,
		      assembly->fields.at, assembly->fields.at + assembly->dataset->columns.count);
	model_inputs_apply(&assembly->style->inputs, &assembly->indices,
			   assembly->style->hides_filler ? assembly->substitutions.at : NULL,
			   &assembly->target, assembly->fields.at);
	if (!heap_was_enough(assembly))
		return false;
	description_write(assembly);
	return true;
}
