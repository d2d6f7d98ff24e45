#include "format/mds/column.h"

#include "base/number.h"
#include "base/utf8.h"

#define ARRAY_RANK_MAX 63
#define PIXELS_HEADER 12
#define PIXELS_RANK 3

/* By the bit width, plus 1 if signed or 2 if floating. RF_BOOL, which MDS lacks, is for none. */
static const enum rf_dtype numbers[256] = {
	[8] = RF_UINT8,	   [9] = RF_INT8,    [16] = RF_UINT16,	[17] = RF_INT16,
	[18] = RF_FLOAT16, [32] = RF_UINT32, [33] = RF_INT32,	[34] = RF_FLOAT32,
	[64] = RF_UINT64,  [65] = RF_INT64,  [66] = RF_FLOAT64,
};

/* Those that aren't a number's name or an ndarray with a type. Any other is taken as bytes. */
static const struct encoding {
	const char *name;
	enum column_kind kind;
	enum rf_dtype stored;
	struct {
		enum rf_dtype dtype;
		bool ragged, opaque;
	} as;
} encodings[] = {
	{ "bytes", COLUMN_PLAIN, RF_UINT8, { RF_UINT8, true, true } },
	{ "int", COLUMN_PLAIN, RF_INT64, { RF_INT64 } },
	{ "str", COLUMN_TEXT, RF_TEXT, { RF_TEXT, true } },
	{ "json", COLUMN_TEXT, RF_TEXT, { RF_TEXT, true } },
	{ "str_decimal", COLUMN_TEXT, RF_TEXT, { RF_TEXT, true } },
	{ "str_int", COLUMN_TEXT, RF_TEXT, { RF_INT64 } },
	{ "str_float", COLUMN_TEXT, RF_TEXT, { RF_FLOAT64 } },
	{ "ndarray", COLUMN_TYPED_ARRAY, RF_UINT8, { RF_UINT8, true } },
	{ "pil", COLUMN_PIXELS, RF_UINT8, { RF_UINT8, true } },
	{ "jpeg_array", COLUMN_BARE_LIST, RF_UINT8, { RF_UINT8, true, true } },
	{ "jpegarray", COLUMN_BARE_LIST, RF_UINT8, { RF_UINT8, true, true } },
	{ "list[jpeg]", COLUMN_LIST, RF_UINT8, { RF_UINT8, true, true } },
	{ "list[png]", COLUMN_LIST, RF_UINT8, { RF_UINT8, true, true } },
	{ "list[pil]", COLUMN_PIXELS_LIST, RF_UINT8, { RF_UINT8, true } },
};

bool mds_array_dtype(uint8_t code, enum rf_dtype *dtype)
{
	if (numbers[code] == RF_BOOL)
		return false;
	*dtype = numbers[code];
	return true;
}

static bool number_by_name(const char *name, size_t length, enum rf_dtype *dtype)
{
	for (enum rf_dtype each = RF_UINT8; each <= RF_FLOAT64; each++) {
		const char *known = rf_dtype_name(each);

		if (strlen(known) == length && memcmp(known, name, length) == 0) {
			*dtype = each;
			return true;
		}
	}
	return false;
}

/* `at` is what follows "ndarray:", such as "uint8" or "float32:3,4". */
static int describe_array(const char *at, struct mds_column *column, struct field *field)
{
	size_t length = strcspn(at, ":");
	uint64_t elements = 1;

	if (!number_by_name(at, length, &field->dtype))
		return fail(ENOTSUP, "its type is not one that MDS defines");
	column->dtype = field->dtype;
	at += length;
	if (!*at) {
		column->kind = COLUMN_ARRAY;
		field->ragged = true;
		return 0;
	}
	do {
		uint64_t extent;

		if (field->ndim == RF_MAX_DIMS)
			return fail(ENOTSUP, "it has more than %d dimensions", RF_MAX_DIMS);
		at += 1 + strspn(at + 1, " ");
		if (!text_take_number(&at, &extent) || !extent || extent > RECORD_MAX / elements)
			return fail(EBADMSG, "its shape is malformed, or too large for a record");
		elements *= extent;
		field->shape[field->ndim++] = extent;
		at += strspn(at, " ");
	} while (*at == ',');
	return *at ? fail(EBADMSG, "its shape is malformed") : 0;
}

