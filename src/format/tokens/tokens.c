/*
 * A flat run of tokens: after llm.c's header, or with none, as nanoGPT writes them. Megatron's and
 * fairseq's are a bare .bin too, and an .idx gives their sequences.
 */
#include "format/array/array.h"
#include "format/tokens/files.h"
#include "format/tokens/megatron_index.h"
#include "format/tokens/width.h"

#define LLMC_HEADER 1024
#define LLMC_EVALUATION 20240522

static const struct llmc_kind {
	uint32_t magic, version;
	enum rf_dtype dtype;
} llmc_kinds[] = {
	{ 20240520, 1, RF_UINT16 },
	{ 20240801, 7, RF_UINT32 },
	{ LLMC_EVALUATION },
};

static const struct llmc_kind *find_llmc_kind(const uint8_t *head, size_t size)
{
	for (size_t i = 0; size >= 4 && i < ARRAY_SIZE(llmc_kinds); i++)
		if (load_u32(head) == llmc_kinds[i].magic)
			return &llmc_kinds[i];
	return NULL;
}

static bool tokens_probe(const struct probe_data *probe)
{
	return find_llmc_kind(probe->head, probe->size) != NULL;
}

static int check_llmc_header(const struct llmc_kind *kind, const uint8_t *header, uint64_t size)
{
	uint64_t promised;

	if (kind->magic == LLMC_EVALUATION)
		return fail(ENOTSUP, "holds llm.c's evaluation examples, not a stream of tokens");
	if (size < LLMC_HEADER)
		return fail(EBADMSG, "truncated: it ends at %lu, inside its llm.c header", size);
	if (load_u32(header + 4) != kind->version)
		return fail(ENOTSUP, "its llm.c header is version %u; ringfeed reads %u for %s",
			    load_u32(header + 4), kind->version, rf_dtype_name(kind->dtype));
	promised = LLMC_HEADER + load_u32(header + 8) * rf_dtype_size(kind->dtype);
	if (size < promised)
		return fail(EBADMSG,
			    "truncated: it has %lu bytes, not the %lu that its header promises",
			    size, promised);
	if (size > promised)
		return fail(EBADMSG,
			    "%lu bytes at offset %lu follow the %u tokens that its header promises",
			    size - promised, promised, load_u32(header + 8));
	return 0;
}

static int check_headerless(struct scanner *scanner, enum rf_dtype dtype)
{
	int err = token_file_check(scanner, dtype);

	return err < 0 || token_dtype_is_given(scanner->options) ? err : token_width_check(scanner);
}

/* Finds where the tokens start, and their type if the file or its index says. */
static int describe(struct scanner *scanner, struct shard *shard, enum rf_dtype *dtype)
{
	size_t seen = MIN(scanner->file->size, 12);
	const struct llmc_kind *kind;
	const uint8_t *head;
	int err = megatron_index(scanner, shard, dtype);

	vec_free(&shard->offsets);
	if (err != 0 || !seen)
		return err;
	err = scanner_peek(scanner, 0, seen, &head);
	if (err < 0)
		return err;
	if (seen >= 6 && memcmp(head, "\x93NUMPY", 6) == 0)
		return fail(EINVAL,
			    "has a .npy header, which would be read as tokens; set format=npy");
	kind = find_llmc_kind(head, seen);
	if (!kind)
		return check_headerless(scanner, *dtype);
	shard->start = LLMC_HEADER;
	*dtype = kind->dtype;
	return check_llmc_header(kind, head, scanner->file->size);
}

static int index_tokens(struct scanner *scanner, struct shard *shard)
{
	enum rf_dtype asked = scanner->options->token_dtype;
	bool is_given = token_dtype_is_given(scanner->options);
	enum rf_dtype dtype = is_given ? asked : RF_UINT16;
	int err = describe(scanner, shard, &dtype);

	if (err < 0)
		return err;
	if (is_given && dtype != asked)
		scanner_warn(scanner,
			     "it says that its tokens are %s, so token_dtype=%s is ignored",
			     rf_dtype_name(dtype), rf_dtype_name(asked));
	shard->stride = rf_dtype_size(dtype);
	shard->count = (scanner->file->size - shard->start) / shard->stride;
	if (scanner->file->size % shard->stride)
		return fail(EBADMSG,
			    "its %lu bytes aren't a whole number of %s tokens: it is truncated, or "
			    "token_dtype is wrong",
			    scanner->file->size, rf_dtype_name(dtype));
	return vec_push(&shard->fields, (struct field){ "tokens", dtype });
}

const struct format_ops format_tokens = {
	.name = "tokens",
	.probe = tokens_probe,
	.index = index_tokens,
	.parse = array_parse,
	.is_array = true,
	.is_stream = true,
};

/* Tokens can look like anything, so only the index tells. */
static bool megatron_probe(const struct probe_data *probe)
{
	return megatron_has_index(probe->path);
}

static int index_megatron(struct scanner *scanner, struct shard *shard)
{
	enum rf_dtype dtype;
	int found = megatron_index(scanner, shard, &dtype);

	if (found == 0)
		return fail(ENOENT, "no Megatron .idx is beside it; to read it as bare tokens, set "
				    "format=tokens and token_dtype");
	return found < 0 ? found
			 : vec_push(&shard->fields,
				    (struct field){ "tokens", dtype, .ragged = true });
}

const struct format_ops format_megatron = {
	.name = "megatron",
	.probe = megatron_probe,
	.index = index_megatron,
	.parse = array_parse,
	.is_stream = true,
};
