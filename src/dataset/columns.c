#include "dataset/columns.h"

#include "base/cleanup.h"
#include "base/dtype.h"
#include "base/options.h"
#include "dataset/leaves.h"
#include "dataset/sources/parts.h"
#include "format/images/annotations.h"
#include "format/words.h"

/* Batches carry these themselves. */
static bool is_reserved(const char *name)
{
	return is_one_of(name, WORDS("__index__", "__substitute__", "__source__", "__seed__"));
}

/* A column of the table's own goes before a field that describes another. */
static struct column *find_exactly(const struct dataset *dataset, const char *name, size_t count)
{
	struct column *found = NULL;

	for (size_t i = 0; i < count && (!found || found->is_extra); i++)
		if (same_text(dataset->columns.at[i].field.name, name))
			found = &dataset->columns.at[i];
	return found;
}

/* NAME=PATH names a lone field NAME, and each of several NAME.field. A file keeps its given name.
 */
static struct column make_column(const struct dataset *dataset, uint32_t which, uint32_t value)
{
	const struct table *table = &dataset->tables.at[which];
	struct column column = { table->fields.at[value], which, value };

	column.is_extra = table->format == &format_coco && value >= FIRST_EXTRA_ANNOTATION;
	if (part_is_leaf(table->part))
		leaves_describe_column(dataset, &column);
	else if (!table->part || value)
		memcpy(column.field.name,
		       leaf_column_name(table->name, column.field.name, table->fields.count == 1)
			       .text,
		       FIELD_NAME_MAX);
	return column;
}

/* The files that a table names, and their labels, take the place of its own columns. */
static int add_columns(struct dataset *dataset, uint32_t which)
{
	const struct table *table = &dataset->tables.at[which];
	size_t earlier = dataset->columns.count;

	for (uint32_t value = 0; value < table->fields.count; value++) {
		struct column column = make_column(dataset, which, value);
		struct column *other = column.is_extra
					       ? NULL
					       : find_exactly(dataset, column.field.name, earlier);
		const struct table *rival = other ? &dataset->tables.at[other->table] : NULL;

		if (rival && same_text(rival->name, table->name) &&
		    part_is_files(rival->part) != part_is_files(table->part)) {
			if (part_is_files(rival->part))
				return 0;
			*other = column;
			continue;
		}
		if (other && !other->is_extra)
			return fail(EINVAL, "two sources give a field named %s", column.field.name);
		if (vec_push(&dataset->columns, column) < 0)
			return -ENOMEM;
	}
	return 0;
}

/*
 * A name in another case is found too, and then spelt as the user has it. It gives NULL for a leaf
 * that is there, but that `fields` has left out.
 */
static int find_column(struct dataset *dataset, const char *option, const char *name,
		       struct column **found)
{
	scoped(strings_free) string_vec all = { 0 };
	struct suggestion suggestion = { .word = name };
	char names[512] = "";

	if ((*found = find_exactly(dataset, name, dataset->columns.count)))
		return 0;
	vec_each (column, &dataset->columns) {
		if (same_text_in_any_case(column->field.name, name)) {
			*found = column;
			snprintf(column->field.name, FIELD_NAME_MAX, "%s", name);
			return 0;
		}
		if (!part_is_leaf(dataset->tables.at[column->table].part) &&
		    strings_add(&all, "%s", column->field.name) < 0)
			return -ENOMEM;
	}
	if (leaves_list(dataset, &all) < 0)
		return -ENOMEM;
	vec_each (other, &all) {
		if (same_text_in_any_case(*other, name))
			return 0;
		text_append(names, sizeof(names), "%s%s", *names ? ", " : "", *other);
		suggestion_offer(&suggestion, *other);
	}
	return fail(EINVAL, "%s: there is no '%s' among %s%s", option, name, names,
		    suggestion_phrase(&suggestion).text);
}

/* The others keep their order, in which a struct's members are picked. */
static void keep(struct dataset *dataset, struct column *column, size_t *kept)
{
	struct column *place = dataset->columns.at + *kept, copy = *column;

	if (column < place)
		return;
	memmove(place + 1, place, (size_t)(column - place) * sizeof(*column));
	*place = copy;
	++*kept;
}

/* Keeps what a nested column has by default, or only its lengths. Returns whether there is any. */
static bool keep_within(struct dataset *dataset, const char *name, bool only_lengths, size_t *kept)
{
	bool has_any = false;

	vec_each (column, &dataset->columns) {
		if (column->is_extra || !part_is_leaf(dataset->tables.at[column->table].part) ||
		    !name_is_within(column->field.name, name) ||
		    (only_lengths && !leaves_column_is_lengths(dataset, column)))
			continue;
		keep(dataset, column, kept);
		has_any = true;
	}
	return has_any;
}

