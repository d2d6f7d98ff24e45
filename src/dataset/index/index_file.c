#include "dataset/index/index_file.h"

#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/crc32c.h"
#include "base/options.h"
#include "base/os/memfd.h"
#include "dataset/lengths.h"
#include "format/companions.h"

#define INDEX_VERSION 2
#define BUFFER_SIZE (256 * KIB)

/* A blob is a 64-bit size, that many bytes, and zeroes up to a multiple of 8. */
struct stored_header {
	char magic[8];
	uint32_t version;
	uint32_t checksum; /* CRC-32C of all that follows: the options' blob, then the entries */
};

enum {
	ENTRY_HAS_DAMAGE = 1,
	ENTRY_LISTS_FILES = 2,
	ENTRY_SAMPLED = 4,
	ENTRY_CHUNKED = 8,  /* and so it has one more blob */
	ENTRY_GROUPED = 16, /* likewise */
};

/* The first of an entry's blobs. */
struct stored_entry {
	struct file_version version;
	uint64_t count, start, stride;
	uint32_t fingerprint, variant;
	uint32_t flags, length_field;
};

enum blob {
	HEAD,
	PATH, /* and any part */
	FORMAT,
	DEPENDENCIES,
	WARNINGS,
	REWRITINGS,
	FIELDS,
	NOTES,
	OFFSETS,
	LENGTHS,
	BLOBS
};

enum {
	RAGGED = 1,
	OPAQUE = 2,
	OPTIONAL = 4,
	UNTYPED = 8,
	PICKLED = 16,
	MIXED = 32 /* enum integer_limit has the rest */
};

/* Its shape follows, and then its name. */
struct stored_field {
	uint8_t dtype, rule, flags, ndim, name_length;
};

static int add_option(byte_vec *text, const char *name, const char *value)
{
	return bytes_append(text, name, strlen(name) + 1) < 0
		       ? -ENOMEM
		       : bytes_append(text, value, strlen(value) + 1);
}

int index_options(const struct rf_options *options, byte_vec *text)
{
	for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
	     spec++) {
		struct phrase scratch;
		const char *value = spec->indexed ? option_format(options, spec, &scratch) : NULL;

		if (value && !(spec->initial && same_text(value, spec->initial)) &&
		    add_option(text, spec->name, value) < 0)
			return -ENOMEM;
	}
	if (options_go_by_time(options) &&
	    add_option(text, "audio_field", named_options(options)->audio_field ?: "auto") < 0)
		return -ENOMEM;
	return lengths_wanted(options) ? add_option(text, "length_field", lengths_wanted(options))
				       : 0;
}

struct writer {
	int fd;
	int error;
	uint32_t checksum;
	uint64_t size, most;
	byte_vec buffer;
};

static void write_through(struct writer *writer, const void *data, size_t size)
{
	writer->size += size;
	if (!writer->error)
		writer->error = writer->size > writer->most ? -EFBIG
							    : write_fully(writer->fd, data, size);
}

static void write_bytes(struct writer *writer, const void *data, size_t size)
{
	writer->checksum = crc32c(writer->checksum, data, size);
	if (writer->buffer.count + size >= BUFFER_SIZE) {
		write_through(writer, writer->buffer.at, writer->buffer.count);
		write_through(writer, data, size);
		writer->buffer.count = 0;
	} else if (bytes_append(&writer->buffer, data, size) < 0) {
		writer->error = -ENOMEM;
	}
}

static void write_blob(struct writer *writer, const void *data, uint64_t size)
{
	write_bytes(writer, &size, sizeof(size));
	write_bytes(writer, data, size);
	write_bytes(writer, &(uint64_t){ 0 }, align_up(size, 8) - size);
}

static int store_fields(const field_vec *fields, byte_vec *bytes)
{
	vec_each (field, fields) {
		struct stored_field stored = {
			(uint8_t)field->dtype,
			(uint8_t)field->rule,
			field->ragged * RAGGED | field->opaque * OPAQUE |
				field->optional * OPTIONAL | field->untyped * UNTYPED |
				field->pickled * PICKLED | field->mixed * MIXED | field->limits,
			(uint8_t)field->ndim,
			(uint8_t)strlen(field->name),
		};

		if (bytes_append(bytes, &stored, sizeof(stored)) < 0 ||
		    bytes_append(bytes, field->shape, field->ndim * sizeof(uint64_t)) < 0 ||
		    bytes_append(bytes, field->name, stored.name_length) < 0)
			return -ENOMEM;
	}
	return 0;
}

