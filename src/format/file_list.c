#include "format/file_list.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/parallel.h"
#include "io/listing.h"
#include "storage/folder.h"

#define FILES_IN_A_JOB 256
#define SPOT_CHECKS 8

void file_list_builder_free(struct file_list_builder *builder)
{
	vec_free(&builder->files);
	vec_free(&builder->names);
}

int file_list_add_class(struct file_list_builder *builder, const char *name)
{
	builder->header.classes++;
	return bytes_append(&builder->names, name, strlen(name) + 1);
}

int file_list_add_file(struct file_list_builder *builder, const char *name, uint32_t label)
{
	if (vec_push(&builder->files, (struct sample_file){ 0, label, builder->names.count }) < 0)
		return -ENOMEM;
	return bytes_append(&builder->names, name, strlen(name) + 1);
}

struct measuring {
	struct file_list_builder *builder;
	struct scanner *scanner;
	const char *root;
	int root_fd;
	struct remote *remote;
	_Atomic size_t missing;
};

static int stat_local(const struct measuring *measuring, const char *name, struct stat *status)
{
	if (fstatat(measuring->root_fd, name, status, 0) == 0)
		return 0;
	return is_url(name) ? fail(EINVAL, "it is a URL, so set root to %.*s",
				   (int)url_root_length(name), name)
			    : fail(errno, "%s", strerror(errno));
}

/* A list that came from elsewhere mustn't lead to local files, or to other hosts. */
static int stat_object(const struct measuring *measuring, char *name, struct stat *status)
{
	size_t length = url_root_length(measuring->root);
	uint64_t version;

	if (is_absolute(name) &&
	    (strncmp(name, measuring->root, length) != 0 || name[length] != '/'))
		return fail(EINVAL, "it is outside %.*s, where the files are to be; set root",
			    (int)length, measuring->root);
	if (!*name)
		return fail(ENOENT, "%s", strerror(ENOENT));
	if (path_stat(path_join(measuring->root, name).text, status) < 0)
		return negative_errno();
	version = S_ISREG(status->st_mode) ? status->st_ino : 0;
	memcpy(name - sizeof(version), &version, sizeof(version));
	return 0;
}

static int make_room_for_versions(struct file_list_builder *builder)
{
	scoped(bytes_free) byte_vec old = builder->names;
	size_t from = 0;

	builder->names = (byte_vec){ 0 };
	builder->header.has_versions = true;
	vec_each (file, &builder->files) {
		if (bytes_append(&builder->names, old.at + from, file->name_at - from) < 0 ||
		    bytes_append(&builder->names, &(uint64_t){ 0 }, sizeof(uint64_t)) < 0)
			return -ENOMEM;
		from = file->name_at;
		file->name_at = builder->names.count;
	}
	return bytes_append(&builder->names, old.at + from, old.count - from);
}

static int measure_some(void *context, size_t job, unsigned thread)
{
	struct measuring *measuring = context;
	struct file_list_builder *builder = measuring->builder;
	size_t end = MIN((job + 1) * FILES_IN_A_JOB, builder->files.count);
	within_remote(measuring->remote, scanner_keep_waiting, measuring->scanner);

	for (size_t i = job * FILES_IN_A_JOB; i < end; i++) {
		char *name = (char *)builder->names.at + builder->files.at[i].name_at;
		struct stat status;
		int err = scanner_heartbeat(measuring->scanner);

		if (err < 0)
			return err;
		err = builder->header.has_versions ? stat_object(measuring, name, &status)
						   : stat_local(measuring, name, &status);
		if (err < 0)
			error_prefix("record %zu, %s", i, name);
		else if (!S_ISREG(status.st_mode))
			err = fail(S_ISDIR(status.st_mode) ? EISDIR : EINVAL,
				   "record %zu, %s: not a regular file", i, name);
		else if ((uint64_t)status.st_size > RECORD_MAX)
			return fail(EFBIG, "record %zu, %s: it is over the limit of 2 GiB", i,
				    name);
		else
			builder->files.at[i].size = (uint32_t)status.st_size;
		if (sample_file_is_missing(err) &&
		    measuring->scanner->tolerance != TOLERATE_NOTHING)
			measuring->missing++;
		else if (err < 0)
			return err;
	}
	return 0;
}

static void send_heartbeat(void *context)
{
	struct heartbeat *heartbeat = ((struct measuring *)context)->scanner->heartbeat;

	if (heartbeat->on_heartbeat)
		heartbeat->on_heartbeat(heartbeat);
}

static int add_files_field(struct shard *shard)
{
	const char *name = file_kind_name(shard->count ? file_kind_of(sample_file_name(shard, 0))
						       : FILE_IMAGE);

	return fields_add(&shard->fields, name, strlen(name), bytes_field(FIELD_FIXED));
}

int file_list_finish(struct file_list_builder *builder, struct scanner *scanner, const char *root,
		     struct shard *shard)
{
	scoped_fd int root_fd = is_url(root) ? -1 : open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct measuring measuring = { builder, scanner, root, root_fd, remote_scope()->remote };
	size_t count = builder->files.count, files_size = count * sizeof(struct sample_file);
	int err = is_url(root)	? make_room_for_versions(builder)
		  : root_fd < 0 ? fail_errno("%s", root)
				: 0;
	size_t notes_size = sizeof(builder->header) + files_size + builder->names.count + 1;

