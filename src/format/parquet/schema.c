/* From the footer's tree of elements to leaves. Fields go by their numbers in parquet.thrift. */
#include "format/parquet/parquet.h"

#define MAX_DEPTH 64

#define fail_schema() fail(EBADMSG, "its schema is damaged")

enum repetition {
	REQUIRED,
	OPTIONAL,
	REPEATED,
};

enum logical_type {
	LOGICAL_NONE = 0,
	LOGICAL_STRING = 1,
	LOGICAL_MAP = 2,
	LOGICAL_LIST = 3,
	LOGICAL_ENUM = 4,
	LOGICAL_DECIMAL = 5,
	LOGICAL_DATE = 6,
	LOGICAL_TIME = 7,
	LOGICAL_TIMESTAMP = 8,
	LOGICAL_INTEGER = 10,
	LOGICAL_NULL = 11,
	LOGICAL_JSON = 12,
	LOGICAL_FLOAT16 = 15,
};

enum time_unit {
	MILLIS = 1,
	MICROS,
	NANOS,
};

struct annotation {
	int64_t type;
	int64_t detail; /* a time's unit, or an integer's bits */
	bool is_unsigned;
};

/* By the ConvertedType that older writers give instead. */
static const struct annotation converted[] = {
	{ LOGICAL_STRING },
	{ LOGICAL_MAP },
	{ LOGICAL_MAP },
	{ LOGICAL_LIST },
	{ LOGICAL_ENUM },
	{ LOGICAL_DECIMAL },
	{ LOGICAL_DATE },
	{ LOGICAL_TIME, MILLIS },
	{ LOGICAL_TIME, MICROS },
	{ LOGICAL_TIMESTAMP, MILLIS },
	{ LOGICAL_TIMESTAMP, MICROS },
	{ LOGICAL_INTEGER, 8, true },
	{ LOGICAL_INTEGER, 16, true },
	{ LOGICAL_INTEGER, 32, true },
	{ LOGICAL_INTEGER, 64, true },
	{ LOGICAL_INTEGER, 8 },
	{ LOGICAL_INTEGER, 16 },
	{ LOGICAL_INTEGER, 32 },
	{ LOGICAL_INTEGER, 64 },
	{ LOGICAL_JSON },
};

struct element {
	struct span name;
	int64_t physical; /* -1 for a group */
	uint64_t width, repetition, children;
	int64_t scale, precision;
	struct annotation annotation;
};

struct walk {
	struct parquet_file *file;
	struct cursor *footer;
	size_t left;
};

/* What an element is to a list or map, whose inner elements' names say nothing. */
enum role {
	MEMBER,
	WRAPPER, /* the repeated child of a list */
	ENTRY,	 /* that of a map */
	ITEM,	 /* a wrapper's only child */
};

/* A union is a struct with one field. */
static int64_t read_choice(struct cursor *footer)
{
	int64_t choice = 0;

	thrift_each (field, footer) {
		choice = field.id;
		thrift_skip(footer, field);
	}
	return choice;
}

static void read_logical_details(struct cursor *footer, struct element *element)
{
	struct annotation *it = &element->annotation;

	thrift_each (field, footer) {
		if (it->type == LOGICAL_DECIMAL && field.id <= 2)
			*(field.id == 1 ? &element->scale
					: &element->precision) = thrift_integer(footer, field);
		else if ((it->type == LOGICAL_TIME || it->type == LOGICAL_TIMESTAMP) &&
			 field.id == 2)
			it->detail = thrift_struct(footer, field) ? read_choice(footer) : 0;
		else if (it->type == LOGICAL_INTEGER && field.id == 1)
			it->detail = thrift_integer(footer, field);
		else if (it->type == LOGICAL_INTEGER && field.id == 2)
			it->is_unsigned = !thrift_flag(footer, field);
		else
			thrift_skip(footer, field);
	}
}

static struct element read_element(struct cursor *footer)
{
	struct element element = { .physical = -1 };
	uint64_t older = UINT64_MAX;

	thrift_each (field, footer) {
		if (field.id == 1) {
			element.physical = thrift_integer(footer, field);
		} else if (field.id == 2) {
			element.width = (uint64_t)thrift_integer(footer, field);
		} else if (field.id == 3) {
			element.repetition = thrift_count(footer, field);
		} else if (field.id == 4) {
			element.name = thrift_bytes(footer, field);
		} else if (field.id == 5) {
			element.children = thrift_count(footer, field);
		} else if (field.id == 6) {
			older = thrift_count(footer, field);
		} else if (field.id == 7 || field.id == 8) {
			*(field.id == 7 ? &element.scale
					: &element.precision) = thrift_integer(footer, field);
		} else if (field.id == 10 && thrift_struct(footer, field)) {
			thrift_each (choice, footer) {
				element.annotation.type = choice.id;
				if (thrift_struct(footer, choice))
					read_logical_details(footer, &element);
			}
		} else {
			thrift_skip(footer, field);
		}
	}
	if (!element.annotation.type && older < ARRAY_SIZE(converted))
		element.annotation = converted[older];
	return element;
}

static enum rf_dtype integer_dtype(const struct element *element)
{
	const struct annotation *it = &element->annotation;
	int64_t bits = it->type == LOGICAL_INTEGER ? it->detail : 0;

