#include "format/index_upgrade.h"

#include "base/cleanup.h"
#include "format/csv.h"
#include "format/tar.h"

static bool may_be_table(struct scanner *scanner)
{
	struct glimpse glimpse = { .size = MIN(scanner->file->size, GLIMPSE_MAX),
				   .content_size = scanner->file->size };

	return scanner->options->delimiter ||
	       scanner_peek(scanner, 0, glimpse.size, &glimpse.head) < 0 ||
	       csv_likeness(&glimpse) != UNLIKE_A_TABLE;
}

/*
 * Version 1 typed large files from a few records, kept totals, took every .txt as lines and any
 * JSON object as a sample, and checked neither the order of a tar's members nor the width of
 * tokens.
 */
static bool misleads(struct scanner *scanner, const struct indexed *indexed)
{
	scoped(shard_free) struct shard shard = { 0 };

	if (indexed->version > 1 || indexed_shard(indexed, &shard) < 0)
		return false;
	if (shard.sampled && (shard.format == &format_jsonl || shard.format == &format_tfrecord)) {
		if (scanner->options->index)
			scanner_warn(scanner,
				     "it is scanned, since its index has the types of only some "
				     "records; make that again with 'ringfeed index'");
		return true;
	}
	if (scanner->options->index)
		return false;
	if (shard.format == &format_tar)
		return tar_may_be_misgrouped(&shard.fields) ||
		       shard.fields.count + 3 > 4 * shard.count;
	if (shard.format == &format_tokens || shard.format == &format_megatron)
		return shard.fields.at[0].dtype == RF_FLOAT32 ||
		       (shard.format == &format_tokens && !shard.start);
	if (shard.format == &format_jsonl)
		return shard.count == 1;
	if (shard.format == &format_csv)
		return csv_has_totals(scanner, &shard);
	return shard.format == &format_lines && !scanner->options->format && may_be_table(scanner);
}

bool index_is_outdated(struct scanner *scanner, const struct indexed *indexed)
{
	if (!misleads(scanner, indexed))
		return false;
	scanner->window.count = 0;
	file_set_stand_in(scanner->file, -1, scanner->file->identity.size, NULL);
	return true;
}