	/* Only asking again can show that an object has been replaced, so this isn't cached. */
	scanner->validators->is_too_fresh |= is_url(root);
	if (err == 0)
		err = parallel_run(&(struct parallel){ divide_up(count, FILES_IN_A_JOB),
						       scanner->threads, &measuring, measure_some,
						       send_heartbeat });
	if (err < 0)
		return err;
	if (count && measuring.missing == count)
		return fail(ENOENT, "none of its %zu files is there", count);
	scanner->validators->has_damage |= measuring.missing > 0;
	vec_each (file, &builder->files)
		builder->header.bytes += file->size;
	shard->count = count;
	return vec_reserve(&shard->notes, notes_size)
		       ?: bytes_append(&shard->notes, &builder->header, sizeof(builder->header))
		       ?: bytes_append(&shard->notes, builder->files.at, files_size)
		       ?: bytes_append(&shard->notes, builder->names.at, builder->names.count)
		       ?: bytes_append(&shard->notes, "", 1)
		       ?: add_files_field(shard);
}

int file_list_finish_classes(struct file_list_builder *builder, struct scanner *scanner,
			     const char *root, struct shard *shard)
{
	int err = file_list_finish(builder, scanner, root, shard);

	shard->variant = LABELS_CLASS;
	return err < 0 ? err : vec_push(&shard->fields, (struct field){ "label", RF_INT64 });
}

int file_list_root(const struct file *source, const struct format_ops *format,
		   const struct rf_options *options, char **root)
{
	size_t folder = (size_t)(strrchr(source->path, '/') - source->path);

	if ((format == &format_list || format == &format_coco) && options->root)
		*root = strdup(options->root);
	else
		*root = strndup(source->path, source->is_folder ? PATH_MAX : MAX(folder, 1));
	return *root ? 0 : fail_no_memory();
}

int file_list_check(const struct shard *shard)
{
	size_t size = shard->notes.count;

	if (size <= sizeof(struct file_list_header) || shard->notes.at[size - 1] ||
	    shard->count >
		    (size - sizeof(struct file_list_header) - 1) / sizeof(struct sample_file) ||
	    file_list_header(shard)->classes >= file_list_names_size(shard) ||
	    (shard->variant != LABELS_OBJECTS &&
	     shard->fields.count != 1U + (shard->variant != LABELS_NONE)))
		return fail(EBADMSG, "its index is damaged");
	return 0;
}

bool file_list_seem_to_be_in(const struct shard *shard, int folder)
{
	uint64_t checks = MIN(shard->count, SPOT_CHECKS), agree = 0;

	for (uint64_t i = 0; i < checks; i++) {
		uint64_t record = shard->count * i / checks;
		struct stat status;

		agree += fstatat(folder, sample_file_name(shard, record), &status, 0) == 0 &&
			 status.st_size == sample_file(shard, record)->size;
	}
	return !checks || agree > checks / 2;
}

static int put_label(const struct shard *shard, uint64_t record, struct sink *sink)
{
	const char *name = sample_file_name(shard, record);
	uint32_t label = sample_file(shard, record)->label;
	struct value value = { name + strlen(name) + 1, sizeof(int64_t), RF_INT64 };
	size_t room = file_list_names_size(shard) -
		      (size_t)((const char *)value.data - file_list_names(shard));
	int64_t class;

	if (shard->variant == LABELS_FLOATS)
		value = (struct value){ value.data, label * sizeof(float), RF_FLOAT32 };
	if (shard->variant == LABELS_CLASS ? label >= file_list_header(shard)->classes
					   : value.size > room)
		return fail(EILSEQ, "its index is damaged");
	if (shard->variant == LABELS_CLASS) {
		class = (int32_t)(shard->relabelling ? shard->relabelling[label] : label);
		value.data = &class;
	}
	return sink_put(sink, shard_field(shard, 1), value);
}

void file_list_locate(const struct shard *shard, uint64_t record, const struct field *const *wanted,
		      struct extent *extent)
{
	*extent = (struct extent){ shard->file };
	if (wanted[shard_field(shard, 0)])
		*extent = (struct extent){ shard->file, sample_file_name(shard, record), 0,
					   MIN(sample_file(shard, record)->size, RECORD_MAX) };
}

int file_list_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	uint32_t image = shard_field(shard, 0);
	int err;

	if (!*sample_file_name(shard, record.number))
		return fail(EBADMSG, "its row names no file, or has no label");
	if (!record.size && sink_wants(sink, image))
		return fail(EBADMSG, "the file is empty");
	err = record.size && !record.data
		      ? MIN(sink->leave(sink, image, 0, record.size), 0)
		      : sink_put(sink, image, (struct value){ record.data, record.size, RF_UINT8 });
	return err < 0 || shard->variant == LABELS_NONE || shard->variant == LABELS_OBJECTS
		       ? err
		       : put_label(shard, record.number, sink);
}