/* Moves the chosen columns to the front, in the order given. */
static int select_columns(struct dataset *dataset, const char *list, size_t *kept)
{
	scoped_free char *names = strdup(list);

	if (!names)
		return fail_no_memory();
	*kept = 0;
	for (char *rest = names; rest;) {
		char *name = text_trim(strsep(&rest, ","));
		struct column *found;
		int err;

		if (is_reserved(name))
			continue;
		/* Data that was made from other data may have kept its paths. */
		if (same_text(name, PATH_FIELD) &&
		    !find_exactly(dataset, name, dataset->columns.count)) {
			dataset->gives_paths = true;
			continue;
		}
		err = find_column(dataset, "fields", name, &found);
		if (found) {
			found->is_named = true;
			found->is_extra = false;
			keep(dataset, found, kept);
		}
		if (!keep_within(dataset, name, found, kept) && !found)
			return err ?: fail(EINVAL, "fields: %s cannot be delivered", name);
	}
	return 0;
}

/* Naming one as masks or keypoints asks for it too. */
static int want_targets(struct dataset *dataset, const char *list)
{
	scoped(strings_free) string_vec names = { 0 };
	int err = list ? strings_split(&names, list) : 0;

	vec_each (name, &names) {
		struct column *column = find_exactly(dataset, *name, dataset->columns.count);

		if (column && dataset->tables.at[column->table].format == &format_coco)
			column->is_extra = false;
	}
	return err;
}

/* Moves them behind the rest. Returns how many of the first `count` are left. */
static size_t leave_out_extras(struct dataset *dataset, size_t count)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		struct column column = dataset->columns.at[i];

		if (column.is_extra)
			continue;
		dataset->columns.at[i] = dataset->columns.at[kept];
		dataset->columns.at[kept++] = column;
	}
	return kept;
}

static int retype(struct column *column, const char *name)
{
	struct field *field = &column->field;
	bool is_text = field->dtype == RF_TEXT || field->opaque;
	enum rf_dtype dtype;
	int err = dtype_by_name(name, &dtype);

	if (err < 0)
		return err;
	column->is_retyped = true;
	column->is_typed |= field->mixed && field->rule != FIELD_JSON && !is_text;
	field->mixed = false;
	if (dtype == field->dtype) {
		/* Ragged numbers may be of another type in some records. */
		column->is_typed |= field->ragged && !is_text && !dtype_is_complex(dtype);
		return 0;
	}
	if (dtype_is_complex(dtype) || dtype_is_complex(field->dtype) ||
	    (dtype == RF_TEXT && !is_text && field->rule != FIELD_JSON &&
	     field->rule != FIELD_CLASS))
		return fail(EINVAL, "dtype: %s is %s, which cannot become %s", field->name,
			    field_phrase(field).text, name);
	/* Text holds one number. */
	if (is_text || dtype == RF_TEXT) {
		field->ragged = dtype == RF_TEXT;
		field->ndim = 0;
	}
	field->opaque = field->untyped = false;
	field->dtype = dtype;
	column->is_typed = true;
	return 0;
}

static int retype_columns(struct dataset *dataset, const char *list, size_t kept)
{
	scoped_free char *items = strdup(list);
	int err = items ? 0 : fail_no_memory();

	for (char *rest = items; err == 0 && rest;) {
		char *item = strsep(&rest, ",");
		char *colon = strrchr(item, ':');
		struct column *column = dataset->columns.at;

		if (colon) {
			*colon = '\0';
			err = find_column(dataset, "dtype", text_trim(item), &column);
		} else if (kept != 1) {
			err = fail(EINVAL, "dtype: there are %zu fields, so say which, as in %s:%s",
				   kept, kept ? column[kept - 1].field.name : "label",
				   text_trim(item));
		}
		if (err == 0 && column)
			err = retype(column, text_trim(colon ? colon + 1 : item));
	}
	return err;
}

/* The scan has seen a record that would end the run, perhaps hours from now. */
static int check_all_records_fit(const struct field *field)
{
	if (field->mixed && field->rule != FIELD_JSON)
		return fail(
			EINVAL,
			"%s is %s in some records and of another type in others; convert it, as "
			"with dtype=%s:float32, leave it out with fields, or set on_error=skip",
			field->name, field->opaque ? "bytes" : rf_dtype_name(field->dtype),
			field->name);
	if ((field->dtype == RF_UINT64 && field->limits & NOT_UINT64) ||
	    (field->dtype == RF_FLOAT64 && field->limits & NOT_FLOAT64))
		return fail(
			EINVAL,
			"%s needs %s for some records, which cannot hold the integers of others "
			"exactly; set dtype=%s:text, or leave it out with fields",
			field->name, rf_dtype_name(field->dtype), field->name);
	return 0;
}