static void write_entry(struct writer *writer, const struct entry *entry)
{
	const struct validators *validators = &entry->validators;
	const struct shard *shard = &entry->shard;
	scoped(bytes_free) byte_vec fields = { 0 };
	scoped(bytes_free) byte_vec path = { 0 };
	struct stored_entry stored = {
		.version = validators->version,
		.count = shard->count,
		.start = shard->start,
		.stride = shard->stride,
		.fingerprint = validators->fingerprint,
		.variant = shard->variant,
		.length_field = shard->length_field,
		.flags = validators->has_damage * ENTRY_HAS_DAMAGE |
			 shard_lists_files(shard) * ENTRY_LISTS_FILES |
			 shard->sampled * ENTRY_SAMPLED |
			 (entry->file.chunks.count > 0) * ENTRY_CHUNKED |
			 (shard->groups.count > 0) * ENTRY_GROUPED,
	};

	if (validators->is_too_fresh)
		stored.version.identity.modified_ns = 0;
	if (store_fields(&shard->fields, &fields) < 0 ||
	    bytes_append(&path, entry->file.path, strlen(entry->file.path) + 1) < 0 ||
	    (entry->part && bytes_append(&path, entry->part, strlen(entry->part) + 1) < 0))
		writer->error = -ENOMEM;
	write_blob(writer, &stored, sizeof(stored));
	write_blob(writer, path.at, path.count);
	write_blob(writer, shard->format->name, strlen(shard->format->name) + 1);
	write_blob(writer, validators->dependencies.at, validators->dependencies.count);
	write_blob(writer, validators->warnings.at, validators->warnings.count);
	write_blob(writer, validators->rewritings.at, validators->rewritings.count);
	write_blob(writer, fields.at, fields.count);
	write_blob(writer, shard->notes.at, shard->notes.count);
	write_blob(writer, shard->offsets.at,
		   shard->count ? shard->offsets.count * sizeof(uint64_t) : 0);
	write_blob(writer, shard->lengths.at, shard->lengths.count * sizeof(uint32_t));
	if (entry->file.chunks.count)
		write_blob(writer, entry->file.chunks.at, entry->file.chunks.count);
	if (shard->groups.count)
		write_blob(writer, shard->groups.at,
			   shard->groups.count * sizeof(struct row_group));
}

int index_file_write(int fd, const byte_vec *options, const struct entry *entries, size_t count,
		     bool (*takes)(const struct entry *entry))
{
	struct stored_header header = { INDEX_MAGIC, INDEX_VERSION };
	struct writer writer = { fd, .most = memfd_size_limit() };

	write_through(&writer, &header, sizeof(header));
	write_blob(&writer, options->at, options->count);
	for (size_t i = 0; i < count; i++)
		if (!takes || takes(&entries[i]))
			write_entry(&writer, &entries[i]);
	write_through(&writer, writer.buffer.at, writer.buffer.count);
	vec_free(&writer.buffer);
	header.checksum = writer.checksum;
	if (!writer.error)
		writer.error = lseek(fd, 0, SEEK_SET) < 0
				       ? negative_errno()
				       : write_fully(fd, &header, sizeof(header));
	return writer.error ? fail(-writer.error, "%s", strerror(-writer.error)) : 0;
}

static int fail_damaged(void)
{
	return fail(EBADMSG, "it is damaged; make it again with 'ringfeed index'");
}

static bool take_blob(const struct index_file *index, size_t *at, byte_vec *blob)
{
	uint8_t *bytes = index->map;

	if (!range_fits(*at, 8, index->size) ||
	    !range_fits(*at + 8, load_u64(bytes + *at), index->size))
		return false;
	*blob = (byte_vec){ bytes + *at + 8, load_u64(bytes + *at) };
	*at += 8 + align_up(blob->count, 8);
	return true;
}

static bool is_strings(const byte_vec *blob)
{
	return !blob->count || !blob->at[blob->count - 1];
}

