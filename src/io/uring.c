/* The io_uring engines: through the page cache, and with O_DIRECT. */
#include <liburing.h>

#include "base/cleanup.h"
#include "io/engine.h"

/* Past this a deeper queue only adds latency, and bounce buffers add up. */
#define MAX_BYTES_IN_FLIGHT (16 * MIB)

/* Any other read only ever reads. */
enum loose_stage {
	OPENING,
	READING,
	CLOSING,
};

struct request {
	struct request *next_free;
	struct read_list *list;
	size_t which;
	uint32_t done; /* bytes of the read, after a short one */
	int fd;
	enum loose_stage stage;
	int error; /* from reading a sample file, kept while it is closed */
	bool bounced;
	uint8_t *bounce;
	size_t bounce_size;
};

struct uring {
	struct engine engine;
	struct io_uring ring;
	uint64_t alignment;	   /* 1 without O_DIRECT */
	struct read_queue waiting; /* lists with reads still to issue */
	struct request *free_requests;
	unsigned in_flight;
	unsigned most_loose; /* in flight, since each holds a descriptor */
	uint64_t bytes_in_flight;
	int broken; /* why the ring can no longer be entered */
	struct request requests[];
};

static int set_up_ring(struct io_uring *ring, const struct engine_config *config)
{
	/* Deferred task work completes reads in batches, and interrupts no other system call. */
	static const unsigned flag_sets[] = {
#ifdef IORING_SETUP_DEFER_TASKRUN
		IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN,
#endif
		0,
	};
	int err = -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(flag_sets) && err == -EINVAL; i++)
		err = io_uring_queue_init(config->depth, ring,
					  config->one_thread ? flag_sets[i] : 0);
	if (err == -EPERM || err == -ENOSYS)
		return fail(-err,
			    "io_uring is blocked by a seccomp profile or sysctl, or absent (%s)",
			    strerror(-err));
	if (err < 0)
		return fail(-err, "io_uring cannot be set up: %s", strerror(-err));
	io_uring_ring_dontfork(ring);
	return 0;
}

static int open_ring(const struct engine_ops *ops, const struct engine_config *config,
		     uint64_t alignment, struct engine **engine)
{
	scoped_free struct uring *uring =
		calloc(1, sizeof(*uring) + config->depth * sizeof(struct request));
	int err;

	if (!uring)
		return fail_no_memory();
	err = set_up_ring(&uring->ring, config);
	if (err < 0)
		return err;
	uring->engine = (struct engine){ ops, *config };
	uring->alignment = alignment;
	uring->most_loose = (unsigned)descriptor_share();
	STAILQ_INIT(&uring->waiting);
	for (unsigned i = 0; i < config->depth; i++) {
		uring->requests[i].next_free = uring->free_requests;
		uring->free_requests = &uring->requests[i];
	}
	*engine = &take(uring)->engine;
	return 0;
}

static int uring_open(const struct engine_config *config, struct engine **engine)
{
	return open_ring(&engine_uring, config, 1, engine);
}

static int direct_open(const struct engine_config *config, struct engine **engine)
{
	return open_ring(&engine_direct, config, config->alignment, engine);
}

static void uring_close(struct engine *engine)
{
	struct uring *uring = (struct uring *)engine;

	io_uring_queue_exit(&uring->ring);
	for (unsigned i = 0; i < engine->config.depth; i++)
		free(uring->requests[i].bounce);
	free(uring);
}

static const struct read *read_of(const struct request *request)
{
	return &request->list->reads.at[request->which];
}

static void finish(struct uring *uring, struct request *request, int error)
{
	const struct read *read = read_of(request);

	fd_cache_unpin(uring->engine.config.fds, read->file);
	uring->in_flight--;
	uring->bytes_in_flight -= read->length;
	read_list_complete(take(request->list), request->which, error);
	request->next_free = uring->free_requests;
	uring->free_requests = request;
}

static bool reserve_bounce(struct request *request, size_t size, uint64_t alignment)
{
	if (size > request->bounce_size) {
		size = align_up(size + 2 * alignment, 4 * KIB);
		free(request->bounce);
		request->bounce = aligned_alloc(MAX(alignment, 4 * KIB), size);
		request->bounce_size = request->bounce ? size : 0;
	}
	return request->bounce;
}

/* Queues what remains of a read, widened to the alignment. There is an entry for each request. */
static void queue(struct uring *uring, struct request *request)
{
	const struct read *read = read_of(request);
	uint64_t offset = read->offset + request->done;
	uint64_t start = align_down(offset, uring->alignment);
	uint64_t length = align_up(read->offset + read->length, uring->alignment) - start;
	uint8_t *to = request->list->destination + read->at + request->done;
	struct io_uring_sqe *sqe;

	request->bounced = !read->padded && (length != read->length - request->done ||
					     ((uintptr_t)to & (uring->alignment - 1)));
	if (request->bounced && !reserve_bounce(request, length, uring->alignment)) {
		finish(uring, request, -ENOMEM);
		return;
	}
	sqe = io_uring_get_sqe(&uring->ring);
	io_uring_prep_read(sqe, request->fd,
			   request->bounced ? request->bounce : to - (offset - start),
			   (unsigned)length, start);
	io_uring_sqe_set_data(sqe, request);
}

