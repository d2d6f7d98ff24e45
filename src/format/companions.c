#include "format/companions.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "format/images/image_folder.h"
#include "format/unpack.h"
#include "format/words.h"
#include "io/file.h"
#include "io/listing.h"

static bool is_file(const char *path)
{
	struct stat status;

	return path_stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_document(const char *name, const char *stem)
{
	const char *rest = name + strlen(stem);

	return strncmp(name, stem, strlen(stem)) == 0 &&
	       is_one_of(rest, WORDS("", ".md", ".txt", ".rst"));
}

static bool has_sibling(const char *path, size_t stem, const char *suffix, char *data)
{
	snprintf(data, PATH_MAX + 16, "%.*s%s", (int)MIN(stem, PATH_MAX), path, suffix);
	return is_file(data);
}

static bool find_indexed(const char *path, char *data)
{
	static const char *const indexed[] = {
		"", ".rec", ".bin", ".tar", ".tfrecord", ".tfrecords"
	};
	const char *dot = strrchr(path, '.');

	if (text_ends_with(path, ".lst"))
		return has_sibling(path, (size_t)(dot - path), ".rec", data);
	if (!find_suffix(path, WORDS(".idx", ".tfindex", ".index")))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(indexed); i++)
		if (has_sibling(path, (size_t)(dot - path), indexed[i], data))
			return true;
	return false;
}

bool find_data_of(const char *path, char data[PATH_MAX + 16])
{
	/* Asking a web server about each of a thousand shards in turn would take a minute. */
	if ((is_web_url(path) && strchr(basename(path), '.')) || is_file(path))
		return find_indexed(path, data);
	return has_sibling(path, strlen(path), ".idx", data) &&
	       has_sibling(path, strlen(path), ".bin", data);
}

/* What 'ringfeed index' makes is named after no one file, so only its content tells. */
static bool is_own_index(const char *path)
{
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped_fd int fd = text_ends_with(path, ".index") && is_file(path) ? file_open(&file, path)
									   : -1;
	char magic[sizeof(INDEX_MAGIC)];

	return fd >= 0 && file.size >= sizeof(magic) &&
	       file_read(&file, fd, magic, sizeof(magic), 0) == 0 &&
	       memcmp(magic, INDEX_MAGIC, sizeof(magic)) == 0;
}

bool accompanies_data(const char *path)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	char data[PATH_MAX + 16];

	if (is_one_of(name,
		      WORDS("property", "Thumbs.db", "desktop.ini", "_SUCCESS", "dataset_info.json",
			    "dataset_infos.json", "dataset_dict.json", "_metadata",
			    "_common_metadata", "features.json", "dataset-metadata.json")))
		return true;
	/* What datasets' map() and filter() made of the files beside it. */
	if (strncmp(name, "cache-", strlen("cache-")) == 0 && text_ends_with(name, ".arrow"))
		return has_sibling(path, (size_t)(name - path), "dataset_info.json", data);
	/* img2dataset leaves these two beside each shard. */
	if (text_ends_with(name, "_stats.json"))
		return has_sibling(path, strlen(path) - strlen("_stats.json"), ".tar", data);
	if (text_ends_with(name, ".parquet"))
		return has_sibling(path, strlen(path) - strlen(".parquet"), ".tar", data);
	return is_own_index(path) || is_litter(name, strlen(name)) || is_document(name, "README") ||
	       is_document(name, "LICENSE") || find_indexed(path, data);
}

bool is_shard_name(const char *name)
{
	char plain[NAME_MAX + 1];

	snprintf(plain, sizeof(plain), "%.*s", (int)unpacked_name_length(name), name);
	return find_suffix(plain, WORDS(".rec", ".tar", ".tgz", ".npy", ".mds", ".bin")) ||
	       strstr(plain, "tfrecord");
}
