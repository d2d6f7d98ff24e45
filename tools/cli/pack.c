#include "base/cleanup.h"
#include "base/utf8.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "dataset/sources/layout.h"
#include "dataset/sources/splits.h"
#include "format/images/image_folder.h"
#include "format/recordio/recordio.h"
#include "format/tar/tar.h"
#include "io/listing.h"

struct packer {
	bool is_tar;
	struct output data, index;
	byte_vec record;
	uint64_t offset;
	char stem[TAR_NAME_MAX], key[TAR_NAME_MAX]; /* of the last sample in a tar */
};

static void packer_free(struct packer *packer)
{
	output_close(&packer->data);
	output_close(&packer->index);
	vec_free(&packer->record);
}

static int open_outputs(struct packer *packer, const char *path)
{
	char name[PATH_MAX + 8];
	int stem, err;

	packer->is_tar = text_ends_with(path, ".tar");
	stem = (int)strlen(path) - (packer->is_tar || text_ends_with(path, ".rec") ? 4 : 0);
	if (!stem || path[stem - 1] == '/')
		return fail(EINVAL, "%s: the output needs a file name, such as train.rec", path);
	if (text_ends_with(path, ".tgz") || text_ends_with(path, ".gz") ||
	    text_ends_with(path, ".zst"))
		return fail(EINVAL, "%s: pack doesn't compress; end the name with .tar or .rec",
			    path);
	if (packer->is_tar)
		return output_open(&packer->data, path, output_replaces);
	snprintf(name, sizeof(name), "%s%s", path, path[stem] ? "" : ".rec");
	err = output_open(&packer->data, name, output_replaces);
	snprintf(name, sizeof(name), "%.*s.idx", stem, path);
	return err < 0 ? err : output_open(&packer->index, name, output_replaces);
}

/* The image's bytes go in as they are, after room for any header: packing never re-encodes. */
static int read_image(struct packer *packer, const char *path)
{
	size_t header = packer->is_tar ? 0 : sizeof(struct image_header);
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped_fd int fd = file_open(&file, path);
	int err;

	if (fd < 0)
		return fd;
	if (!file.size)
		return fail(EINVAL, "%s: the file is empty", path);
	if (packer->is_tar && file.size > GIB)
		return fail(EINVAL, "%s: an image in a tar may have at most 1 GiB", path);
	if (!packer->is_tar && (header + file.size) >> RECORDIO_LENGTH_BITS)
		return fail(EINVAL, "%s: a RecordIO record must be under 512 MiB", path);
	if (vec_resize(&packer->record, header + file.size) < 0)
		return -ENOMEM;
	err = read_fully(fd, packer->record.at + header, file.size, 0);
	if (err < 0)
		return fail(-err, "%s: %s", path,
			    err == -ENODATA ? "truncated while it was being read" : strerror(-err));
	return 0;
}

static int write_record(struct packer *packer, size_t number, int32_t label)
{
	struct image_header header = { .label = (float)label, .id = number };

	memcpy(packer->record.at, &header, sizeof(header));
	fprintf(packer->index.stream, "%zu\t%lu\n", number, packer->offset);
	return recordio_write(packer->data.stream, packer->record.at, packer->record.count,
			      &packer->offset);
}

/*
 * The key is the path less its extension, with no dot in the file's name. Where that would merge
 * with the last sample it gains the sample's number, and where readers would pass over it or fail
 * to decode it, it is only the number.
 */
static void choose_key(struct packer *packer, const char *path, size_t number)
{
	size_t length = (size_t)(strrchr(path, '.') - path);
	char stem[TAR_NAME_MAX - 64], probe[TAR_NAME_MAX];

	snprintf(stem, sizeof(stem), "%.*s", (int)length, path);
	for (char *dot = basename(stem); (dot = strchr(dot, '.'));)
		*dot = '_';
	snprintf(probe, sizeof(probe), "%s.cls", stem);
	if (tar_key_length(probe) != length || utf8_valid_prefix(stem, length) != length)
		snprintf(stem, sizeof(stem), "%zu", number);
	if (same_text(stem, packer->stem) || same_text(stem, packer->key))
		snprintf(packer->key, sizeof(packer->key), "%s_%zu", stem, number);
	else
		snprintf(packer->key, sizeof(packer->key), "%s", stem);
	snprintf(packer->stem, sizeof(packer->stem), "%s", stem);
}

static void write_member(struct packer *packer, const char *extension, const void *data,
			 size_t size)
{
	char name[TAR_NAME_MAX + 16];

	snprintf(name, sizeof(name), "%s%.8s", packer->key, extension);
	packer->offset += tar_write_header(packer->data.stream, name, size) + size;
	fwrite(data, 1, size, packer->data.stream);
	packer->offset += tar_write_padding(packer->data.stream, size);
}

