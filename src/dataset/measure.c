#include "dataset/measure.h"

#include "base/cleanup.h"
#include "base/parallel.h"
#include "codec/decode.h"
#include "dataset/media_file.h"
#include "format/file_list.h"
#include "format/inference.h"
#include "io/listing.h"

#define RECORDS_TO_FIND_ONE 64

struct job {
	struct scanner *scanner;
	struct shard *shard;
	const struct measurer *measurer;
};

struct reader {
	struct sink sink;
	const struct job *job;
	struct decoding *decoding;
	byte_vec buffer;
	uint32_t *length;
};

static void reader_free(struct reader *reader)
{
	sink_free(&reader->sink);
	decoding_free(reader->decoding);
	vec_free(&reader->buffer);
}

static bool is_taken(const struct job *job, uint32_t field)
{
	return !job->measurer->takes || (field < job->shard->fields.count &&
					 job->measurer->takes(job->scanner, job->shard, field));
}

static int find_field(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	long found = fields_find(&((struct reader *)sink)->job->shard->fields, name, length, 0);

	*field = found < 0 ? NOT_WANTED : (uint32_t)found;
	return 0;
}

static int put_value(struct sink *sink, uint32_t field, const struct value *value)
{
	struct reader *it = (struct reader *)sink;
	int err;

	if (*it->length || value->dtype != RF_UINT8 || !is_taken(it->job, field))
		return 0;
	err = it->job->measurer->measure(&(struct media_input){ value->data, value->size },
					 &it->decoding, it->length);
	return err == -EBADMSG ? 0 : err;
}

static int measure_records(const struct job *job)
{
	scoped(reader_free) struct reader reader = { { put_value, find_field }, job };
	struct shard *shard = job->shard;
	bool has_any = false;

	for (uint64_t i = 0; i < shard->count && (has_any || i < RECORDS_TO_FIND_ONE); i++) {
		int err;

		reader.length = &shard->lengths.at[i];
		err = record_parse_copy(job->scanner, shard, i, &reader.buffer, &reader.sink);
		if (err < 0 && err != -EBADMSG)
			return err;
		has_any |= *reader.length > 0;
	}
	if (!has_any)
		vec_free(&shard->lengths);
	return 0;
}

struct listing {
	const struct job *job;
	const char *root;
	struct remote *remote;
	struct reader readers[MAX_PARALLEL_THREADS];
};

static int measure_file(void *context, size_t record, unsigned thread)
{
	struct listing *it = context;
	const struct job *job = it->job;
	struct reader *reader = &it->readers[thread];
	within_remote(it->remote, scanner_keep_waiting, job->scanner);
	scoped(media_file_close) struct media_file file = { 0 };
	int err = scanner_heartbeat(job->scanner);

	if (err < 0 || !*sample_file_name(job->shard, record))
		return err;
	err = media_file_open_sample(&file, it->root, job->shard, record);
	if (err == -EBADMSG || file.input.size > RECORD_MAX)
		return remote_check(it->remote);
	if (err == 0 && job->measurer->needs_all)
		err = media_file_load(&file, &reader->buffer);
	err = err
		      ?: job->measurer->measure(&file.input, &reader->decoding,
						&job->shard->lengths.at[record]);
	return err == -EBADMSG ? 0 : err;
}

static int measure_files(const struct job *job)
{
	scoped_free char *root = NULL;
	struct listing listing = { job, .remote = remote_scope()->remote };
	int err = file_list_root(job->scanner->file, job->shard->format, job->scanner->options,
				 &root);

	listing.root = root;
	if (err == 0)
		err = parallel_run(&(struct parallel){ job->shard->count, job->scanner->threads,
						       &listing, measure_file });
	for (size_t i = 0; i < MAX_PARALLEL_THREADS; i++)
		reader_free(&listing.readers[i]);
	return err;
}

int measure_samples(struct scanner *scanner, struct shard *shard, const struct measurer *measurer)
{
	const struct job job = { scanner, shard, measurer };
	uint32_t field = 0;

	while (field < shard->fields.count &&
	       !(shard->fields.at[field].opaque && is_taken(&job, field)))
		field++;
	vec_free(&shard->lengths);
	if (field == shard->fields.count || !shard->count)
		return 0;
	if (vec_resize(&shard->lengths, shard->count) < 0)
		return -ENOMEM;
	shard->length_field = field;
	memset(shard->lengths.at, 0, shard->count * sizeof(uint32_t));
	return (shard_lists_files(shard) ? measure_files : measure_records)(&job);
}