/* The first file in which a field isn't only of the type that the table has for it. */
static const char *path_of_misfit(const struct table *table, const struct field *field)
{
	vec_each (shard, &table->shards)
		for (uint32_t i = 0; i < shard->fields.count; i++) {
			const struct field *own = &shard->fields.at[i];

			if (&table->fields.at[shard_field(shard, i)] == field && !own->untyped &&
			    (own->mixed || own->dtype != field->dtype))
				return shard->path;
		}
	return table->shards.at[0].path;
}

static int check_column(const struct dataset *dataset, const struct column *column,
			const struct opener *opener)
{
	const struct table *table = &dataset->tables.at[column->table];
	const char *path = table->shards.at[0].path;
	const struct field *field = &column->field;

	if (field->pickled)
		return fail(
			ENOTSUP,
			"%s: %s holds pickled Python objects, which ringfeed never loads; leave it "
			"out with fields",
			path, field->name);
	if (is_reserved(field->name))
		return fail(EINVAL,
			    "%s: it has a field named %s, as every batch does; leave it out with "
			    "fields, or give the source as NAME=PATH",
			    path, field->name);
	if (field->mixed && field->rule == FIELD_JSON)
		log_line(
			&opener->log, RF_LOG_WARNING,
			"%s is delivered as text, since it has numbers or booleans in some records "
			"and something else in others; dtype=%s:text or a numeric type settles it",
			field->name, field->name);
	if (field->rule == FIELD_CLASS && field->optional && !field->ragged)
		log_line(&opener->log, RF_LOG_WARNING, "some samples have no %s, and get -1",
			 field->name);
	if (opener->options->on_error == RF_ON_ERROR_SKIP || check_all_records_fit(field) == 0)
		return 0;
	return fail_within(-EINVAL, "%s", path_of_misfit(table, &table->fields.at[column->value]));
}

/* A packed row has several samples, so only a field with a value for each token makes sense. */
static int keep_packable(struct dataset *dataset, const struct opener *opener)
{
	bool has_measured = false;
	size_t kept = 0;

	if (dataset->gives_paths)
		return fail(EINVAL,
			    "packing takes only lists of numbers, and " PATH_FIELD " is text");
	vec_each (column, &dataset->columns) {
		/* MDS gives one beside each ragged array. */
		if (!opener->options->fields && text_ends_with(column->field.name, ".shape"))
			continue;
		if (!column->is_named && column->value &&
		    part_is_leaf(dataset->tables.at[column->table].part))
			continue;
		if (field_is_list(&column->field)) {
			has_measured |=
				&dataset->tables.at[column->table].fields.at[column->value] ==
				dataset->measured;
			dataset->columns.at[kept++] = *column;
		} else if (opener->options->fields) {
			return fail(EINVAL, "packing takes only lists of numbers, and %s is %s",
				    column->field.name, field_phrase(&column->field).text);
		} else {
			log_line(&opener->log, RF_LOG_WARNING,
				 "packing leaves out %s, which isn't a list of numbers",
				 column->field.name);
		}
	}
	dataset->columns.count = kept;
	return has_measured ? 0
			    : fail(EINVAL,
				   "packing goes by %s, which isn't delivered as a list of "
				   "numbers; set length_field",
				   dataset->measured->name);
}

int columns_choose(struct dataset *dataset, const struct opener *opener)
{
	const struct rf_options *options = opener->options;
	size_t kept;
	int err = 0;

	for (uint32_t i = 0; err == 0 && i < dataset->tables.count; i++)
		err = add_columns(dataset, i);
	kept = dataset->columns.count;
	err = err ?: want_targets(dataset, named_options(options)->masks)
		      ?: want_targets(dataset, named_options(options)->keypoints);
	if (err == 0 && options->fields)
		err = select_columns(dataset, options->fields, &kept);
	kept = leave_out_extras(dataset, kept);
	if (err == 0 && options->dtype)
		err = retype_columns(dataset, options->dtype, kept);
	if (err < 0)
		return err;
	dataset->columns.count = kept;
	if (options->packing && (err = keep_packable(dataset, opener)) < 0)
		return err;
	if ((err = leaves_settle_nulls(dataset, opener)) < 0)
		return err;
	dataset->columns.count = leave_out_extras(dataset, dataset->columns.count);
	dataset->is_selection = options->fields;
	vec_each (table, &dataset->tables) {
		table->wanted = (const struct field **)calloc(table->fields.count + 1,
							      sizeof(void *));
		if (!table->wanted)
			return fail_no_memory();
	}
	vec_each (column, &dataset->columns) {
		/* Checking a pickle's bytes loads nothing. */
		err = opener->on_damage ? 0 : check_column(dataset, column, opener);
		if (err < 0)
			return err;
		dataset->tables.at[column->table].wanted[column->value] = &column->field;
	}
	return 0;
}