static bool take_entry(const struct index_file *index, size_t *at, struct indexed *entry)
{
	const struct stored_entry *stored;
	byte_vec blobs[BLOBS];

	for (size_t i = 0; i < BLOBS; i++)
		if (!take_blob(index, at, &blobs[i]) ||
		    (i >= PATH && i <= REWRITINGS && !is_strings(&blobs[i])))
			return false;
	if (blobs[HEAD].count != sizeof(*stored) || !blobs[PATH].count ||
	    !is_absolute((const char *)blobs[PATH].at) || !blobs[FORMAT].count)
		return false;
	stored = (const struct stored_entry *)blobs[HEAD].at;
	*entry = (struct indexed){
		.stored = stored,
		.version = ((const struct stored_header *)index->map)->version,
		.path = (const char *)blobs[PATH].at,
		.format = (const char *)blobs[FORMAT].at,
		.validators = { stored->version, stored->fingerprint,
				stored->flags & ENTRY_HAS_DAMAGE, false, blobs[DEPENDENCIES],
				blobs[WARNINGS], blobs[REWRITINGS] },
		.fields = blobs[FIELDS],
		.notes = blobs[NOTES],
		.lengths = blobs[LENGTHS],
	};
	if (strlen(entry->path) + 1 < blobs[PATH].count)
		entry->part = entry->path + strlen(entry->path) + 1;
	if (stored->flags & ENTRY_CHUNKED && !take_blob(index, at, &entry->chunks))
		return false;
	if (stored->flags & ENTRY_GROUPED && !take_blob(index, at, &entry->groups))
		return false;
	if (blobs[OFFSETS].count)
		entry->offsets = (offset_vec){ (uint64_t *)blobs[OFFSETS].at,
					       blobs[OFFSETS].count / 8 };
	return stored->count <= INT64_MAX &&
	       (!entry->offsets.at || entry->offsets.count == stored->count + 1);
}

static int take_all(struct index_file *index)
{
	const struct stored_header *header = index->map;
	size_t at = sizeof(*header);

	if (memcmp(header->magic, INDEX_MAGIC, sizeof(header->magic)) != 0)
		return fail(EBADMSG, "it isn't a file that 'ringfeed index' wrote");
	if (!header->version || header->version > INDEX_VERSION)
		return fail(ENOTSUP,
			    "it is in version %u of the index format; ringfeed %s reads up to %d",
			    header->version, RF_VERSION, INDEX_VERSION);
	if (crc32c(0, header + 1, index->size - at) != header->checksum ||
	    !take_blob(index, &at, &index->options) || !is_strings(&index->options))
		return fail_damaged();
	while (at < index->size) {
		struct indexed entry;

		if (!take_entry(index, &at, &entry))
			return fail_damaged();
		if (vec_push(&index->entries, entry) < 0)
			return -ENOMEM;
	}
	return 0;
}

int index_file_load(struct index_file *index, int fd, bool maps)
{
	struct stat status;
	size_t size;
	void *map;

	*index = (struct index_file){ 0 };
	if (fd < 0 || fstat(fd, &status) < 0)
		return fail_errno("cannot open it");
	size = (size_t)status.st_size;
	if (!S_ISREG(status.st_mode) || size < sizeof(struct stored_header))
		return fail(EBADMSG, "it isn't a file that 'ringfeed index' wrote");
	map = maps ? mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0) : malloc(size);
	if (map == MAP_FAILED || !map)
		return fail_errno("cannot map it");
	*index = (struct index_file){ map, size, !maps };
	return maps || read_fully(fd, map, size, 0) == 0 ? take_all(index) : fail_damaged();
}

static int fetch_index(struct index_file *index, const char *typed)
{
	scoped(file_free) struct file file = { .copy_fd = -1 };
	char url[PATH_MAX];
	scoped_fd int fd = remote_split_secret(remote_scope()->remote, typed, url)
				   ?: file_open(&file, url);
	struct stored_header header;
	int err;

	*index = (struct index_file){ 0 };
	if (fd < 0)
		return fd;
	if (file.reader)
		file.reader->is_read_whole = true;
	if (file.size >= sizeof(header) &&
	    (err = file_read(&file, fd, &header, sizeof(header), 0)) < 0)
		return err;
	if (file.size < sizeof(header) ||
	    memcmp(header.magic, INDEX_MAGIC, sizeof(header.magic)) != 0)
		return fail(EBADMSG, "it isn't a file that 'ringfeed index' wrote");
	*index = (struct index_file){ malloc(file.size), file.size, true };
	if (!index->map)
		return fail_no_memory();
	return file_read(&file, fd, index->map, file.size, 0) ?: take_all(index);
}

