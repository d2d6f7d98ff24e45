/* NumPy's .npy: a Python dictionary literal, then one array. */
#include "base/cleanup.h"
#include "format/array/array.h"
#include "format/cached_copy.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
#define REORDERED_AT_ONCE (64 * MIB)
#define HEADER_MAX (64 * KIB)

static bool npy_probe(const struct probe_data *probe)
{
	return probe->size >= MAGIC_SIZE && memcmp(probe->head, MAGIC, MAGIC_SIZE) == 0;
}

static const char *skip_space(const char *at)
{
	return at + strspn(at, " \t\r\n");
}

static bool take_word(const char **at, const char *word)
{
	const char *start = skip_space(*at);

	if (strncmp(start, word, strlen(word)) != 0)
		return false;
	*at = start + strlen(word);
	return true;
}

static bool take_string(const char **at, char *string, size_t size)
{
	const char *open = skip_space(*at);
	const char *close = *open == '\'' || *open == '"' ? strchr(open + 1, *open) : NULL;

	if (!close || (size_t)(close - open) > size)
		return false;
	snprintf(string, size, "%.*s", (int)(close - open - 1), open + 1);
	*at = close + 1;
	return true;
}

static int damaged_header(const char *at)
{
	return fail(EBADMSG, "damaged .npy header at \"%.24s\"", skip_space(at));
}

static int take_descr(const char **at, struct array *array)
{
	static const char *const codes[] = {
		[RF_BOOL] = "b1",      [RF_UINT8] = "u1",	[RF_INT8] = "i1",
		[RF_UINT16] = "u2",    [RF_INT16] = "i2",	[RF_UINT32] = "u4",
		[RF_INT32] = "i4",     [RF_UINT64] = "u8",	[RF_INT64] = "i8",
		[RF_FLOAT16] = "f2",   [RF_FLOAT32] = "f4",	[RF_FLOAT64] = "f8",
		[RF_COMPLEX64] = "c8", [RF_COMPLEX128] = "c16",
	};
	char descr[32];
	const char *code;

	if (take_word(at, "["))
		return fail(ENOTSUP, "holds a structured array; save each column as its own .npy "
				     "and join them with NAME=PATH");
	if (!take_string(at, descr, sizeof(descr)))
		return damaged_header(*at);
	code = descr + (descr[0] && strchr("<>|=", descr[0]));
	if (code[0] == 'O')
		return fail(ENOTSUP, "holds pickled Python objects, which ringfeed never loads");
	array->big_endian = descr[0] == '>';
	for (size_t dtype = 0; dtype < ARRAY_SIZE(codes); dtype++) {
		if (same_text(code, codes[dtype])) {
			array->dtype = (enum rf_dtype)dtype;
			return 0;
		}
	}
	return fail(ENOTSUP, "holds elements of type '%s'; ringfeed reads booleans and numbers",
		    descr);
}

static int take_shape(const char **at, struct array *array)
{
	if (!take_word(at, "("))
		return damaged_header(*at);
	for (array->ndim = 0; !take_word(at, ")"); array->ndim++) {
		if (array->ndim == ARRAY_SIZE(array->shape))
			return fail(ENOTSUP, "its samples have more than %d dimensions",
				    RF_MAX_DIMS);
		*at = skip_space(*at);
		if (!text_take_number(at, &array->shape[array->ndim]))
			return damaged_header(*at);
		take_word(at, "L"); /* Python 2 */
		if (!take_word(at, ",") && *skip_space(*at) != ')')
			return damaged_header(*at);
	}
	return 0;
}

static int parse_header(const char *at, struct array *array, bool *fortran_order)
{
	unsigned seen = 0;

	if (!take_word(&at, "{"))
		return damaged_header(at);
	while (!take_word(&at, "}")) {
		const char *entry = at;
		char key[32];
		int err = 0;

		if (!take_string(&at, key, sizeof(key)) || !take_word(&at, ":"))
			return damaged_header(entry);
		if (same_text(key, "descr")) {
			err = take_descr(&at, array);
			seen |= 1;
		} else if (same_text(key, "shape")) {
			err = take_shape(&at, array);
			seen |= 2;
		} else if (same_text(key, "fortran_order")) {
			*fortran_order = take_word(&at, "True");
			if (!*fortran_order && !take_word(&at, "False"))
				return damaged_header(entry);
			seen |= 4;
		} else {
			return damaged_header(entry);
		}
		if (err < 0)
			return err;
		take_word(&at, ",");
	}
	return seen == 7 ? 0
			 : fail(EBADMSG,
				"damaged .npy header: it lacks descr, shape or fortran_order");
}

