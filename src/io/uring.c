/* The io_uring engines: through the page cache, and with O_DIRECT. */
#include <liburing.h>

#include "base/cleanup.h"
#include "io/engine.h"

/* Past this a deeper queue only adds latency, and bounce buffers add up. */
#define MAX_BYTES_IN_FLIGHT (16 * MIB)

struct request {
	struct transfer transfer; /* first, since it is an entry's data */
	struct request *next_free;
	struct read_list *list;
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
	unsigned descriptors; /* that reads with a method may hold */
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
	uring->descriptors = (unsigned)descriptor_share();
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

static void finish(struct uring *uring, struct request *request, int error)
{
	const struct read *read = request->transfer.read;
	struct read_list *list = take(request->list);

	fd_cache_unpin(uring->engine.config.fds, read->file);
	uring->in_flight--;
	uring->bytes_in_flight -= read->length;
	read_list_complete(list, (size_t)(read - list->reads.at), error);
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
	const struct read *read = request->transfer.read;
	uint64_t offset = read->offset + request->transfer.done;
	uint64_t start = align_down(offset, uring->alignment);
	uint64_t length = align_up(read->offset + read->length, uring->alignment) - start;
	uint8_t *to = read->to + request->transfer.done;
	struct io_uring_sqe *sqe;

	request->bounced = !read->padded && (length != read->length - request->transfer.done ||
					     ((uintptr_t)to & (uring->alignment - 1)));
	if (request->bounced && !reserve_bounce(request, length, uring->alignment)) {
		finish(uring, request, -ENOMEM);
		return;
	}
	sqe = io_uring_get_sqe(&uring->ring);
	io_uring_prep_read(sqe, request->transfer.fd,
			   request->bounced ? request->bounce : to - (offset - start),
			   (unsigned)length, start);
	io_uring_sqe_set_data(sqe, request);
}

static void advance(struct uring *uring, struct request *request, int result)
{
	result = request->list->method->advance(&request->transfer, &uring->ring, result);
	if (result <= 0)
		finish(uring, request, result);
}

static void complete(struct uring *uring, struct request *request, int result)
{
	const struct read *read = request->transfer.read;
	uint32_t lead = (uint32_t)((read->offset + request->transfer.done) &
				   (uring->alignment - 1));
	uint32_t got;

	if (result == -EINTR) {
		queue(uring, request);
		return;
	}
	if (result < 0 || (uint32_t)result <= lead) {
		finish(uring, request, result < 0 ? result : -ENODATA);
		return;
	}
	got = MIN((uint32_t)result - lead, read->length - request->transfer.done);
	if (request->bounced)
		memcpy(read->to + request->transfer.done, request->bounce + lead, got);
	request->transfer.done += got;
	if (request->transfer.done < read->length)
		queue(uring, request);
	else
		finish(uring, request, 0);
}

/* Returns false if the read has to wait for another to finish. */
static bool issue(struct uring *uring, struct read_list *list, size_t which)
{
	struct read *read = &list->reads.at[which];
	struct request *request = uring->free_requests;
	int fd;

	if (!request || uring->bytes_in_flight >= MAX_BYTES_IN_FLIGHT ||
	    (list->method && uring->in_flight >= uring->descriptors))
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
	request->transfer = (struct transfer){ read, fd };
	if (list->method)
		advance(uring, request, 0);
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
		(request->list->method ? advance : complete)(uring, request, result);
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
