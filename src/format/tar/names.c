#include "format/tar/names.h"

#include <ctype.h>

#include "format/unpack.h"

#define FNV_BASIS 0xcbf29ce484222325
#define FNV_PRIME 0x100000001b3

static const char *const annotation_words[] = { "seg", "gt", "ann", "target", "targets", NULL };

/* These count inside a word too, so that the classes `mask` and `nomask` are alike. */
static const char *const annotation_roots[] = { "mask",	 "label",  "annot", "segment",
						"depth", "trimap", "truth", NULL };

static const char *const input_words[] = { "img", "image", "input", "rgb", NULL };

static const char *const note_names[] = { "readme",   "license",  "licence",	 "classes",
					  "labels",   "metadata", "annotations", "manifest",
					  "captions", "train",	  "val",	 "test",
					  NULL };

static const char *const document_types[] = { "md",    "rst", "txt",  "pdf",	 "html",
					      "csv",   "tsv", "json", "jsonl",	 "yaml",
					      "yml",   "xml", "lst",  "log",	 "py",
					      "ipynb", "sh",  "xlsx", "parquet", NULL };

static uint64_t hash_text(uint64_t hash, const char *text, const char *end)
{
	while (text < end)
		hash = (hash ^ (uint8_t)*text++) * FNV_PRIME;
	return hash;
}

static bool is_among(const char *word, const char *end, const char *const *words)
{
	size_t length = (size_t)(end - word);

	for (; *words; words++)
		if (strlen(*words) == length && strncasecmp(word, *words, length) == 0)
			return true;
	return false;
}

static bool is_annotation(const char *word, const char *end)
{
	for (const char *at = word; at < end; at++)
		for (const char *const *root = annotation_roots; *root; root++)
			if (ascii_lower(*at) == **root && strlen(*root) <= (size_t)(end - at) &&
			    strncasecmp(at, *root, strlen(*root)) == 0)
				return true;
	return is_among(word, end, annotation_words);
}

static bool is_role(const char *word, const char *end)
{
	return is_annotation(word, end) || is_among(word, end, input_words);
}

static const char *word_end(const char *word, const char *end)
{
	while (word < end && *word != '_' && *word != '-' && *word != ' ' && *word != '/')
		word++;
	return word;
}

/* Leaves off a role in front, and what follows the last number or else a role behind. */
static void find_subject(const char **start, const char **end)
{
	const char *after = word_end(*start, *end), *last, *number_end = NULL;

	if (after < *end && is_role(*start, after) && !isdigit((uint8_t)after[-1]))
		*start = after + 1;
	for (last = *start;; last = after + 1) {
		after = word_end(last, *end);
		if (after > last && isdigit((uint8_t)after[-1]))
			number_end = after;
		if (after == *end)
			break;
	}
	if (number_end)
		*end = number_end;
	else if (last > *start && is_role(last, *end))
		*end = last - 1;
}

struct tar_name tar_name_of(const struct tar_key *key)
{
	const char *text = key->text, *end = text + key->length;
	const char *slash = memrchr(text, '/', key->length);
	const char *subject = slash ? slash + 1 : text, *subject_end = end;
	struct tar_name name = { hash_text(FNV_BASIS, text, end),
				 .is_note = is_among(subject, end, note_names) };

	find_subject(&subject, &subject_end);
	name.subject_hash = hash_text(FNV_BASIS, subject, subject_end);
	name.series_hash = hash_text(hash_text(FNV_BASIS, text, subject), subject_end, end);
	for (const char *word = text, *after; word < end; word = after + 1) {
		after = word_end(word, end);
		name.annotation_words += is_annotation(word, after);
	}
	return name;
}

size_t tar_stem_length(const char *field)
{
	const char *dot = memrchr(field, '.', unpacked_name_length(field));

	return dot ? (size_t)(dot + 1 - field) : 0;
}

bool tar_same_stem(const char *field, const char *other)
{
	size_t length = tar_stem_length(field);

	return tar_stem_length(other) == length && strncasecmp(field, other, length) == 0;
}

bool tar_is_document(const char *field)
{
	return is_among(field + tar_stem_length(field), field + unpacked_name_length(field),
			document_types);
}

int tar_fail_dotted(const char *path)
{
	size_t length = tar_key_length(path);

	return fail(EINVAL,
		    "'%s' has a dot in its base name, so it would be the field '%s' of the sample "
		    "'%.*s'; rename the files without such dots, " TAR_IF_MEANT,
		    path, path + length + 1, (int)length, path);
}