int index_file_open(struct index_file *index, const char *path)
{
	scoped_fd int fd = -1;

	if (is_url(path))
		return fetch_index(index, path);
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return index_file_load(index, fd, true);
}

void index_file_close(struct index_file *index)
{
	if (index->is_on_heap)
		free(index->map);
	else if (index->map)
		munmap(index->map, index->size);
	vec_free(&index->entries);
	*index = (struct index_file){ 0 };
}

static int load_fields(const byte_vec *bytes, field_vec *fields)
{
	for (size_t at = 0; at < bytes->count;) {
		struct stored_field stored;
		struct field field;
		size_t shape_size;
		int err;

		if (!range_fits(at, sizeof(stored), bytes->count))
			return fail_damaged();
		memcpy(&stored, bytes->at + at, sizeof(stored));
		at += sizeof(stored);
		shape_size = stored.ndim * sizeof(uint64_t);
		if (!rf_dtype_size(stored.dtype) || stored.rule > FIELD_CLASS ||
		    stored.ndim > RF_MAX_DIMS ||
		    !range_fits(at, shape_size + stored.name_length, bytes->count))
			return fail_damaged();
		field = (struct field){
			.dtype = stored.dtype,
			.rule = stored.rule,
			.ragged = stored.flags & RAGGED,
			.opaque = stored.flags & OPAQUE,
			.optional = stored.flags & OPTIONAL,
			.untyped = stored.flags & UNTYPED,
			.pickled = stored.flags & PICKLED,
			.mixed = stored.flags & MIXED,
			.limits = stored.flags & (NOT_UINT64 | NOT_FLOAT64),
			.ndim = stored.ndim,
		};
		memcpy(field.shape, bytes->at + at, shape_size);
		err = fields_add(fields, (const char *)bytes->at + at + shape_size,
				 stored.name_length, field);
		if (err < 0)
			return err;
		at += shape_size + stored.name_length;
	}
	return 0;
}

/* The checksum stops accidents, but not a file that something else wrote. */
static bool is_consistent(const struct shard *shard)
{
	const struct format_ops *format = shard->format;
	uint64_t rows = 0;

	vec_each (group, &shard->groups)
		if (group->first_row != rows || !group->rows ||
		    __builtin_add_overflow(rows, group->rows, &rows))
			return false;
	if (shard->groups.count && (rows != shard->count || !format->columnar))
		return false;
	vec_each (field, &shard->fields)
		if (!field->ragged && (field->dtype == RF_TEXT || field->opaque))
			return false;
	if (shard->lengths.count && shard->length_field >= shard->fields.count)
		return false;
	if (!shard->fields.count && !format->columnar)
		return (!shard->count || format == &format_jsonl) && !format->is_array &&
		       !format->is_stream;
	return !format->can_parse || format->can_parse(shard);
}

int indexed_shard(const struct indexed *indexed, struct shard *shard)
{
	const struct stored_entry *stored = indexed->stored;
	int err;

	*shard = (struct shard){
		.count = stored->count,
		.start = stored->start,
		.stride = stored->stride,
		.offsets = indexed->offsets,
		.variant = stored->variant,
		.length_field = stored->length_field,
		.lengths = { (uint32_t *)indexed->lengths.at,
			     indexed->lengths.count / sizeof(uint32_t) },
		.groups = { (struct row_group *)indexed->groups.at,
			    indexed->groups.count / sizeof(struct row_group) },
		.notes = indexed->notes,
		.sampled = stored->flags & ENTRY_SAMPLED,
	};
	err = format_by_name(indexed->format, &shard->format);
	if (err == 0)
		err = load_fields(&indexed->fields, &shard->fields);
	if (err == 0 && (!is_consistent(shard) ||
			 (shard->count && part_is_leaf(indexed->part) != (shard->format->columnar &&
									  shard->fields.count)) ||
			 shard_lists_files(shard) == !(stored->flags & ENTRY_LISTS_FILES)))
		err = fail_damaged();
	return err < 0 ? fail_within(err, "its index") : 0;
}
