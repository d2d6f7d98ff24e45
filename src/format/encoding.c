#include "format/encoding.h"

#include "base/cleanup.h"
#include "base/utf8.h"
#include "format/cached_copy.h"

/* The C library's. Under conda, <iconv.h> is GNU libiconv's, which would need linking too. */
typedef void *iconv_t;
iconv_t iconv_open(const char *to, const char *from);
size_t iconv(iconv_t converter, char **in, size_t *in_left, char **out, size_t *out_left);
int iconv_close(iconv_t converter);

#define CHUNK_SIZE (256 * KIB)
#define NAME_SIZE 64
#define ESCAPE 0x1b
#define ENCODING_HINT "name the file's encoding, such as encoding=windows-1252"

struct wide_encoding {
	const char *name;
	size_t unit;
	bool is_big_endian;
};

/* UTF-32 is first, since its little-endian BOM begins with UTF-16's. */
static const struct wide_encoding wide_encodings[] = {
	{ "UTF-32LE", 4, false },
	{ "UTF-32BE", 4, true },
	{ "UTF-16LE", 2, false },
	{ "UTF-16BE", 2, true },
};

static uint32_t unit_at(const struct wide_encoding *encoding, const uint8_t *at)
{
	uint32_t unit = 0;

	for (size_t i = 0; i < encoding->unit; i++)
		unit = unit << 8 | at[encoding->is_big_endian ? i : encoding->unit - 1 - i];
	return unit;
}

/* Leaves out white space, and the escapes that colour a terminal's output. */
static bool is_control(uint32_t code)
{
	return code < '\t' || (code > '\r' && code < ' ' && code != ESCAPE);
}

static const char *encoding_by_bom(const struct probe_data *probe)
{
	if (bom_size(probe->head, probe->size))
		return "UTF-8";
	for (size_t i = 0; i < ARRAY_SIZE(wide_encodings); i++)
		if (probe->size >= wide_encodings[i].unit &&
		    unit_at(&wide_encodings[i], probe->head) == 0xfeff)
			return wide_encodings[i].name;
	return NULL;
}

struct recoding {
	const char *name;
	iconv_t converter;
};

static int fail_to_recode(const struct recoding *recoding, int cause, uint64_t offset)
{
	if (cause == EINVAL)
		return fail(EBADMSG, "truncated: it ends within a %s character", recoding->name);
	return fail(EBADMSG,
		    "the bytes at offset %lu aren't valid %s; set encoding to the right one",
		    offset, recoding->name);
}

static int recode(struct scanner *scanner, struct copy_writer *copy, void *context)
{
	const struct recoding *recoding = context;
	scoped_free char *buffer = malloc(CHUNK_SIZE);
	uint64_t offset = 0;
	size_t size;
	int err;

	if (!buffer)
		return fail_no_memory();
	iconv(recoding->converter, NULL, NULL, NULL, NULL);
	do {
		/* No byte becomes more than a few characters, so the buffer seldom fills. */
		size_t left = size = MIN(scanner->file->size - offset, CHUNK_SIZE / 4);
		size_t room = CHUNK_SIZE;
		const uint8_t *from = NULL;
		char *to = buffer;

		err = size ? scanner_peek(scanner, offset, size, &from) : 0;
		if (err < 0)
			return err;
		/* The last call has no input, and gives what the converter held back. */
		if (iconv(recoding->converter, size ? (char **)&from : NULL, &left, &to, &room) ==
			    (size_t)-1 &&
		    (errno == EILSEQ || left == size))
			return fail_to_recode(recoding, errno, offset + size - left);
		offset += size - left;
		err = copy_write(copy, buffer, CHUNK_SIZE - room);
	} while (size && err == 0);
	return err;
}

/* "latin-1" and "utf_8" are Python's spellings of what iconv knows without the punctuation. */
static void drop_punctuation(const char *name, char plain[NAME_SIZE])
{
	size_t size = 0;

	for (; *name && size < NAME_SIZE - 1; name++)
		if (*name != '-' && *name != '_')
			plain[size++] = *name;
	plain[size] = '\0';
}

static bool open_converter(const char *name, iconv_t *converter)
{
	*converter = iconv_open("UTF-8", name);
	return (intptr_t)*converter != -1;
}

int encoding_make_utf8(struct scanner *scanner, const struct probe_data *probe)
{
	struct recoding recoding = { encoding_by_bom(probe) };
	char plain[NAME_SIZE], how[NAME_SIZE + 8];
	int err;

	if (!recoding.name)
		recoding.name = scanner->options->encoding;
	if (!recoding.name)
		return 0;
	drop_punctuation(recoding.name, plain);
	if (same_text_in_any_case(plain, "utf8") || same_text_in_any_case(plain, "utf8sig"))
		return 0;
	/* To iconv, an empty name is the locale's encoding, and a slash can make it drop bytes. */
	if (!*plain || strchr(plain, '/') ||
	    !(open_converter(recoding.name, &recoding.converter) ||
	      open_converter(plain, &recoding.converter)))
		return fail(EINVAL, "encoding '%s' isn't one that `iconv -l` lists on this system",
			    recoding.name);
	snprintf(how, sizeof(how), "from %s", recoding.name);
	err = cached_copy_use(scanner, how, recode, &recoding, NULL);
	iconv_close(recoding.converter);
	return err;
}

bool encoding_is_text(const struct probe_data *probe)
{
	const char *delimiter = probe->options->delimiter;
	size_t controls = 0;

	for (size_t i = 0; i < probe->size; i++)
		controls += is_control(probe->head[i]) &&
			    !(delimiter && probe->head[i] == (uint8_t)*delimiter);
	/* Random bytes have one in 10. */
	return controls <= (probe->size >= 16) + probe->size / 64;
}

int encoding_check(const struct probe_data *probe)
{
	size_t valid = utf8_valid_prefix(probe->head, probe->size);
	uint64_t line = 1;

	if (valid == probe->size || (probe->size < probe->content_size && probe->size - valid < 4))
		return 0;
	for (size_t i = 0; i < valid; i++)
		line += probe->head[i] == '\n' ||
			(probe->head[i] == '\r' && probe->head[i + 1] != '\n');
	return fail(EBADMSG, "line %lu isn't valid UTF-8, at byte 0x%02x; " ENCODING_HINT, line,
		    probe->head[valid]);
}

int text_check(const void *text, size_t size)
{
	size_t valid = utf8_valid_prefix(text, size);

	if (valid == size)
		return 0;
	return fail(EBADMSG, "it isn't valid UTF-8, at byte 0x%02x; " ENCODING_HINT,
		    ((const uint8_t *)text)[valid]);
}
