/*
 * Unpacks objects and decodes row groups, on a thread each. A thread reads as any scan does, by
 * asking this same fetcher for ranges.
 */
#include "base/cleanup.h"
#include "fetch/fetcher.h"
#include "format/parquet/parquet.h"
#include "format/unpack.h"

#define MAX_THREADS 64
#define DESCRIPTORS_FOR_A_THREAD 64
#define PIECES_AHEAD 4

/* Of stored bytes in memory. A page may be as large as its row group. */
#define MAX_BYTES (256 * MIB)
#define BYTES_TO_UNPACK (16 * MIB)

struct decoding {
	struct heartbeat heartbeat;
	const struct fetcher *fetcher;
	struct job *job;
	pthread_t thread;
	int error;
	char cause[MESSAGE_MAX];
};

static uint64_t weight_of(const struct job *job)
{
	return job->item.kind == ITEM_ROWS ? job->item.size : MIN(job->item.size, BYTES_TO_UNPACK);
}

bool decoding_has_room(const struct fetcher *fetcher, const struct job *job)
{
	size_t threads = fetcher->running_count[CLASS_DECODING];

	return !threads ||
	       (threads < MIN(MAX_THREADS, fetcher->descriptors / DESCRIPTORS_FOR_A_THREAD) &&
		fetcher->bytes_decoding + weight_of(job) <= MAX_BYTES);
}

static int write_to_draft(void *draft, const void *data, size_t size)
{
	return range_draft_write(draft, data, size);
}

static int decode_through(struct decoding *decoding, struct remote *remote)
{
	const struct job *job = decoding->job;
	struct remote_item item = job->item;
	scoped(file_free) struct file file = { .copy_fd = -1 };
	scoped(scanner_free) struct scanner scanner = { &decoding->fetcher->options, .file = &file,
							.heartbeat = &decoding->heartbeat,
							.fd = -1 };
	within_remote(remote, scanner_keep_waiting, &scanner);
	int err;

	scanner.fd = file_open_known(
		&file, job->url,
		(struct file_identity){ item.object_size, item.version, item.version });
	if (scanner.fd < 0)
		return scanner.fd;
	file.size = file.reader->object.size = item.offset + item.size;
	file.reader->is_passing = true;
	file.reader->pass_start = item.offset;
	file.reader->most_ahead = PIECES_AHEAD;
	err = copy_to_sink(&scanner, item.kind == ITEM_ROWS ? parquet_decode_group : unpack_whole,
			   &item, (struct copy_sink){ write_to_draft, job->draft });
	if (err < 0 && err != -EINTR && remote_check(remote) < 0)
		return remote->failure;
	return err < 0 && !strstr(rf_last_error(), job->url) ? fail_within(err, "%s", job->url)
							     : err;
}

static void *decode(void *context)
{
	struct decoding *decoding = context;
	scoped(remote_close) struct remote *remote = NULL;
	int err = remote_open(&decoding->fetcher->options, &remote);

	if (err == 0) {
		remote_join(remote, decoding->fetcher->address);
		err = remote_add_secret(remote, decoding->job->url, decoding->job->secret)
			      ?: decode_through(decoding, remote);
	}
	decoding->error = err;
	snprintf(decoding->cause, sizeof(decoding->cause), "%s", rf_last_error());
	if (write(decoding->fetcher->decoded[1], (void *)&decoding, sizeof(void *)) < 0)
		abort();
	return NULL;
}

int decoding_start(struct fetcher *fetcher, struct job *job)
{
	scoped_free struct decoding *decoding = calloc(1, sizeof(*decoding));
	int err;

	if (!decoding)
		return fail_no_memory();
	decoding->fetcher = fetcher;
	decoding->job = job;
	if ((err = pthread_create(&decoding->thread, NULL, decode, decoding)))
		return fail(ENOMEM, "%s: cannot start a thread to decode it: %s", job->url,
			    strerror(err));
	fetcher->bytes_decoding += weight_of(job);
	job->decoding = take(decoding);
	return 0;
}

void decoding_cancel(struct job *job)
{
	job->decoding->heartbeat.cancelled = true;
}

void decoding_collect(struct fetcher *fetcher)
{
	scoped_free struct decoding *decoding = NULL;
	struct job *job;

	if (read(fetcher->decoded[0], (void *)&decoding, sizeof(void *)) != sizeof(void *))
		return;
	pthread_join(decoding->thread, NULL);
	job = decoding->job;
	job->decoding = NULL;
	fetcher->bytes_decoding -= weight_of(job);
	error_set("%s", decoding->cause);
	job_end(fetcher, job,
		decoding->error && decoding->heartbeat.cancelled ? -EINTR : decoding->error);
}
