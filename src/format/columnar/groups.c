#include "format/columnar/groups.h"

#include "base/cleanup.h"
#include "storage/rows.h"

#define BYTES_AHEAD (16 * MIB)
#define MAX_GROUPS_AHEAD 32

/* Writers give up a dictionary at about half of this, as values that don't repeat soon fill it. */
#define MAX_GROUP_TO_TRY (2 * MIB)

int groups_write_marks(struct column_writer *writer)
{
	uint64_t offset = 0;
	int err = 0;

	for (uint64_t row = 0; err == 0 && row <= writer->summary.rows; row++) {
		uint32_t size = row < writer->sizes.count ? writer->sizes.at[row]
							  : writer->summary.stride;

		err = copy_write(writer->copy, &(uint64_t){ 2 * offset + (size >= DESCRIBED) },
				 sizeof(uint64_t));
		offset += size & ~DESCRIBED;
	}
	return err;
}

static int fetch(struct scanner *scanner, const struct shard *shard, const struct row_group *group,
		 const struct remote_piece **piece)
{
	const struct row_group *end = MIN(shard->groups.at + shard->groups.count,
					  group + MAX_GROUPS_AHEAD);
	struct remote_reader *reader = scanner->file->reader;
	struct remote_item item;
	uint64_t bytes = 0;
	int err = scanner_heartbeat(scanner);

	for (const struct row_group *it = group; err == 0 && it < end; it++) {
		item = row_group_item(scanner->file, it);
		bytes += it->decoded_size;
		if (it > group && bytes > BYTES_AHEAD)
			break;
		err = remote_reader_ask(reader, &item, it->decoded_size);
	}
	scanner->heartbeat->offset = group->offset;
	item = row_group_item(scanner->file, group);
	return err < 0 ? err : remote_reader_get(reader, &item, group->decoded_size, piece);
}

static void merge(struct column_summary *all, const struct column_summary *one)
{
	for (size_t level = 0; level < MAX_LEVELS; level++)
		all->shape[level] = !all->rows || all->shape[level] == one->shape[level]
					    ? one->shape[level]
					    : 0;
	all->rows += one->rows;
	all->null_levels |= one->null_levels;
	all->exceeds_float |= one->exceeds_float;
}

/* Where no record is described, the marks give the lengths, which spares another pass. */
static int survey_group(const struct remote_piece *piece, const struct leaf_type *type,
			struct row_group *group, struct shard *shard,
			struct column_summary *summary)
{
	uint64_t tail_size = sizeof(*summary) + row_marks_size(group->rows);
	size_t width = type->kind == LEAF_NUMBER ? rf_dtype_size(type->dtype) : 1;
	scoped_free struct column_summary *own = tail_size <= piece->size ? malloc(tail_size)
									  : NULL;
	const uint64_t *marks = (const uint64_t *)(own + 1);
	int err = own ? read_fully(piece->fd, own, tail_size, piece->size - tail_size) : -ENOMEM;

	if (err < 0)
		return fail(-err, "cannot read a decoded row group: %s", strerror(-err));
	merge(summary, own);
	group->decoded_size = piece->size;
	for (uint64_t row = 0; err == 0 && row < group->rows && !(marks[row] % 2); row++)
		err = vec_push(&shard->lengths,
			       (uint32_t)((marks[row + 1] / 2 - marks[row] / 2) / width));
	return err;
}

int groups_survey(struct scanner *scanner, const struct leaf_type *type, struct shard *shard,
		  struct column_summary *summary)
{
	*summary = (struct column_summary){ 0 };
	vec_each (group, &shard->groups) {
		const struct remote_piece *piece;
		int err = fetch(scanner, shard, group, &piece)
				  ?: survey_group(piece, type, group, shard, summary);

		if (err < 0)
			return err;
	}
	if (shard->lengths.count != shard->count)
		shard->lengths.count = 0;
	return 0;
}

int groups_estimate_sizes(struct scanner *scanner, struct shard *shard)
{
	const struct row_group *first = shard->groups.at;
	const struct remote_piece *piece;
	struct remote_item item;
	int err;

	if (!first || first->size > MAX_GROUP_TO_TRY)
		return 0;
	item = row_group_item(scanner->file, first);
	if ((err = remote_reader_get(scanner->file->reader, &item, first->decoded_size, &piece)) <
	    0)
		return err;
	vec_each (group, &shard->groups)
		group->decoded_size =
			MAX(group->decoded_size,
			    MIN(piece->size / first->rows * MIN(group->rows, UINT32_MAX),
				most_decoded(group->size)));
	return 0;
}

int groups_read_record(struct scanner *scanner, const struct shard *shard, uint64_t number,
		       byte_vec *buffer)
{
	const struct row_group *group = shard_group(shard, number);
	struct remote_item item = row_group_item(scanner->file, group);
	const struct remote_piece *piece;
	struct row_place place;
	int err = number == group->first_row ? fetch(scanner, shard, group, &piece)
					     : remote_reader_get(scanner->file->reader, &item,
								 group->decoded_size, &piece);

	if (err < 0 ||
	    (err = row_place_read(piece->fd, piece->size, group->rows, number - group->first_row,
				  &place)) < 0 ||
	    (err = vec_resize(buffer, place.size + 1)) < 0)
		return err;
	buffer->at[place.size] = place.flag;
	err = read_fully(piece->fd, buffer->at, place.size, place.offset);
	return err < 0 ? fail_reading(err, place.offset) : 0;
}
