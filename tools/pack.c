#include "base/cleanup.h"
#include "command.h"
#include "format/image_folder.h"
#include "format/recordio.h"
#include "output.h"
#include "progress_bar.h"

static const char *output_path;
static bool force;

struct packer {
	struct output data, index;
	byte_vec record;
	uint64_t offset;
};

static void packer_free(struct packer *packer)
{
	output_close(&packer->data);
	output_close(&packer->index);
	vec_free(&packer->record);
}

static int open_outputs(struct packer *packer, const char *path)
{
	int stem = (int)strlen(path) - (text_ends_with(path, ".rec") ? 4 : 0);
	char name[PATH_MAX + 8];
	int err;

	if (!stem || path[stem - 1] == '/')
		return fail(EINVAL, "%s: the output needs a file name, such as train.rec", path);
	snprintf(name, sizeof(name), "%s%s", path, path[stem] ? "" : ".rec");
	err = output_open(&packer->data, name, force);
	snprintf(name, sizeof(name), "%.*s.idx", stem, path);
	return err < 0 ? err : output_open(&packer->index, name, force);
}

/* The image's bytes go in as they are: packing never re-encodes. */
static int pack_image(struct packer *packer, const char *path, struct image_header header)
{
	scoped(file_free) struct file file = { .stand_in_fd = -1 };
	scoped_fd int fd = file_open(&file, path);
	int err;

	if (fd < 0)
		return fd;
	if (!file.size || (sizeof(header) + file.size) >> RECORDIO_LENGTH_BITS)
		return fail(EINVAL, "%s: %s", path,
			    file.size ? "a RecordIO record must be under 512 MiB"
				      : "the file is empty");
	if (vec_resize(&packer->record, sizeof(header) + file.size) < 0)
		return -ENOMEM;
	memcpy(packer->record.at, &header, sizeof(header));
	err = read_fully(fd, packer->record.at + sizeof(header), file.size, 0);
	if (err < 0)
		return fail(-err, "%s: %s", path,
			    err == -ENODATA ? "truncated while it was being read" : strerror(-err));
	fprintf(packer->index.stream, "%lu\t%lu\n", header.id, packer->offset);
	err = recordio_write(packer->data.stream, packer->record.at, packer->record.count,
			     &packer->offset);
	return ferror(packer->data.stream) ? fail_errno("cannot write %s", packer->data.path) : err;
}

static int pack_images(struct packer *packer, const char *folder,
		       const struct image_folder *listing)
{
	scoped(progress_bar_end) struct progress_bar bar = progress_bar_start("images",
									      listing->paths.count);

	for (size_t i = 0; i < listing->paths.count; i++) {
		char path[2 * PATH_MAX];
		int err;

		snprintf(path, sizeof(path), "%s/%s", folder, listing->paths.at[i]);
		err = pack_image(
			packer, path,
			(struct image_header){ .label = (float)listing->labels.at[i], .id = i });
		if (err < 0)
			return err;
		progress_bar_update(&bar, i + 1);
	}
	return 0;
}

/* Data without an index still reads; data with another file's index must never be seen. */
static int publish(struct packer *packer)
{
	int err = output_finish(&packer->data);

	if (err == 0)
		err = output_finish(&packer->index);
	if (err == 0 && force && unlink(packer->index.path) < 0 && errno != ENOENT)
		err = fail_errno("cannot replace %s", packer->index.path);
	if (err == 0)
		err = output_publish(&packer->data);
	return err < 0 ? err : output_publish(&packer->index);
}

static int run_pack(const struct invocation *invocation)
{
	scoped(image_folder_free) struct image_folder listing = { 0 };
	scoped(packer_free) struct packer packer = { 0 };
	const char *folder = invocation->operands.at[0];

	if (invocation->operands.count != (output_path ? 1 : 2))
		return report_misuse("usage: ringfeed pack FOLDER OUTPUT.rec");
	if (image_folder_list(&listing, folder) < 0 ||
	    open_outputs(&packer, output_path ? output_path : invocation->operands.at[1]) < 0 ||
	    pack_images(&packer, folder, &listing) < 0 || publish(&packer) < 0)
		return report_failure();
	printf("packed %zu images of %zu classes into %s (%s) and %s\n", listing.paths.count,
	       MAX(listing.classes.count, 1), packer.data.path, size_phrase(packer.offset).text,
	       packer.index.path);
	return EXIT_SUCCESS;
}

const struct command command_pack = {
	.name = "pack",
	.operands = "FOLDER OUTPUT.rec",
	.summary = "Pack an image folder, a subfolder for each class, into RecordIO with an .idx",
	.flags =
		(const struct flag[]){
			{ "output", FLAG_TEXT, (void *)&output_path,
			  "another way to give OUTPUT.rec", 'o' },
			{ "force", FLAG_SWITCH, &force, "replace the output if it exists", 'f' },
			{ 0 },
		},
	.run = run_pack,
};
