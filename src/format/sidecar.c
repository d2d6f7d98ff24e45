#include "format/sidecar.h"

#include "base/cleanup.h"
#include "io/stream.h"

int sidecar_open(struct sidecar *sidecar, struct scanner *scanner, const char *suffix,
		 bool replaces_extension)
{
	const char *data = scanner->file->path;
	const char *dot = replaces_extension ? strrchr(strrchr(data, '/'), '.') : NULL;
	char *path = sidecar->path;
	int err;

	sidecar->stream = NULL;
	if (suffix[0] == '/')
		dot = strrchr(data, '/');
	snprintf(path, sizeof(sidecar->path), "%.*s%s",
		 (int)(dot ? (size_t)(dot - data) : strlen(data)), data, suffix);
	if (same_text(path, data))
		return 0;
	err = validators_add_dependency(scanner->validators, path, scanner->file->on_fuse);
	if (err < 0)
		return err;
	err = stream_open(sidecar->path, &sidecar->stream);
	/* To one who may not list a bucket, it says the same of a key that isn't there. */
	if (err == -ENOENT || err == -ENAMETOOLONG || (err == -EACCES && is_url(data)))
		return 0;
	if (err < 0)
		return err;
	fseeko(sidecar->stream, 0, SEEK_END);
	sidecar->size = (uint64_t)ftello(sidecar->stream);
	return fseeko(sidecar->stream, 0, SEEK_SET) < 0 ? fail_errno("%s", path) : 1;
}

void sidecar_close(struct sidecar *sidecar)
{
	if (sidecar->stream)
		fclose(take(sidecar->stream));
}

static int try_index(struct scanner *scanner, struct shard *shard, const char *suffix,
		     bool replaces_extension, sidecar_loader *load)
{
	scoped(sidecar_close) struct sidecar sidecar = { 0 };
	int result = sidecar_open(&sidecar, scanner, suffix, replaces_extension);

	if (result > 0 && (result = load(scanner, sidecar.stream, shard)) > 0)
		return SIDECAR_LOADED;
	shard->count = shard->offsets.count = shard->fields.count = 0;
	shard->sampled = false;
	if (result == -EILSEQ)
		scanner_warn(scanner, "ignoring its index, %s: %s", sidecar.path, rf_last_error());
	if (result != -ENODATA)
		return result == -EILSEQ ? SIDECAR_NONE : result;
	error_set("truncated: its index, %s, lists %s", sidecar.path, rf_last_error());
	if (scanner->tolerance != TOLERATE_LOSS)
		return -EBADMSG;
	scanner_warn(scanner, "%s", rf_last_error());
	return SIDECAR_LISTS_MORE;
}

int sidecar_load_index(struct scanner *scanner, struct shard *shard, const char *const *suffixes,
		       sidecar_loader *load)
{
	bool has_extension = strchr(basename(scanner->file->path), '.');
	int result = SIDECAR_NONE;

	for (int replaces = 0; replaces <= has_extension; replaces++)
		for (size_t i = 0; result == SIDECAR_NONE && suffixes[i]; i++)
			result = try_index(scanner, shard, suffixes[i], replaces, load);
	return result;
}