static int read_header(struct scanner *scanner, struct array *array, bool *fortran_order)
{
	scoped_free char *text = NULL;
	const uint8_t *bytes;
	uint64_t text_start;
	uint32_t length;
	int err = scanner_peek(scanner, 0, 12, &bytes);

	if (err < 0)
		return err;
	if (memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
		return fail(EBADMSG, "not in the npy format: it doesn't begin with that header; if "
				     "it holds bare tokens, set format=tokens and token_dtype");
	if (bytes[6] < 1 || bytes[6] > 3)
		return fail(ENOTSUP, "is .npy version %d.%d; ringfeed reads 1 to 3", bytes[6],
			    bytes[7]);
	text_start = bytes[6] == 1 ? 10 : 12;
	length = bytes[6] == 1 ? load_u32(bytes + 8) & 0xffff : load_u32(bytes + 8);
	if (length > HEADER_MAX)
		return fail(EBADMSG, "damaged .npy header: it claims to be %u bytes long", length);
	err = scanner_peek(scanner, text_start, length, &bytes);
	if (err < 0)
		return err;
	text = strndup((const char *)bytes, length);
	if (!text)
		return fail_no_memory();
	array->start = text_start + length;
	return parse_header(text, array, fortran_order);
}

/* Gathers `count` samples. In the file the first axis is fastest, and so each element is a run. */
static int gather_rows(struct scanner *scanner, const struct array *array, uint8_t *rows,
		       uint64_t first, uint64_t count)
{
	uint64_t element = rf_dtype_size(array->dtype);
	uint64_t strides[RF_MAX_DIMS + 1] = { 0 };
	uint64_t counters[RF_MAX_DIMS + 1] = { 0 };
	uint64_t to = 0;

	for (uint64_t dim = array->ndim, stride = element; dim-- > 0; stride *= array->shape[dim])
		strides[dim] = stride;
	for (uint64_t run = 0; run < strides[0] / element; run++) {
		const uint8_t *values;
		int err = scanner_peek(scanner,
				       array->start + (run * array->shape[0] + first) * element,
				       count * element, &values);

		if (err < 0)
			return err;
		for (uint64_t row = 0; row < count; row++)
			memcpy(rows + row * strides[0] + to, values + row * element, element);
		for (uint32_t dim = 1; dim < array->ndim; dim++) {
			to += strides[dim];
			if (++counters[dim] < array->shape[dim])
				break;
			to -= strides[dim] * counters[dim];
			counters[dim] = 0;
		}
	}
	return 0;
}

/* A sample of a Fortran-order array is strewn over the whole file, so no engine could read it. */
static int fill_in_c_order(struct scanner *scanner, struct copy_writer *copy, void *context)
{
	const struct array *array = context;
	uint64_t samples = array->shape[0];
	uint64_t size = (scanner->file->size - array->start) / samples;
	uint64_t at_once = CLAMP(REORDERED_AT_ONCE / size, 1, samples);
	scoped_free uint8_t *rows = malloc(at_once * size);
	int err = rows ? 0 : fail_no_memory();

	for (uint64_t first = 0; err == 0 && first < samples; first += at_once) {
		uint64_t count = MIN(at_once, samples - first);

		err = gather_rows(scanner, array, rows, first, count)
			      ?: copy_write(copy, rows, count * size);
	}
	return err;
}

static int index_npy(struct scanner *scanner, struct shard *shard)
{
	struct array array = { 0 };
	bool fortran_order = false;
	int err = read_header(scanner, &array, &fortran_order)
			  ?: array_open(&array, scanner, shard);

	if (err < 0 || !fortran_order || array.ndim < 2 || !shard->count || !shard->stride)
		return err;
	shard->start = 0;
	return cached_copy_use(scanner, "in C order", fill_in_c_order, &array, NULL);
}

const struct format_ops format_npy = { "npy", npy_probe, index_npy, array_parse, .is_array = true };
