/* index.json, which says which shards make up an MDS dataset, and in what order. */
#include <limits.h>

#include "base/json_tree.h"
#include "base/text.h"
#include "format/mds/mds.h"
#include "io/file.h"
#include "io/listing.h"

#define INDEX_MAX (512 * MIB)

struct index {
	const char *path;
	int folder_length; /* of the start of `path`, with its slash */
	string_vec *paths;
};

static const char *text_member(struct json_object *object, const char *key)
{
	return json_tree_text(json_tree_member(object, key, json_type_string));
}

/* Adds the file that a shard's raw_data or zip_data describes. Returns 1, or 0 if it's missing. */
static int add_file(const struct index *index, struct json_object *data)
{
	const char *name = text_member(data, "basename");
	int64_t bytes = json_tree_count(json_tree_member(data, "bytes", json_type_int));
	char path[2 * PATH_MAX];
	struct stat status;

	if (!name || bytes < 0)
		return fail(EBADMSG, "a shard's entry lacks its file's name or size");
	snprintf(path, sizeof(path), "%.*s%s", index->folder_length, index->path, name);
	if (path_stat(path, &status) < 0)
		return errno == ENOENT ? 0
		       : is_url(path)  ? negative_errno()
				       : fail_errno("cannot open %s", name);
	if (status.st_size != bytes)
		return fail(EBADMSG, "it says that %s has %ld bytes, but that file has %ld", name,
			    bytes, status.st_size);
	return strings_add(index->paths, "%s", path) < 0 ? -ENOMEM : 1;
}

static bool can_unpack(const char *compression)
{
	size_t length = strcspn(compression, ":");

	return (length == 4 && memcmp(compression, "zstd", 4) == 0) ||
	       (length == 2 && memcmp(compression, "gz", 2) == 0);
}

static int add_shard(const struct index *index, struct json_object *shard)
{
	struct json_object *raw = json_tree_member(shard, "raw_data", json_type_object);
	struct json_object *packed = json_tree_member(shard, "zip_data", json_type_object);
	const char *compression = text_member(shard, "compression");
	const char *format = text_member(shard, "format");
	int found;

	if (!format || !same_text(format, "mds"))
		return fail(ENOTSUP, "it lists a shard in the format '%.32s'; ringfeed reads 'mds'",
			    format ? format : "");
	found = add_file(index, raw);
	if (found == 0 && packed) {
		found = add_file(index, packed);
		if (found > 0 && compression && !can_unpack(compression))
			return fail(
				ENOTSUP,
				"%s is compressed with %.32s, and ringfeed unpacks zstd and gz; "
				"unpack it to %s",
				text_member(packed, "basename"), compression,
				text_member(raw, "basename"));
	}
	if (found == 0)
		return fail(ENOENT, "it lists the shard %s, which is missing",
			    text_member(packed ? packed : raw, "basename"));
	return found;
}

static int add_shards(const struct index *index, struct json_object *tree)
{
	struct json_object *shards = json_tree_member(tree, "shards", json_type_array);
	int64_t version = json_tree_count(json_tree_member(tree, "version", json_type_int));
	size_t count = shards ? json_object_array_length(shards) : 0;

	if (count ? !json_tree_member(json_object_array_get_idx(shards, 0), "raw_data",
				      json_type_object)
		  : !shards || version != 2)
		return 0;
	if (version != 2)
		return fail(ENOTSUP, "is not an index of MDS version 2, which ringfeed reads");
	if (!count)
		return fail(ENOENT, "it lists no shards");
	for (size_t i = 0; i < count; i++) {
		int err = add_shard(index, json_object_array_get_idx(shards, i));

		if (err < 0)
			return err;
	}
	return 1;
}

/* So that a damaged index is told from a file that merely has its name. */
static bool mentions_shards(const char *text, size_t size)
{
	return memmem(text, size, "\"shards\"", 8) && memmem(text, size, "\"column_", 8);
}

static int read_index(const struct index *index, const struct file *file, int fd)
{
	uint64_t size = file->size;
	scoped_json struct json_object *tree = NULL;
	size_t length = size > INDEX_MAX ? 4 * KIB : size;
	scoped_free char *text = malloc(length + 1);
	int err;

	if (!text)
		return fail_no_memory();
	if ((err = file_read(file, fd, text, length, 0)) < 0)
		return err;
	if (size > INDEX_MAX)
		err = fail(EFBIG, "is larger than the limit of %s for an MDS index",
			   size_phrase(INDEX_MAX).text);
	else
		err = json_tree_parse(text, size, &tree);
	if (err < 0)
		return err == -ENOMEM || mentions_shards(text, length) ? err : 0;
	return add_shards(index, tree);
}

int mds_list_shards(const char *index_path, string_vec *paths)
{
	const char *slash = strrchr(index_path, '/');
	const struct index index = { index_path, slash ? (int)(slash + 1 - index_path) : 0, paths };
	struct file file;
	scoped_fd int fd = file_open(&file, index_path);
	int result;

	if (fd < 0)
		return fd;
	result = read_index(&index, &file, fd);
	file_free(&file);
	return result < 0 ? fail_within(result, "%s", index_path) : result;
}