static int describe(const char *name, struct mds_column *column, struct field *field)
{
	const struct encoding *encoding = &encodings[0];

	if (strncmp(name, "ndarray:", 8) == 0 && name[8])
		return describe_array(name + 8, column, field);
	if (number_by_name(name, strlen(name), &field->dtype)) {
		column->dtype = field->dtype;
		return 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(encodings); i++)
		if (same_text(encodings[i].name, same_text(name, "ndarray:") ? "ndarray" : name))
			encoding = &encodings[i];
	column->kind = encoding->kind;
	column->dtype = encoding->stored;
	field->dtype = encoding->as.dtype;
	field->ragged = encoding->as.ragged;
	field->opaque = encoding->as.opaque;
	field->untyped = encoding->kind == COLUMN_TYPED_ARRAY;
	/* Its integers are unbounded, as JSON's are, whose rule lets `dtype` ask for the text. */
	if (same_text(name, "str_int"))
		field->rule = FIELD_JSON;
	field->pickled = same_text(name, "pkl");
	return 0;
}

static int add_field(struct shard *shard, const char *name, const char *suffix, struct field field)
{
	char whole[2 * FIELD_NAME_MAX] = "";

	text_append(whole, sizeof(whole), "%s%s", name, suffix);
	if (fields_find(&shard->fields, whole, strlen(whole), 0) >= 0)
		return fail(EBADMSG, "two of its columns give a field named %s", whole);
	return fields_add(&shard->fields, whole, strlen(whole), field);
}

static int add_companions(struct shard *shard, const char *name, enum column_kind kind)
{
	const struct field list = { .dtype = RF_INT64, .ragged = true };
	const struct field triple = { .dtype = RF_INT64, .ndim = 1, .shape = { PIXELS_RANK } };

	switch (kind) {
	case COLUMN_PLAIN:
	case COLUMN_TEXT:
		return 0;
	case COLUMN_ARRAY:
	case COLUMN_TYPED_ARRAY:
		return add_field(shard, name, ".shape", list);
	case COLUMN_PIXELS:
		return add_field(shard, name, ".shape", triple);
	case COLUMN_PIXELS_LIST:
		return add_field(shard, name, ".lengths", list)
			       ?: add_field(shard, name, ".shape", list);
	default:
		return add_field(shard, name, ".lengths", list);
	}
}

int mds_column_add(struct shard *shard, const char *name, const char *encoding, uint32_t size)
{
	struct mds_column column = { .size = size, .field = (uint32_t)shard->fields.count };
	struct field field = { .rule = FIELD_FIXED };
	int err = describe(encoding, &column, &field);

	if (err == 0 && !field.ragged && column.kind == COLUMN_PLAIN && size != field_bytes(&field))
		err = fail(EBADMSG, "it takes %lu bytes, but the shard says %u",
			   field_bytes(&field), size);
	if (err < 0)
		return fail_within(err, "column %.64s (%.64s)", name, encoding);
	return add_field(shard, name, "", field)
		       ?: add_companions(shard, name, column.kind)
		       ?: bytes_append(&shard->notes, &column, sizeof(column));
}

bool mds_column_is_sound(const struct shard *shard, const struct mds_column *column)
{
	uint32_t fields = 1 + (column->kind > COLUMN_TEXT) + (column->kind == COLUMN_PIXELS_LIST);

	return column->kind <= COLUMN_PIXELS_LIST && rf_dtype_size(column->dtype) &&
	       range_fits(column->field, fields, shard->fields.count);
}

/* One column's bytes in one record, and where its fields go. */
struct cell {
	const struct shard *shard;
	struct sink *sink;
	uint32_t field;
	uint8_t *data;
	uint64_t size;
};

