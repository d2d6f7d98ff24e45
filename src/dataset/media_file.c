#include "dataset/media_file.h"

#include "base/cleanup.h"
#include "format/file_list.h"
#include "io/listing.h"
#include "storage/folder.h"

/* Decoders hop about, so reading far ahead of them would mostly be wasted. */
#define PIECES_AHEAD 1

static int read_part(struct media_input *input, void *to, size_t length, uint64_t offset)
{
	const struct media_file *it = (struct media_file *)input;
	int err = it->file->remote ? remote_read(it->file->reader, to, length, offset)
				   : read_fully(it->fd, to, length, it->start + offset);

	if (err == -ENODATA)
		return fail(ESTALE, "it was truncated while it was being read");
	if (it->file->remote)
		return sample_file_is_missing(err) ? -EBADMSG : err;
	return err < 0 ? fail_reading(err, it->start + offset) : 0;
}

int media_file_open_sample(struct media_file *it, const char *root, const struct shard *shard,
			   uint64_t record)
{
	const char *name = sample_file_name(shard, record);
	const struct long_path joined = path_join(root, name);
	const char *path = !is_url(root) && is_absolute(name) ? name : joined.text;
	uint64_t size = sample_file(shard, record)->size;
	uint64_t version = file_list_header(shard)->has_versions ? load_u64(name - sizeof(version))
								 : 0;

	*it = (struct media_file){ .file = &it->own, .own.copy_fd = -1, .fd = -ENOENT };
	if (!is_url(path))
		it->fd = file_open(&it->own, path);
	else if (version)
		it->fd = file_open_known(&it->own, path,
					 (struct file_identity){ size, version, version });
	if (sample_file_is_missing(it->fd))
		return fail(EBADMSG, "%s", strerror(-it->fd));
	if (it->own.reader)
		it->own.reader->most_ahead = PIECES_AHEAD;
	it->input = (struct media_input){ NULL, it->own.size, read_part };
	return MIN(it->fd, 0);
}

int media_file_open_part(struct media_file *it, const struct file *file, uint64_t start,
			 uint64_t size)
{
	*it = (struct media_file){ { NULL, size, read_part }, file, .start = start };
	if ((it->fd = file_reopen(file, 0)) >= 0)
		return 0;
	return file_verify(file, -1, &(uint64_t){ 0 }) ?: fail(-it->fd, "%s", strerror(-it->fd));
}

void media_file_close(struct media_file *it)
{
	if (it->file && it->fd >= 0)
		close(it->fd);
	if (it->file == &it->own)
		file_free(&it->own);
	it->file = NULL;
}

int media_file_load(struct media_file *it, byte_vec *buffer)
{
	long got = vec_reserve(buffer, it->input.size + 1)
			   ?: media_read(&it->input, buffer->at, it->input.size, 0);

	it->input.data = buffer->at;
	return (int)MIN(got, 0);
}