static void queue_loose(struct uring *uring, struct request *request, enum loose_stage stage)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);
	const struct read *read = read_of(request);

	request->stage = stage;
	if (stage == OPENING)
		io_uring_prep_openat(sqe, request->fd, read->name, O_RDONLY | O_CLOEXEC | O_NOCTTY,
				     0);
	else if (stage == READING)
		io_uring_prep_read(sqe, request->fd,
				   request->list->destination + read->at + request->done,
				   read->length - request->done, request->done);
	else
		io_uring_prep_close(sqe, request->fd);
	io_uring_sqe_set_data(sqe, request);
}

static void complete_loose(struct uring *uring, struct request *request, int result)
{
	struct read *read = &request->list->reads.at[request->which];

	if (request->stage != CLOSING && result == -EINTR) {
		queue_loose(uring, request, request->stage);
	} else if (request->stage == OPENING && result >= 0) {
		request->fd = result;
		queue_loose(uring, request, READING);
	} else if (request->stage == READING) {
		request->error = MIN(result, 0);
		request->done += (uint32_t)MAX(result, 0);
		queue_loose(uring, request,
			    result < 0 || loose_read_is_done(read, request->done, result)
				    ? CLOSING
				    : READING);
	} else {
		int err = request->stage == OPENING ? result : request->error;

		read->got = err ? err : (int32_t)request->done;
		finish(uring, request, loose_error_is_damage(err) ? 0 : err);
	}
}

static void complete(struct uring *uring, struct request *request, int result)
{
	const struct read *read = read_of(request);
	uint32_t lead = (uint32_t)((read->offset + request->done) & (uring->alignment - 1));
	uint32_t got;

	if (result == -EINTR) {
		queue(uring, request);
		return;
	}
	if (result < 0 || (uint32_t)result <= lead) {
		finish(uring, request, result < 0 ? result : -ENODATA);
		return;
	}
	got = MIN((uint32_t)result - lead, read->length - request->done);
	if (request->bounced)
		memcpy(request->list->destination + read->at + request->done,
		       request->bounce + lead, got);
	request->done += got;
	if (request->done < read->length)
		queue(uring, request);
	else
		finish(uring, request, 0);
}

/* Returns false if the read has to wait for another to finish. */
static bool issue(struct uring *uring, struct read_list *list, size_t which)
{
	const struct read *read = &list->reads.at[which];
	struct request *request = uring->free_requests;
	int fd;

	if (!request || uring->bytes_in_flight >= MAX_BYTES_IN_FLIGHT ||
	    (read->loose && uring->in_flight >= uring->most_loose))
		return false;
	/* Opening the file may block. */
	progress_at(uring->engine.config.progress, read->sample, read->file);
	fd = uring->broken ? uring->broken : fd_cache_pin(uring->engine.config.fds, read->file);
	if (fd == -EAGAIN && uring->in_flight)
		return false;
	if (fd < 0) {
		read_list_complete(list, which, fd);
		return true;
	}
	uring->free_requests = request->next_free;
	uring->in_flight++;
	uring->bytes_in_flight += read->length;
	request->list = list;
	request->which = which;
	request->done = 0;
	request->fd = fd;
	if (read->loose)
		queue_loose(uring, request, OPENING);
	else
		queue(uring, request);
	return true;
}

static void fill_queue(struct uring *uring)
{
	struct read_list *list;

	while ((list = STAILQ_FIRST(&uring->waiting)) && issue(uring, list, list->issued))
		if (++list->issued == list->reads.count)
			STAILQ_REMOVE_HEAD(&uring->waiting, link);
}

static void enter(struct uring *uring, unsigned completions)
{
	int err = io_uring_submit_and_wait(&uring->ring, completions);
	struct io_uring_cqe *cqe;

	while (io_uring_cq_ready(&uring->ring) && io_uring_peek_cqe(&uring->ring, &cqe) == 0) {
		struct request *request = io_uring_cqe_get_data(cqe);
		int result = cqe->res;

		io_uring_cqe_seen(&uring->ring, cqe);
		(read_of(request)->loose ? complete_loose : complete)(uring, request, result);
	}
	if (err >= 0 || err == -EINTR || err == -EAGAIN || err == -EBUSY)
		return;
	uring->broken = err;
	for (unsigned i = 0; i < uring->engine.config.depth; i++)
		if (uring->requests[i].list)
			finish(uring, &uring->requests[i], err);
}

static void start_reads(struct uring *uring)
{
	fill_queue(uring);
	if (uring->in_flight && io_uring_sq_ready(&uring->ring))
		enter(uring, 0);
}

static void uring_submit(struct engine *engine, struct read_list *list)
{
	struct uring *uring = (struct uring *)engine;

	STAILQ_INSERT_TAIL(&uring->waiting, list, link);
	start_reads(uring);
}

static void uring_wait(struct engine *engine, struct read_list *list)
{
	struct uring *uring = (struct uring *)engine;

	while (!read_list_finished(list)) {
		fill_queue(uring);
		/* Each turn is progress, even if what completed was another list's. */
		read_list_await(list, engine->config.progress);
		if (uring->in_flight)
			enter(uring, 1);
	}
	/* Keep the device busy with later lists while the caller works on this one. */
	start_reads(uring);
}

const struct engine_ops engine_uring = { "uring", uring_open, uring_submit, uring_wait,
					 uring_close };
const struct engine_ops engine_direct = { "direct", direct_open, uring_submit, uring_wait,
					  uring_close };