	if (element->physical != PHYSICAL_INT32)
		return element->physical == PHYSICAL_INT64 && it->is_unsigned ? RF_UINT64
									      : RF_INT64;
	if (bits == 8)
		return it->is_unsigned ? RF_UINT8 : RF_INT8;
	if (bits == 16)
		return it->is_unsigned ? RF_UINT16 : RF_INT16;
	return it->is_unsigned ? RF_UINT32 : RF_INT32;
}

static const char *unit_of(const struct element *element)
{
	const struct annotation *it = &element->annotation;

	if (element->physical == PHYSICAL_INT96)
		return "ns";
	if (it->type != LOGICAL_TIME && it->type != LOGICAL_TIMESTAMP)
		return it->type == LOGICAL_DATE ? "D" : "";
	return it->detail == MILLIS ? "ms" : it->detail == MICROS ? "us" : "ns";
}

static void choose_type(const struct element *element, struct leaf *leaf,
			struct parquet_column *column)
{
	enum physical_type physical = column->physical;
	int64_t logical = element->annotation.type;
	bool is_integer = physical == PHYSICAL_INT32 || physical == PHYSICAL_INT64;

	if (logical == LOGICAL_DECIMAL && (is_integer || physical >= PHYSICAL_BYTE_ARRAY)) {
		leaf_be_decimal(leaf, element->precision, element->scale);
		column->is_decimal = true;
		column->scale = (uint32_t)element->scale;
	} else if (is_integer || physical == PHYSICAL_INT96) {
		leaf->type.dtype = (uint8_t)integer_dtype(element);
		leaf->type.is_untyped = logical == LOGICAL_NULL;
		snprintf(leaf->type.unit, sizeof(leaf->type.unit), "%s", unit_of(element));
	} else if (physical < PHYSICAL_BYTE_ARRAY) {
		leaf->type.dtype = physical == PHYSICAL_BOOLEAN ? RF_BOOL
				   : physical == PHYSICAL_FLOAT ? RF_FLOAT32
								: RF_FLOAT64;
	} else if (logical == LOGICAL_FLOAT16 && column->width == 2) {
		leaf->type.dtype = RF_FLOAT16;
	} else {
		leaf->type.kind = logical == LOGICAL_STRING || logical == LOGICAL_ENUM ||
						  logical == LOGICAL_JSON
					  ? LEAF_TEXT
					  : LEAF_BYTES;
	}
}

static int add_leaf(struct parquet_file *file, const struct element *element, struct leaf leaf,
		    struct parquet_column column)
{
	static const uint32_t widths[] = { 1, 4, 8, 12, 4, 8, 0 };
	bool is_fixed = element->physical == PHYSICAL_FIXED_BYTES;

	if (element->physical > PHYSICAL_FIXED_BYTES ||
	    (is_fixed && (!element->width || element->width > RECORD_MAX)))
		return fail_schema();
	column.physical = (enum physical_type)element->physical;
	column.width = is_fixed ? (uint32_t)element->width : widths[column.physical];
	choose_type(element, &leaf, &column);
	return leaves_add(&file->base, &leaf) ?: vec_push(&file->columns, column);
}

static bool has_suffix(struct span name, const char *suffix)
{
	return name.size >= strlen(suffix) &&
	       memcmp(name.data + name.size - strlen(suffix), suffix, strlen(suffix)) == 0;
}

/* In older lists the repeated group is the item itself, and is named so. */
static enum role role_of_children(const struct element *element, enum role role)
{
	bool is_item = has_suffix(element->name, "_tuple") ||
		       (element->name.size == strlen("array") &&
			has_suffix(element->name, "array"));

	if (element->children != 1 || role == ENTRY)
		return MEMBER;
	if (element->annotation.type == LOGICAL_LIST)
		return WRAPPER;
	if (element->annotation.type == LOGICAL_MAP)
		return ENTRY;
	return role == WRAPPER && !is_item ? ITEM : MEMBER;
}

/* `leaf` and `column` are as its parents have left them. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than MAX_DEPTH */
static int visit(struct walk *walk, enum role role, unsigned depth, struct leaf leaf,
		 struct parquet_column column)
{
	struct element element = read_element(walk->footer);
	int err = 0;

	if (walk->footer->has_failed || !walk->left-- || depth > MAX_DEPTH ||
	    element.repetition > REPEATED)
		return fail_schema();
	if (depth && role == MEMBER)
		leaf_descend(&leaf, element.name.data, element.name.size);
	column.has_value += depth && element.repetition != REQUIRED;
	if (depth && element.repetition == REPEATED) {
		leaf_enter_list(&leaf);
		column.has_item[leaf.type.levels] = column.has_value;
	}
	if (depth && !element.children && element.physical >= 0)
		return add_leaf(walk->file, &element, leaf, column);
	for (uint64_t i = 0; err == 0 && i < element.children; i++)
		err = visit(walk, depth ? role_of_children(&element, role) : MEMBER, depth + 1,
			    leaf, column);
	return err;
}

int parquet_read_schema(struct parquet_file *file, struct cursor *footer, size_t count)
{
	struct walk walk = { file, footer, count };
	int err = visit(&walk, MEMBER, 0, (struct leaf){ 0 }, (struct parquet_column){ 0 });

	return err == 0 && walk.left ? fail_schema() : err;
}
