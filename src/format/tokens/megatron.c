/* Megatron's and fairseq's token files: a bare .bin, and an .idx of lengths and byte offsets. */
#include "format/tokens/megatron_index.h"
#include "format/tokens/tokens.h"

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
	return found < 0 ? found : tokens_add_field(shard, dtype, true);
}

const struct format_ops format_megatron = {
	.name = "megatron",
	.probe = megatron_probe,
	.index = index_megatron,
	.parse = tokens_parse,
	.is_stream = true,
};
