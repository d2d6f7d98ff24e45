#include "base/cleanup.h"
#include "cli/output.h"
#include "cli/scanning.h"
#include "dataset/index/catalog.h"
#include "dataset/sources/sources.h"

static int open_catalog(struct catalog *catalog, struct remote *remote,
			const struct invocation *invocation)
{
	scoped(sources_free) source_vec sources = { 0 };
	struct scanning scanning;
	int err;

	scanning_start(&scanning, &invocation->options);
	scanning.opener.remote = remote;
	err = sources_resolve(&sources, invocation->operands.at, invocation->operands.count,
			      &scanning.opener);
	if (err == 0)
		err = catalog_open(catalog, &sources, &scanning.opener);
	scanning_end(&scanning);
	return err;
}

static bool is_a_source(const char *path, const struct catalog *catalog)
{
	struct stat output, source;

	if (stat(path, &output) < 0)
		return false;
	vec_each (entry, &catalog->entries)
		if (stat(entry->file.path, &source) == 0 && source.st_ino == output.st_ino &&
		    source.st_dev == output.st_dev)
			return true;
	return false;
}

static int write_index(struct output *output, const struct catalog *catalog)
{
	int err;

	if (is_a_source(output->path, catalog))
		return fail(EINVAL, "%s is one of the sources", output->path);
	err = index_file_write(fileno(output->stream), &catalog->options, catalog->entries.at,
			       catalog->entries.count, NULL);
	return err < 0 ? fail_within(err, "cannot write %s", output->path) : output_publish(output);
}

static int run_index(const struct invocation *invocation)
{
	scoped(remote_close) struct remote *remote = NULL;
	scoped(catalog_close) struct catalog catalog = { 0 };
	scoped(output_close) struct output output = { 0 };
	uint64_t records = 0;
	size_t sources = 0, packed = 0;

	if ((output_path && output_open(&output, output_path, output_replaces) < 0) ||
	    remote_open(&invocation->options, &remote) < 0 ||
	    open_catalog(&catalog, remote, invocation) < 0 ||
	    (output_path && write_index(&output, &catalog) < 0))
		return report_failure();
	if (!output_path && catalog.why_not_cached) {
		error_set("the index cannot be cached: %s", catalog.why_not_cached);
		return report_failure();
	}
	vec_each (entry, &catalog.entries) {
		sources += !entry->part;
		records += entry->part ? 0 : entry->shard.count;
		packed += entry->validators.rewritings.count &&
			  entry->file.content != ITEM_UNPACKED;
	}
	print_line("indexed %lu records of %zu sources%s%s", records, sources,
		   output_path ? " into " : "", output_path ? output_path : "");
	if (output_path && packed)
		printf("%zu files or columns are compressed or recoded, so each new cache still "
		       "has to read those\n",
		       packed);
	return EXIT_SUCCESS;
}

const struct command command_index = {
	.name = "index",
	.operands = "SOURCE...",
	.summary = "Scan sources into the cache, and with -o into a file for the index option",
	.flags = (const struct flag[]){ OUTPUT_FLAGS("the file to write"), { 0 } },
	.takes_options = true,
	.run = run_index,
};
