/* Blocking reads on a pool of threads, for where io_uring is blocked. At depth 1, no threads. */
#include <pthread.h>

#include "io/engine.h"

#define MAX_THREADS 32
#define STACK_SIZE (256 * KIB)

struct pool {
	struct engine engine;
	pthread_mutex_t lock; /* guards all below, and the submitted lists */
	pthread_cond_t work_added;
	pthread_cond_t list_finished;
	struct read_queue waiting;
	bool closing;
	unsigned thread_count;
	pthread_t threads[MAX_THREADS];
};

static int read_one(struct fd_cache *fds, const struct read_method *method, struct read *read)
{
	int fd;
	int err;

	/* Other threads hold every descriptor, and will each give one back. */
	while ((fd = fd_cache_pin(fds, read->file)) == -EAGAIN)
		sched_yield();
	if (fd < 0)
		return fd;
	err = method ? method->run(read, fd) : read_fully(fd, read->to, read->length, read->offset);
	fd_cache_unpin(fds, read->file);
	return err;
}

/* Called with the lock held, which it drops while reading. */
static void read_next(struct pool *pool, struct read_list *list)
{
	size_t which = list->issued++;
	struct read read = list->reads.at[which];
	int err;

	if (list->issued == list->reads.count)
		STAILQ_REMOVE(&pool->waiting, list, read_list, link);
	pthread_mutex_unlock(&pool->lock);
	err = read_one(pool->engine.config.fds, list->method, &read);
	pthread_mutex_lock(&pool->lock);
	list->reads.at[which].got = read.got;
	read_list_complete(list, which, err);
	if (read_list_finished(list))
		pthread_cond_signal(&pool->list_finished);
}

static void *serve_reads(void *argument)
{
	struct pool *pool = argument;

	pthread_mutex_lock(&pool->lock);
	while (!pool->closing) {
		if (STAILQ_EMPTY(&pool->waiting))
			pthread_cond_wait(&pool->work_added, &pool->lock);
		else
			read_next(pool, STAILQ_FIRST(&pool->waiting));
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

/* The waiter reads too, so a thread that cannot be started costs only speed. */
static void add_threads(struct pool *pool, size_t wanted)
{
	pthread_attr_t attributes;

	wanted = MIN(wanted, MIN(pool->engine.config.depth - 1, MAX_THREADS));
	if (pool->thread_count >= wanted)
		return;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	while (pool->thread_count < wanted && pthread_create(&pool->threads[pool->thread_count],
							     &attributes, serve_reads, pool) == 0)
		pool->thread_count++;
	pthread_attr_destroy(&attributes);
}

static int pread_open(const struct engine_config *config, struct engine **engine)
{
	struct pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return fail_no_memory();
	pool->engine = (struct engine){ &engine_pread, *config };
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->work_added, NULL);
	pthread_cond_init(&pool->list_finished, NULL);
	STAILQ_INIT(&pool->waiting);
	*engine = &pool->engine;
	return 0;
}

static void pread_submit(struct engine *engine, struct read_list *list)
{
	struct pool *pool = (struct pool *)engine;
	size_t unissued = 0;

	pthread_mutex_lock(&pool->lock);
	STAILQ_INSERT_TAIL(&pool->waiting, list, link);
	STAILQ_FOREACH (list, &pool->waiting, link)
		unissued += list->reads.count - list->issued;
	add_threads(pool, unissued - 1);
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_broadcast(&pool->work_added);
}

static void pread_wait(struct engine *engine, struct read_list *list)
{
	struct pool *pool = (struct pool *)engine;

	pthread_mutex_lock(&pool->lock);
	read_list_await(list, engine->config.progress);
	while (list->issued < list->reads.count)
		read_next(pool, list);
	while (!read_list_finished(list))
		pthread_cond_wait(&pool->list_finished, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
}

static void pread_close(struct engine *engine)
{
	struct pool *pool = (struct pool *)engine;

	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_broadcast(&pool->work_added);
	for (unsigned i = 0; i < pool->thread_count; i++)
		pthread_join(pool->threads[i], NULL);
	pthread_cond_destroy(&pool->work_added);
	pthread_cond_destroy(&pool->list_finished);
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

const struct engine_ops engine_pread = { "pread", pread_open, pread_submit, pread_wait,
					 pread_close };