static int put(const struct cell *cell, uint32_t nth, enum rf_dtype dtype, const void *data,
	       uint64_t size)
{
	return sink_put(cell->sink, shard_field(cell->shard, cell->field + nth),
			(struct value){ .data = data, .size = size, .dtype = dtype });
}

static void advance(struct cell *cell, uint64_t bytes)
{
	cell->data += bytes;
	cell->size -= bytes;
}

static int put_array(struct cell *cell, enum rf_dtype dtype)
{
	uint64_t shape[ARRAY_RANK_MAX] = { 0 };
	uint64_t bytes = rf_dtype_size(dtype);
	size_t rank = cell->size ? cell->data[0] >> 2 : 0;
	size_t width = cell->size ? (size_t)1 << (cell->data[0] & 3) : 0;

	if (cell->size < 1 + rank * width)
		return fail(EBADMSG, "it ends inside its shape");
	for (size_t dim = 0; dim < rank; dim++) {
		memcpy(&shape[dim], cell->data + 1 + dim * width, width);
		if (__builtin_mul_overflow(bytes, shape[dim], &bytes) || shape[dim] > INT64_MAX)
			return fail(EBADMSG, "its shape is too large for a record");
	}
	advance(cell, 1 + rank * width);
	if (bytes != cell->size)
		return fail(EBADMSG, "its shape needs %lu bytes, but it has %lu", bytes,
			    cell->size);
	return put(cell, 0, dtype, cell->data, cell->size)
		       ?: put(cell, 1, RF_INT64, shape, rank * sizeof(shape[0]));
}

static int put_typed_array(struct cell *cell)
{
	const struct field *field = &cell->shard->fields.at[cell->field];
	enum rf_dtype dtype;
	int err;

	if (!cell->size || !mds_array_dtype(cell->data[0], &dtype))
		return fail(EBADMSG, "it doesn't begin with a type that MDS defines");
	advance(cell, 1);
	err = put_array(cell, dtype);
	if (err == -EBADMSG && dtype != field->dtype)
		return fail(EBADMSG, "%s; dtype=%s:TYPE converts them all to one", rf_last_error(),
			    field->name);
	return err;
}

static int put_text(struct cell *cell)
{
	const struct field *field = &cell->shard->fields.at[cell->field];
	uint32_t wanted = shard_field(cell->shard, cell->field);
	struct number number;

	if (!sink_wants(cell->sink, wanted))
		return 0;
	if (utf8_valid_prefix(cell->data, cell->size) < cell->size)
		return fail(EBADMSG, "it isn't UTF-8 text");
	if (field->dtype == RF_TEXT ||
	    (cell->sink->wanted && cell->sink->wanted[wanted]->dtype == RF_TEXT))
		return put(cell, 0, RF_TEXT, cell->data, cell->size);
	if (!cell->size ||
	    number_parse((const char *)cell->data, cell->size, '.', &number) != cell->size ||
	    number.kind != (field->dtype == RF_INT64 ? NUMBER_SIGNED : NUMBER_REAL))
		return fail(EBADMSG, "%s cannot hold '%.*s'; set dtype=%s:text",
			    rf_dtype_name(field->dtype), (int)MIN(cell->size, 48), cell->data,
			    field->name);
	return put(cell, 0, field->dtype, &number.whole, sizeof(number.whole));
}

/* Moves past an image's header. Its shape is rows, columns and the bytes in a pixel. */
static int take_pixels_header(struct cell *cell, uint64_t shape[PIXELS_RANK])
{
	uint64_t width, height, mode_size, pixels;

	if (cell->size < PIXELS_HEADER || load_u32(cell->data + 8) > cell->size - PIXELS_HEADER)
		return fail(EBADMSG, "it ends inside an image's header");
	width = load_u32(cell->data);
	height = load_u32(cell->data + 4);
	mode_size = load_u32(cell->data + 8);
	shape[0] = height;
	/* Mode "1" has eight pixels to a byte. */
	shape[1] = mode_size == 1 && cell->data[PIXELS_HEADER] == '1' ? divide_up(width, 8) : width;
	advance(cell, PIXELS_HEADER + mode_size);
	pixels = shape[0] * shape[1];
	shape[2] = pixels ? cell->size / pixels : 1;
	if (shape[2] < 1 || shape[2] > 4 || shape[2] * pixels != cell->size)
		return fail(EBADMSG, "%lu bytes are not the pixels of a %lux%lu image", cell->size,
			    width, height);
	return 0;
}

