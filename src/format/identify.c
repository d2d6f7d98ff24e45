#include "format/identify.h"

#include "base/cleanup.h"
#include "base/utf8.h"
#include "format/csv/csv.h"
#include "format/encoding.h"
#include "format/line_index.h"
#include "format/unpack.h"
#include "io/listing.h"

#define BINARY_PROBE 512
#define MAX_LAYERS 2

struct word path_extension(const char *path)
{
	const char *name = strrchr(path, '/');
	size_t length = unpacked_name_length(name);
	const char *dot = memrchr(name, '.', length);

	return dot ? lower_case(dot + 1, (size_t)(name + length - dot - 1)) : (struct word){ "" };
}

static int read_probe_data(struct scanner *scanner, size_t most, struct probe_data *probe)
{
	probe->content_size = scanner->file->size;
	probe->size = MIN(probe->content_size, most);
	return scanner_peek(scanner, 0, probe->size, &probe->head);
}

/* OLMo's bare tokens are named .npy. */
static bool is_named_as_tokens(const struct probe_data *probe)
{
	return same_text(probe->extension, "bin") || same_text(probe->extension, "npy");
}

static int fail_unknown(const struct probe_data *probe, const char *hint)
{
	char first_bytes[32] = "";

	if (probe->size >= 2 && probe->head[0] == 0x80 && probe->head[1] >= 2 &&
	    probe->head[1] <= 5 && !same_text(probe->extension, "bin"))
		return fail(ENOTSUP, "holds pickled Python objects, which ringfeed never loads");
	for (size_t i = 0; i < MIN(probe->size, 8); i++)
		text_append(first_bytes, sizeof(first_bytes), " %02x", probe->head[i]);
	return fail(ENOTSUP, "not in a format that ringfeed reads (%s): it begins with%s%s",
		    known_format_names().text, first_bytes,
		    is_named_as_tokens(probe)
			    ? "; if it holds bare tokens, set format=tokens and token_dtype"
			    : hint);
}

static bool begins_with(const struct probe_data *probe, const char *start)
{
	size_t at = bom_size(probe->head, probe->size), size = strlen(start);
	struct phrase found = { "" };

	while (at < probe->size && is_blank(probe->head[at]))
		at++;
	memcpy(found.text, probe->head + at, MIN(size, probe->size - at));
	return same_text_in_any_case(found.text, start);
}

/* What a failed download leaves would pass for lines, or for a table of one column. */
static int refuse_placeholder(const struct probe_data *probe, const struct format_ops *named)
{
	if (begins_with(probe, "version https://git-lfs.github.com/spec/"))
		return fail(ENOTSUP, "it is a Git LFS pointer, not the data: run git lfs pull");
	if (!named && (begins_with(probe, "<!doctype html") || begins_with(probe, "<html")))
		return fail(ENOTSUP,
			    "it is a web page, as a failed download leaves; if not, set format");
	return 0;
}

/* A named format may hold any UTF-8, but NULs may as well be UTF-16, so they need `encoding` too.
 */
static bool is_text(const struct probe_data *probe, const struct format_ops *named)
{
	return encoding_is_text(probe) ||
	       (named && encoding_check(probe) == 0 &&
		(probe->options->encoding || !memchr(probe->head, 0, probe->size)));
}

static int identify_text(struct scanner *scanner, struct probe_data *probe,
			 const struct format_ops *named, const struct format_ops **format)
{
	int err = encoding_make_utf8(scanner, probe)
		       ?: read_probe_data(scanner, PROBE_MAX, probe)
		       ?: refuse_placeholder(probe, named);

	if (err < 0)
		return err;
	if (!is_text(probe, named))
		return fail_unknown(probe,
				    "; if it is text, name its encoding, as in encoding=utf-16le");
	*format = named ? named : format_probe(probe, NULL, true);
	if (!named && *format == &format_lines && csv_likeness(probe) != UNLIKE_A_TABLE)
		return fail(EINVAL,
			    "it could be a table with a header, or lines of text: set format=csv "
			    "or format=lines. A table with no header needs header=off too");
	if (*format)
		return scanner->tolerance == TOLERATE_NOTHING ? encoding_check(probe) : 0;
	return fail_unknown(probe, "; to read it as text, set format=lines or format=csv");
}

/*
 * A writer that is given no records leaves an empty shard. Where even that has a header, as in a
 * gzip, tar or .npy file, an empty one has been cut short.
 */
static int identify_empty(struct scanner *scanner, const struct probe_data *probe,
			  const struct format_ops *named, const struct format_ops **format)
{
	bool lacks_packing = !scanner->file->identity.size &&
			     unpacked_name_length(probe->path) < strlen(probe->path);

	*format = named ? named : format_probe(probe, NULL, true);
	if (!*format && same_text(probe->extension, "rec"))
		*format = &format_recordio;
	if (lacks_packing || !*format ||
	    !((*format)->is_text || *format == &format_recordio || *format == &format_tokens))
		return fail(ENODATA, "the file is empty");
	scanner_warn(scanner, "the file is empty");
	return 0;
}

/* Bare tokens may begin with any bytes, so only their name says that they are compressed. */
static bool may_be_compressed(const struct format_ops *named, const char *path)
{
	return !named || !named->is_stream || unpacked_name_length(path) < strlen(path);
}

static int identify(struct scanner *scanner, const struct format_ops **format)
{
	const struct rf_options *options = scanner->options;
	const char *path = scanner->file->path;
	struct word extension = path_extension(path);
	struct probe_data probe = { .path = path, .extension = extension.text, .options = options };
	const struct format_ops *named = NULL;
	int result = options->format ? format_by_name(options->format, &named) : 0;

	if (scanner->file->is_folder) {
		*format = named == &format_yolo ? named : &format_folder;
		return result;
	}
	for (int layer = 0; result >= 0; layer++) {
		result = read_probe_data(scanner, BINARY_PROBE, &probe);
		if (result < 0)
			return result;
		*format = format_probe(&probe, named, false);
		if (*format)
			return 0;
		if (!probe.size)
			return identify_empty(scanner, &probe, named, format);
		if (layer == MAX_LAYERS || !may_be_compressed(named, path))
			break;
		result = unpack_if_compressed(scanner);
		if (result == 0)
			break;
	}
	if (result < 0)
		return result;
	*format = named;
	if (named && !named->is_text)
		return 0;
	result = read_probe_data(scanner, PROBE_MAX, &probe);
	if (result < 0)
		return result;
	/* Bare tokens can look just like UTF-16. */
	if (!named && is_named_as_tokens(&probe))
		return fail_unknown(&probe, "");
	return identify_text(scanner, &probe, named, format);
}

/* nanoGPT leaves a script and a pickle beside its tokens, and those are opened first. */
static void hint_at_tokens(const char *path)
{
	scoped(strings_free) string_vec names = { 0 };
	char message[MESSAGE_MAX];

	snprintf(message, sizeof(message), "%s", rf_last_error());
	folder_list(folder_parent(path).text, &names);
	vec_each (name, &names)
		if (text_ends_with(*name, ".bin")) {
			text_append(message, sizeof(message),
				    "; if %s holds bare tokens, set format=tokens", *name);
			break;
		}
	error_set("%s", message);
}

int format_identify(struct scanner *scanner, const struct format_ops **format)
{
	int err = identify(scanner, format);

	/* When every file is to be checked, each would list the folder again. */
	if (err == -ENOTSUP && !scanner->options->format && scanner->tolerance != TOLERATE_LOSS &&
	    !text_ends_with(scanner->file->path, ".bin"))
		hint_at_tokens(scanner->file->path);
	return err;
}
