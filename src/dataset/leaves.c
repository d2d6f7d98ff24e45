#include "dataset/leaves.h"

#include "base/dtype.h"
#include "dataset/sources/parts.h"
#include "format/columnar/record.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `name` */
#define each_name(name, names) \
	for (const char *name = (const char *)(names).at; \
	     (name) && (name) < (const char *)(names).at + (names).count; \
	     (name) += strlen(name) + 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool is_leaf(const struct table *table)
{
	return part_is_leaf(table->part) && table->shards.count;
}

static const struct shard *first_typed(const struct table *table)
{
	vec_each (shard, &table->shards)
		if (!shard->fields.at->untyped)
			return shard;
	return table->shards.at;
}

static const struct leaf_type *type_of(const struct table *table)
{
	return &column_notes(first_typed(table))->type;
}

static const struct table *whole_of(const struct table *tables, const struct table *part)
{
	while (!same_text(tables->name, part->name))
		tables++;
	return tables;
}

static bool lists(const struct shard *whole, const char *leaf)
{
	each_name (name, whole->notes)
		if (same_text(name, leaf))
			return true;
	return false;
}

/* The first file's leaves are read from all, so one that only a later file has would be lost. */
static int check_same_leaves(const struct table *table)
{
	vec_each (shard, &table->shards) {
		if (same_bytes(&shard->notes, &table->shards.at->notes))
			continue;
		each_name (name, shard->notes)
			if (!lists(table->shards.at, name))
				return fail(
					EINVAL,
					"%s: it has a column named %s, but %s hasn't; name those "
					"that they share in fields",
					shard->path, name, table->shards.at->path);
	}
	return 0;
}

static int check_lines_up(const struct table *part, const struct table *whole)
{
	for (size_t i = 0; i < whole->shards.count; i++)
		if (i == part->shards.count ||
		    part->shards.at[i].count != whole->shards.at[i].count ||
		    !same_text(part->shards.at[i].path, whole->shards.at[i].path))
			return fail(EINVAL,
				    "joined files sort differently, so %s is out of place; name "
				    "them in order, as with {1..12}",
				    whole->shards.at[i].path);
	return 0;
}

static struct phrase type_phrase(const struct leaf_type *type)
{
	const char *item = type->is_untyped	       ? "null"
			   : type->kind == LEAF_NUMBER ? rf_dtype_name(type->dtype)
			   : type->kind == LEAF_TEXT   ? "text"
						       : "bytes";

	return phrase_of("%.*s%s%s%s", 8 * type->levels,
			 "list of list of list of list of list of list of ", item,
			 *type->unit ? " in " : "", type->unit);
}

/* Numbers of two types are left for `dtype` to settle. */
static int check_same_type(const struct table *table, const struct shard *first,
			   const struct shard *shard)
{
	const struct leaf_type *type = &column_notes(shard)->type,
			       *wanted = &column_notes(first)->type;
	byte_vec own = column_classes(shard), usual = column_classes(first);

	if (shard->fields.at->untyped && !wanted->levels)
		return 0;
	if (type->kind != wanted->kind || type->levels != wanted->levels ||
	    !same_text(type->unit, wanted->unit))
		return fail(EINVAL, "%s: it holds %s as %s, but %s holds it as %s", shard->path,
			    table->fields.at->name, type_phrase(type).text, first->path,
			    type_phrase(wanted).text);
	if (!same_bytes(&own, &usual))
		return fail(EINVAL,
			    "%s: its %s has other classes than in %s, so the same number "
			    "would mean two things",
			    shard->path, table->fields.at->name, first->path);
	return 0;
}

static int check_leaf(struct table *table, const struct rf_options *options)
{
	const struct shard *first = first_typed(table);
	byte_vec classes = column_classes(first);

	vec_each (shard, &table->shards)
		if (check_same_type(table, first, shard) < 0)
			return -EINVAL;
	if (classes.count && options->classes)
		return fail(EINVAL,
			    "classes is set, but %s is a ClassLabel, which has its own numbers",
			    table->fields.at->name);
	each_name (name, classes)
		if (strings_add(&table->classes, "%s", name) < 0)
			return -ENOMEM;
	return 0;
}

int leaves_check(table_vec *tables, const struct rf_options *options)
{
	vec_each (table, tables) {
		int err = 0;

		if (table->part)
			err = check_lines_up(table, whole_of(tables->at, table))
				      ?: (is_leaf(table) ? check_leaf(table, options) : 0);
		else if (table->format && table->format->columnar && !options->fields)
			err = check_same_leaves(table);
		if (err < 0)
			return err;
	}
	return 0;
}

/* The first shard with a null at that level, or NULL. */
static const struct shard *find_nulls(const struct table *table, uint32_t level)
{
	vec_each (shard, &table->shards)
		if (column_notes(shard)->null_levels >> level & 1)
			return shard;
	return NULL;
}

static bool is_lone(const struct shard *whole, const char *leaf)
{
	return whole->notes.count == strlen(leaf) + 1 && lists(whole, leaf);
}

void leaves_describe_column(const struct dataset *dataset, struct column *column)
{
	const struct table *table = &dataset->tables.at[column->table];
	const char *leaf = table->fields.at->name;
	struct column_name name = leaf_column_name(
		table->name, leaf, is_lone(whole_of(dataset->tables.at, table)->shards.at, leaf));

	text_append(name.text, sizeof(name.text), "%s", column->field.name + strlen(leaf));
	memcpy(column->field.name, name.text, sizeof(name.text));
	if (leaves_column_is_lengths(dataset, column))
		column->is_extra = !table->fields.at->ragged;
	else if (column->value)
		column->is_extra = !find_nulls(table, column->value - null_field(0));
}

bool leaves_column_is_lengths(const struct dataset *dataset, const struct column *column)
{
	const struct table *table = &dataset->tables.at[column->table];

	return is_leaf(table) && column->value > null_field(type_of(table)->levels);
}

int leaves_list(const struct dataset *dataset, string_vec *names)
{
	vec_each (table, &dataset->tables) {
		if (table->part || !table->format->columnar)
			continue;
		each_name (leaf, table->shards.at->notes)
			if (strings_add(names, "%s",
					leaf_column_name(table->name, leaf,
							 is_lone(table->shards.at, leaf))
						.text) < 0)
				return -ENOMEM;
	}
	return 0;
}

bool leaves_include(const struct dataset *dataset, const char *name)
{
	bool is_listed = false;

	vec_each (table, &dataset->tables) {
		if (is_leaf(table) && same_text(table->fields.at->name, name))
			return false;
		is_listed |= !*table->name && !table->part && table->format->columnar &&
			     lists(table->shards.at, name);
	}
	return is_listed;
}

static struct column *find_column(const struct dataset *dataset, uint32_t table, uint32_t value)
{
	vec_each (column, &dataset->columns)
		if (column->table == table && column->value == value)
			return column;
	return NULL;
}

static bool may_exceed_float(const struct table *table)
{
	vec_each (shard, &table->shards)
		if (column_notes(shard)->exceeds_float)
			return true;
	return false;
}

/* Returns what stands for a null at that level, or NULL if nothing can. As JSON's, integers widen.
 */
static const char *choose_filler(const struct table *table, struct column *column, uint32_t level,
				 const struct column *marks)
{
	struct field *field = &column->field;
	const struct leaf_type *type = type_of(table);
	bool is_number = level == type->levels && !field->opaque && field->dtype != RF_TEXT;

	if (!is_number)
		return marks && (!type->is_media || marks->is_named) ? "empty" : NULL;
	if (dtype_is_float(field->dtype))
		return "NaN";
	if (marks && marks->is_named && type->kind == LEAF_NUMBER)
		return "0";
	if (column->is_typed || column->is_retyped || may_exceed_float(table))
		return NULL;
	field->dtype = RF_FLOAT64;
	column->is_typed = true;
	return "NaN, which makes it float64";
}

static int settle_level(struct dataset *dataset, struct column *column, uint32_t level,
			const struct opener *opener)
{
	const struct table *table = &dataset->tables.at[column->table];
	const struct shard *shard = find_nulls(table, level);
	struct column *marks = find_column(dataset, column->table, null_field(level));
	const char *filler = shard ? choose_filler(table, column, level, marks) : NULL;
	const char *suffix = table->fields.at[null_field(level)].name +
			     strlen(table->fields.at->name);
	const char *name = column->field.name;

	if (filler && !(marks && marks->is_named))
		log_line(&opener->log, RF_LOG_WARNING,
			 "%s has nulls, which arrive as %s; %s%s marks them", name, filler, name,
			 suffix);
	if (!shard || filler)
		return 0;
	if (!opener->options->fields && !column->is_retyped && !type_of(table)->is_media &&
	    !opener->on_damage) {
		log_line(&opener->log, RF_LOG_WARNING,
			 "%s is left out, since it has nulls and float64 cannot hold its integers; "
			 "name "
			 "it and %s%s in fields to have it",
			 name, name, suffix);
		vec_each (other, &dataset->columns)
			other->is_extra |= other->table == column->table;
		return 0;
	}
	if (marks)
		marks->is_extra = true;
	if (opener->options->on_error == RF_ON_ERROR_SKIP || opener->on_damage)
		return 0;
	if (type_of(table)->is_media && !level)
		return fail(EINVAL,
			    "%s: some rows have no bytes for %s; if all name files instead, set "
			    "files=%s={%s.path}, or else on_error=skip",
			    shard->path, name, name, table->fields.at->name);
	return fail(
		EINVAL,
		"%s: %s has nulls, which would pass for values; name %s%s in fields too, to have "
		"them marked, or set on_error=skip",
		shard->path, name, name, suffix);
}

int leaves_settle_nulls(struct dataset *dataset, const struct opener *opener)
{
	vec_each (column, &dataset->columns) {
		const struct table *table = &dataset->tables.at[column->table];

		for (uint32_t level = 0;
		     is_leaf(table) && !column->value && level <= type_of(table)->levels; level++)
			if (settle_level(dataset, column, level, opener) < 0)
				return -EINVAL;
	}
	return 0;
}