static int put_pixels(struct cell *cell)
{
	uint64_t shape[PIXELS_RANK];

	return take_pixels_header(cell, shape)
		       ?: put(cell, 0, RF_UINT8, cell->data, cell->size)
		       ?: put(cell, 1, RF_INT64, shape, sizeof(shape));
}

/* Closes up the pixels in place, and corrects their lengths. */
static int drop_pixels_headers(struct cell *cell, uint64_t count, uint64_t *lengths,
			       uint64_t *shapes)
{
	struct cell item = *cell;

	cell->size = 0;
	for (uint64_t i = 0; i < count; i++) {
		int err;

		item.size = lengths[i];
		err = take_pixels_header(&item, shapes + i * PIXELS_RANK);
		if (err < 0)
			return err;
		memmove(cell->data + cell->size, item.data, item.size);
		lengths[i] = item.size;
		cell->size += item.size;
		item.data += item.size;
	}
	return 0;
}

static int put_list(struct cell *cell, enum column_kind kind)
{
	const uint64_t header = kind == COLUMN_BARE_LIST ? 4 : 8;
	const uint64_t rank = kind == COLUMN_PIXELS_LIST ? PIXELS_RANK : 0;
	uint64_t count = cell->size >= header ? load_u32(cell->data + header - 4) : 0;
	uint64_t *lengths;
	uint64_t total = 0;
	int err = 0;

	if (cell->size < header + count * (rank ? 4 + PIXELS_HEADER : 4))
		return fail(EBADMSG, "its %lu bytes cannot hold a list of %lu", cell->size, count);
	if (header == 8 && load_u32(cell->data))
		return fail(EBADMSG, "its list's reserved word is %u, not 0", load_u32(cell->data));
	if (vec_reserve(&cell->sink->scratch, (count * (1 + rank) + 1) * sizeof(*lengths)) < 0)
		return -ENOMEM;
	lengths = (uint64_t *)cell->sink->scratch.at;
	for (uint64_t i = 0; i < count; i++) {
		lengths[i] = load_u32(cell->data + header + 4 * i);
		total += lengths[i];
	}
	advance(cell, header + 4 * count);
	if (total != cell->size)
		return fail(EBADMSG, "its items need %lu bytes, but it has %lu", total, cell->size);
	if (rank)
		err = drop_pixels_headers(cell, count, lengths, lengths + count);
	if (err == 0)
		err = put(cell, 0, RF_UINT8, cell->data, cell->size)
			      ?: put(cell, 1, RF_INT64, lengths, count * sizeof(*lengths));
	if (err == 0 && rank)
		err = put(cell, 2, RF_INT64, lengths + count, count * rank * sizeof(*lengths));
	return err;
}

int mds_column_put(const struct shard *shard, const struct mds_column *column, uint8_t *data,
		   uint64_t size, struct sink *sink)
{
	struct cell cell = { shard, sink, column->field, data, size };
	int err;

	switch (column->kind) {
	case COLUMN_PLAIN:
		return put(&cell, 0, column->dtype, data, size);
	case COLUMN_TEXT:
		err = put_text(&cell);
		break;
	case COLUMN_ARRAY:
		err = put_array(&cell, column->dtype);
		break;
	case COLUMN_TYPED_ARRAY:
		err = put_typed_array(&cell);
		break;
	case COLUMN_PIXELS:
		err = put_pixels(&cell);
		break;
	default:
		err = put_list(&cell, column->kind);
	}
	return err < 0 ? fail_within(err, "column %s", shard->fields.at[column->field].name) : 0;
}
