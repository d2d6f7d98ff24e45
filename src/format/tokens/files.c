#include "format/tokens/files.h"

#include "base/utf8.h"
#include "format/tokens/width.h"
#include "format/unpack.h"

#define TEXT_SNIFFED KIB
#define TAR_MAGIC_AT 257

/* Fewer bytes of tokens could be printable by chance. */
#define MIN_TEXT 32

struct word token_file_extension(const char *path)
{
	const char *name = strrchr(path, '/'), *end = name + unpacked_name_length(name), *dot;

	while ((dot = memrchr(name, '.', (size_t)(end - name))) &&
	       dot + 1 + strspn(dot + 1, "0123456789") == end)
		end = dot;
	return dot ? lower_case(dot + 1, (size_t)(end - dot - 1)) : (struct word){ "" };
}

static bool is_index_name(const char *path)
{
	return is_one_of(token_file_extension(path).text, WORDS("idx", "index"));
}

bool is_note_name(const char *path)
{
	static const char *const notes[] = {
		"bpe",	"cfg", "csv", "ini",   "ipynb",	   "json",   "jsonl",
		"log",	"md",  "md5", "meta",  "metadata", "model",  "pickle",
		"pkl",	"py",  "pyc", "rst",   "sh",	   "sha256", "tiktoken",
		"toml", "tsv", "txt", "vocab", "yaml",	   "yml",    NULL,
	};

	return is_one_of(token_file_extension(path).text, notes) || is_index_name(path);
}

/* `size` may end inside a character. */
static bool is_text(const uint8_t *head, size_t size)
{
	size_t at = 0;

	for (size_t step; at < size; at += step) {
		step = head[at] >= '\t' && head[at] <= '\r'
			       ? 1
			       : utf8_printable_size(head + at, size - at);
		if (!step)
			break;
	}
	return at == size || at + 4 > TEXT_SNIFFED;
}

static int check_not_pickled(struct scanner *scanner, const uint8_t *head, size_t size)
{
	const uint8_t *last;
	int err;

	if (size < 4 || head[0] != 0x80 || head[1] < 2 || head[1] > 5)
		return 0;
	err = scanner_peek(scanner, scanner->file->size - 1, 1, &last);
	if (err == 0 && *last == '.')
		return fail(EINVAL, "it holds pickled Python objects, not tokens");
	return err;
}

static int check_not_packed(const struct scanner *scanner, const uint8_t *head, size_t size)
{
	const char *suffix = unpack_suffix(head, size);

	if (size > TAR_MAGIC_AT + 5 && memcmp(head + TAR_MAGIC_AT, "ustar", 5) == 0)
		return fail(EINVAL, "it is a tar archive, not tokens; unpack it");
	if (suffix && !token_dtype_is_given(scanner->options))
		return fail(
			EINVAL,
			"it seems to be compressed; add %s to its name, or set token_dtype if it "
			"holds bare tokens",
			suffix);
	return unpack_check_supported(head, size);
}

int token_file_check(struct scanner *scanner, enum rf_dtype dtype)
{
	const char *path = scanner->file->path;
	size_t size = MIN(scanner->file->size, TEXT_SNIFFED);
	const uint8_t *head;
	int err = scanner_peek(scanner, 0, size, &head);

	if (err < 0)
		return err;
	if (is_index_name(path))
		return fail(EINVAL, "it is named as an index is; give only the token files");
	/* A model of bytes does train on text. */
	if (rf_dtype_size(dtype) > 1 && (size >= MIN_TEXT || is_note_name(path)) &&
	    is_text(head, size))
		return fail(EINVAL,
			    "it holds text, not %s tokens; give only the token files, or set "
			    "token_dtype=uint8 to read its bytes",
			    rf_dtype_name(dtype));
	err = check_not_packed(scanner, head, size);
	/* A pickle's signature is short, and a few token files in a million begin with it. */
	if (err < 0 || same_text(token_file_extension(path).text, "bin"))
		return err;
	return check_not_pickled(scanner, head, size);
}
