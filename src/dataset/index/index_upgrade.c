#include "dataset/index/index_upgrade.h"

#include "base/cleanup.h"
#include "format/csv/csv.h"
#include "format/tar/tar.h"

static bool may_be_table(struct scanner *scanner)
{
	struct probe_data probe = { .size = MIN(scanner->file->size, PROBE_MAX),
				    .content_size = scanner->file->size };

	return scanner->options->delimiter ||
	       scanner_peek(scanner, 0, probe.size, &probe.head) < 0 ||
	       csv_likeness(&probe) != UNLIKE_A_TABLE;
}

/* Their scans read next to nothing. */
static bool may_be_mistyped_tokens(const struct shard *shard)
{
	return (shard->format == &format_tokens && !shard->start) ||
	       ((shard->format == &format_tokens || shard->format == &format_megatron) &&
		shard->fields.at[0].dtype == RF_FLOAT32);
}

/*
 * Version 1 typed large files from a few records, took an array as one record, kept totals, took
 * every .txt as lines, didn't check the order of a tar's members, and only warned of much else.
 */
static bool may_be_misread(struct scanner *scanner, const struct shard *shard)
{
	if (shard->format == &format_jsonl)
		return shard->sampled || (shard->count == 1 && !scanner->options->format);
	if (shard->format == &format_tfrecord)
		return shard->sampled;
	if (shard->format == &format_tar)
		return tar_may_be_misgrouped(&shard->fields) ||
		       shard->fields.count + 3 > 4 * shard->count;
	if (shard->format == &format_csv)
		return csv_has_totals(scanner, shard);
	return shard->format == &format_lines && !scanner->options->format && may_be_table(scanner);
}

static bool misleads(struct scanner *scanner, const struct indexed *indexed)
{
	scoped(shard_free) struct shard shard = { 0 };

	if (indexed->version > 1 || indexed_shard(indexed, &shard) < 0)
		return false;
	if (!indexed->validators.warnings.count && !may_be_misread(scanner, &shard))
		return may_be_mistyped_tokens(&shard);
	if (scanner->options->index)
		scanner_warn(scanner, "it is scanned, since the release that made its index may "
				      "have misread it; make that again with 'ringfeed index'");
	return true;
}

bool index_is_outdated(struct scanner *scanner, const struct indexed *indexed)
{
	if (!misleads(scanner, indexed))
		return false;
	scanner_forget(scanner);
	file_set_copy(scanner->file, -1, scanner->file->identity.size, NULL);
	return true;
}
