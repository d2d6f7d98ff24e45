/* Row groups that are decoded one at a time, from nothing but a recipe and their own bytes. */
#include "format/columnar/groups.h"
#include "base/cleanup.h"
#include "format/parquet/parquet.h"

/* Early writers left a dictionary's header out of a chunk's size. */
#define SIZE_SLACK 100

/* A size and a mark. */
#define BYTES_FOR_A_ROW 12

/* Index files and the cache hold this. Other records from the same pages take another version. */
#define RECIPE_VERSION 1

struct recipe {
	uint64_t rows, values;
	struct leaf_type type;
	uint32_t codec, width, scale;
	uint8_t version, physical, is_decimal, has_value;
	uint8_t has_item[MAX_LEVELS + 1];
};

_Static_assert(sizeof(struct recipe) <= RECIPE_SIZE, "a recipe fits a row group");

static void describe(const struct parquet_file *file, size_t leaf, const struct column_chunk *chunk,
		     uint64_t file_size, struct row_group *group)
{
	const struct parquet_column *column = &file->columns.at[leaf];
	const struct leaf_type *type = &file->base.leaves.at[leaf].type;
	struct recipe recipe = { group->rows,
				 chunk->values,
				 *type,
				 (uint32_t)MIN(chunk->codec, UINT32_MAX),
				 column->width,
				 column->scale,
				 RECIPE_VERSION,
				 (uint8_t)column->physical,
				 column->is_decimal,
				 column->has_value };

	memcpy(recipe.has_item, column->has_item, sizeof(recipe.has_item));
	memcpy(group->recipe, &recipe, offsetof(struct recipe, has_item) + sizeof(recipe.has_item));
	group->offset = MIN(chunk->offset, file_size);
	group->size = MIN(chunk->stored_size + SIZE_SLACK, file_size - group->offset);
	group->decoded_size =
		MIN(type->kind == LEAF_NUMBER
			    ? MIN(chunk->values, UINT32_MAX) * rf_dtype_size(type->dtype)
			    : MAX(chunk->size, chunk->unencoded_size),
		    most_decoded(group->size)) +
		group->rows * BYTES_FOR_A_ROW + sizeof(struct column_summary);
}

/* Returns whether the chunk's statistics tell all that its pages would. */
static bool add_statistics(const struct parquet_column *column, const struct leaf_type *type,
			   const struct column_chunk *chunk, struct column_summary *summary)
{
	bool is_wide = type->kind == LEAF_NUMBER && column->physical != PHYSICAL_INT32 &&
		       (type->dtype == RF_INT64 || type->dtype == RF_UINT64);

	summary->null_levels |= chunk->nulls > 0;
	summary->exceeds_float |= is_wide && chunk->bounds_known == 3 &&
				  exceeds_float(type->dtype, (const uint8_t *)chunk->bounds, 2);
	return !type->levels && (chunk->knows_nulls || !column->has_value) &&
	       (!is_wide || chunk->bounds_known == 3 || chunk->nulls == chunk->values);
}

int parquet_list_groups(const struct columnar_file *base, size_t leaf, uint64_t file_size,
			group_vec *groups, struct column_summary *summary)
{
	const struct parquet_file *file = (const struct parquet_file *)base;
	bool is_summed_up = true, has_sizes = true;
	uint64_t first_row = 0;

	for (size_t i = 0; i < file->group_rows.count; i++) {
		struct row_group group = { first_row, file->group_rows.at[i] };

		if (!group.rows)
			continue;
		if (summary) {
			const struct column_chunk *chunk =
				&file->chunks.at[i * base->leaves.count + leaf];

			describe(file, leaf, chunk, file_size, &group);
			is_summed_up &= add_statistics(&file->columns.at[leaf],
						       &base->leaves.at[leaf].type, chunk, summary);
			has_sizes &= base->leaves.at[leaf].type.kind == LEAF_NUMBER ||
				     !chunk->has_dictionary || chunk->unencoded_size;
		}
		if (vec_push(groups, group) < 0)
			return -ENOMEM;
		first_row += group.rows;
	}
	return !is_summed_up ? GROUPS_UNKNOWN : has_sizes ? GROUPS_KNOWN : GROUPS_UNSIZED;
}

int parquet_decode_group(struct scanner *scanner, struct copy_writer *copy, void *context)
{
	const struct remote_item *item = context;
	struct parquet_column column;
	struct recipe recipe;
	scoped(writer_free) struct column_writer writer = { &recipe.type, most_decoded(item->size),
							    copy };

	memcpy(&recipe, item->recipe, sizeof(recipe));
	if (recipe.version != RECIPE_VERSION || recipe.physical > PHYSICAL_FIXED_BYTES ||
	    recipe.type.levels > MAX_LEVELS || recipe.type.dtype > RF_FLOAT64 ||
	    recipe.scale > MAX_DECIMAL_DIGITS)
		return fail(EBADMSG, "its index is damaged; make it again with 'ringfeed index'");
	column = (struct parquet_column){ recipe.physical, recipe.width, recipe.is_decimal,
					  recipe.scale, .has_value = recipe.has_value };
	memcpy(column.has_item, recipe.has_item, sizeof(column.has_item));
	return parquet_read_chunk(scanner, &column,
				  &(struct column_chunk){ item->offset, recipe.values, recipe.codec },
				  recipe.rows, &writer)
		       ?: writer_finish(&writer)
		       ?: groups_write_marks(&writer);
}
