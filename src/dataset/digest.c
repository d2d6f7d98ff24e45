#include "dataset/digest.h"

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "format/file_list.h"
#include "io/listing.h"

#define GLANCE (4 * KIB)

static bool is_file_list(const struct shard *shard)
{
	return shard_lists_files(shard) && file_list_check(shard) == 0;
}

static size_t part_of(const struct digest *digest, uint64_t number)
{
	return number * DIGEST_PARTS / MAX(digest->files, 1) % DIGEST_PARTS;
}

static bool begins_part(const struct digest *digest, uint64_t number)
{
	return !*digest->paths[part_of(digest, number)].text;
}

static void note_path(struct digest *digest, uint64_t number, const char *path)
{
	struct phrase *note = &digest->paths[part_of(digest, number)];
	size_t length = strlen(path), room = sizeof(note->text) - sizeof("...");

	if (length > room)
		text_append(note->text, sizeof(note->text), "...%s", path + length - room);
	else
		text_append(note->text, sizeof(note->text), "%s", path);
}

static void add_file(struct digest *digest, uint64_t *number, uint32_t crc)
{
	uint16_t *part = &digest->parts[part_of(digest, (*number)++)];

	digest->whole = crc32c(digest->whole, &crc, sizeof(crc));
	*part = (uint16_t)crc32c(*part, &crc, sizeof(crc));
}

/* Sizes alone wouldn't tell uncompressed images apart. */
static uint16_t glance_at(const char *path)
{
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped_fd int fd = file_open(&file, path);
	size_t length = MIN(file.size, GLANCE);
	uint8_t bytes[GLANCE];

	if (fd < 0 || file_read(&file, fd, bytes, length, (file.size - length) / 2) < 0)
		return 0;
	return (uint16_t)(crc32c((uint32_t)file.size, bytes, length) % UINT16_MAX + 1);
}

static void note_image(struct digest *digest, uint64_t number, const struct entry *entry,
		       const char *name, const struct opener *opener)
{
	scoped_free char *root = NULL;
	char path[2 * PATH_MAX];

	if (file_list_root(&entry->file, entry->shard.format, opener->options, &root) < 0)
		return;
	snprintf(path, sizeof(path), "%s%s%s", *name == '/' ? "" : root, *name == '/' ? "" : "/",
		 name);
	if (is_url(root))
		memcpy(path, path_join(root, name).text, sizeof(path));
	opener_heartbeat(opener, path);
	note_path(digest, number, path);
	digest->contents[part_of(digest, number)] = glance_at(path);
}

/* The folder that all of a list's files are in moves with the data. */
static size_t common_folder_length(const struct shard *shard)
{
	const char *one = shard->count ? sample_file_name(shard, 0) : "";
	size_t length = shard->format == &format_list ? strlen(one) : 0;

	for (uint64_t i = 0; length && i < shard->count; i++)
		while (length && (one[length - 1] != '/' ||
				  strncmp(one, sample_file_name(shard, i), length) != 0))
			length--;
	return length;
}

static uint32_t digest_label(const struct shard *shard, uint64_t record)
{
	uint32_t label = sample_file(shard, record)->label;
	const char *name = sample_file_name(shard, record), *numbers = name + strlen(name) + 1;
	size_t room = file_list_names_size(shard) - (size_t)(numbers - file_list_names(shard));
	size_t size = shard->variant == LABELS_WHOLE	 ? sizeof(int64_t)
		      : shard->variant == LABELS_FLOATS	 ? label * sizeof(float)
		      : shard->variant == LABELS_OBJECTS ? label
							 : 0;

	return crc32c(label, numbers, MIN(size, room));
}

/* An extension doesn't count, since a repair may change the format. */
static void add_listed_files(struct digest *digest, uint64_t *number, const struct entry *entry,
			     const struct opener *opener)
{
	const struct shard *shard = &entry->shard;
	size_t common = common_folder_length(shard);

	digest->has_images = true;
	for (uint64_t i = 0; i < shard->count; i++) {
		struct sample_file file = *sample_file(shard, i);
		const char *name = sample_file_name(shard, i);
		const char *dot = strrchr(name + common, '.');
		size_t length = dot && !strchr(dot, '/') ? (size_t)(dot - name) : strlen(name);

		if (begins_part(digest, *number))
			note_image(digest, *number, entry, name, opener);
		add_file(digest, number,
			 crc32c(digest_label(shard, i), name + common, length - common));
		file.label = file_list_header(shard)->is_flat ? 0 : file.label;
		digest->with_sizes = crc32c(digest->with_sizes, &file,
					    offsetof(struct sample_file, name_at));
	}
}

struct digest digest_of(const struct catalog *catalog, const struct opener *opener)
{
	struct digest digest = { 0 };
	uint64_t number = 0;

	vec_each (entry, &catalog->entries)
		digest.files += part_is_leaf(entry->part)     ? 0
				: is_file_list(&entry->shard) ? entry->shard.count
							      : 1;
	vec_each (entry, &catalog->entries) {
		uint64_t marks[] = { entry->shard.count, entry->file.identity.size,
				     entry->validators.fingerprint };

		/* They depend on which fields are wanted, and their whole stands for them. */
		if (part_is_leaf(entry->part))
			continue;
		if (is_file_list(&entry->shard)) {
			add_listed_files(&digest, &number, entry, opener);
			continue;
		}
		if (entry->file.path && begins_part(&digest, number))
			note_path(&digest, number, entry->file.path);
		add_file(&digest, &number, crc32c(0, marks, sizeof(marks)));
		digest.with_sizes = crc32c(digest.with_sizes, marks, sizeof(marks));
	}
	return digest;
}