static void write_sample(struct packer *packer, const char *path, size_t number, int32_t label)
{
	struct phrase class = phrase_of("%d", label);

	choose_key(packer, path, number);
	write_member(packer, ".cls", class.text, strlen(class.text));
	write_member(packer, strrchr(path, '.'), packer->record.at, packer->record.count);
}

static int pack_images(struct packer *packer, const char *folder,
		       const struct image_folder *listing)
{
	scoped(progress_bar_end) struct progress_bar bar = progress_bar_start("images",
									      listing->paths.count);

	for (size_t i = 0; i < listing->paths.count; i++) {
		int32_t label = (int32_t)listing->labels.at[i];
		int err = read_image(packer, path_join(folder, listing->paths.at[i]).text);

		if (err == 0 && packer->is_tar)
			write_sample(packer, listing->paths.at[i], i, label);
		else if (err == 0)
			err = write_record(packer, i, label);
		if (ferror(packer->data.stream))
			return fail_errno("cannot write %s", packer->data.path);
		if (err < 0)
			return err;
		progress_bar_update(&bar, i + 1);
	}
	return 0;
}

/* Data without an index still reads; data with another file's index must never be seen. */
static int remove_old_index(const char *path)
{
	if (output_replaces && unlink(path) < 0 && errno != ENOENT)
		return fail_errno("cannot replace %s", path);
	return 0;
}

static int publish_recordio(struct packer *packer)
{
	int err = output_finish(&packer->data) ?: output_finish(&packer->index);

	if (err == 0)
		err = remove_old_index(packer->index.path);
	return err ?: output_publish(&packer->data) ?: output_publish(&packer->index);
}

static int publish_tar(struct packer *packer)
{
	struct output *data = &packer->data;
	char index[PATH_MAX + 8];

	packer->offset += tar_write_end(data->stream, packer->offset);
	snprintf(index, sizeof(index), "%s.idx", data->path);
	return output_finish(data) ?: remove_old_index(index) ?: output_publish(data);
}

/* As a loader would number them. */
static int settle_labels(struct image_folder *listing, const char *folder)
{
	scoped(strings_free) string_vec classes = { 0 };
	char split[2 * PATH_MAX], training[PATH_MAX];
	int err = make_absolute(folder, split);

	for (size_t i = 0; err == 0 && i < listing->classes.count; i++)
		err = strings_add(&classes, "%s", listing->classes.at[i]);
	if (err < 0 || (err = take_training_classes(split, &classes, training)) < 0)
		return err;
	if (classes.count == 1 && is_plain_name(classes.at[0]))
		strings_free(&classes);
	vec_each (label, &listing->labels)
		*label = classes.count
				 ? (uint32_t)strings_search(&classes, listing->classes.at[*label])
				 : UINT32_MAX;
	return 0;
}

static int check_layout(const char *folder)
{
	scoped(layout_free) struct layout layout = { 0 };
	int err = layout_read(&layout, folder, NULL);

	return err ?: layout_check_classes(&layout) ?: layout_check_images_are_all(&layout);
}

static int run_pack(const struct invocation *invocation)
{
	scoped(image_folder_free) struct image_folder listing = { 0 };
	scoped(packer_free) struct packer packer = { 0 };
	const char *folder = invocation->operands.at[0];

	if (invocation->operands.count != (output_path ? 1 : 2))
		return report_misuse("usage: ringfeed pack FOLDER OUTPUT.rec, or OUTPUT.tar");
	if (check_layout(folder) < 0 || image_folder_list(&listing, folder) < 0 ||
	    settle_labels(&listing, folder) < 0 ||
	    open_outputs(&packer, output_path ? output_path : invocation->operands.at[1]) < 0 ||
	    pack_images(&packer, folder, &listing) < 0 ||
	    (packer.is_tar ? publish_tar(&packer) : publish_recordio(&packer)) < 0)
		return report_failure();
	print_line("packed %zu images of %zu classes into %s (%s)%s%s", listing.paths.count,
		   listing.classes.count, packer.data.path, size_phrase(packer.offset).text,
		   packer.is_tar ? "" : " and ", packer.index.path);
	return EXIT_SUCCESS;
}

const struct command command_pack = {
	.name = "pack",
	.operands = "FOLDER OUTPUT",
	.summary = "Pack an image folder, a subfolder for each class, into a .rec or a .tar",
	.flags = (const struct flag[]){ OUTPUT_FLAGS("another way to give OUTPUT"), { 0 } },
	.run = run_pack,
};
