/* What has been asked for: finding it in the cache, waiting for its turn, and answering. */
#include "base/tree.h"
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "fetch/fetcher.h"
#include "io/file.h"

/* What is waited for may use twice as many. Small ranges that come too late earn more. */
#define TRANSFERS_AHEAD 64
#define MAX_EXTRA_TRANSFERS 192
#define BYTES_IN_FLIGHT (64 * MIB)
#define DESCRIPTORS_FOR_A_TRANSFER 32

#define LOOK_AGAIN (2 * MILLISECOND)

/* Another fetcher that takes longer than this over an item may be stopped, or far from the server.
 */
#define PEER_PATIENCE (5 * SECOND)
#define PEER_BYTES_A_SECOND (4 * MIB)

#define MAX_HELD_IN_MEMORY (512 * MIB)
#define MAX_STATUSES_KEPT 65536

static int compare_keys(const void *left, const void *right)
{
	const byte_vec *a = left, *b = right;

	return compare_runs((const char *)a->at, a->count, (const char *)b->at, b->count);
}

static enum job_class class_of(const struct job *job)
{
	return job->item.kind == ITEM_UNPACKED || job->item.kind == ITEM_ROWS ? CLASS_DECODING
									      : CLASS_TRANSFER;
}

static uint64_t hash_of(const struct job *job)
{
	return cache_hash_number(job->key.at, job->key.count);
}

static void move(struct fetcher *fetcher, struct job *job, enum job_state state)
{
	enum job_class class = class_of(job);
	bool was_deferred = job->state == JOB_DEFERRED;

	if (job->list)
		TAILQ_REMOVE(job->list, job, link);
	fetcher->running_count[class] += (state == JOB_RUNNING) - (job->state == JOB_RUNNING);
	job->state = state;
	job->list = state == JOB_RUNNING    ? &fetcher->running[class]
		    : state == JOB_DEFERRED ? &fetcher->deferred
		    : state != JOB_QUEUED   ? NULL
		    : job->askers.count	    ? &fetcher->urgent[class]
					    : &fetcher->ahead[class];
	if (job->list && was_deferred)
		TAILQ_INSERT_HEAD(job->list, job, link);
	else if (job->list)
		TAILQ_INSERT_TAIL(job->list, job, link);
}

static void stop_work(struct fetcher *fetcher, struct job *job)
{
	transfer_free(fetcher, job);
	if (job->draft)
		range_draft_close(job->draft);
	free(take(job->draft));
	if (job->has_claim)
		claims_end_work(&fetcher->cache.claims, hash_of(job));
	job->has_claim = false;
}

static void forget_result(struct fetcher *fetcher, struct job *job)
{
	fetcher->bytes_in_memory -= job->is_in_memory ? job->size : 0;
	job->is_in_memory = false;
	job->error = 0;
	job->deferred_at = 0;
	close_fd(&job->fd);
	vec_free(&job->body);
	free(take(job->text));
	move(fetcher, job, JOB_IDLE);
}

/* Workers that open the dataset again then see what their server saw, and send no request. */
static bool is_remembered(const struct fetcher *fetcher, const struct job *job)
{
	return job->state == JOB_DONE && job_is_metadata(job) &&
	       (job->item.kind == ITEM_LISTING || fetcher->statuses_kept <= MAX_STATUSES_KEPT);
}

static void free_if_unwanted(struct fetcher *fetcher, struct job *job)
{
	if (job->askers.count || job->holds || is_remembered(fetcher, job))
		return;
	if (job->decoding) {
		decoding_cancel(job);
		return;
	}
	stop_work(fetcher, job);
	forget_result(fetcher, job);
	tdelete(job, &fetcher->jobs_by_key, compare_keys);
	vec_free(&job->key);
	vec_free(&job->askers);
	free(job->secret);
	free(job);
}

static void answer(const struct job *job, struct asker asker)
{
	struct remote_reply reply = { asker.id, job->error, job->size, job->version };
	bool is_listing = job->item.kind == ITEM_LISTING && !job->error;
	scoped_fd int page = is_listing ? memfd_make("ringfeed-listing", 0) : -1;

	if (is_listing && (page < 0 || write_fully(page, job->body.at, job->body.count) < 0))
		client_reply(asker.client, (struct remote_reply){ asker.id, -ENOMEM },
			     "out of memory", -1);
	else
		client_reply(asker.client, reply, job->text ?: "", is_listing ? page : job->fd);
}

static void answer_all(struct job *job)
{
	vec_each (asker, &job->askers) {
		struct job **entry = asker->client->asked.at;

		answer(job, *asker);
		while (*entry != job)
			entry++;
		vec_remove(&asker->client->asked, entry);
	}
	job->askers.count = 0;
}

static int take_draft(struct fetcher *fetcher, struct job *job)
{
	if ((job->fd = range_draft_finish(job->draft)) < 0)
		return take_fd(&job->fd);
	job->size = job->draft->size;
	job->is_in_memory = !job->draft->is_in_cache;
	fetcher->bytes_in_memory += job->is_in_memory ? job->size : 0;
	if (!job->is_in_memory || job->keeping != KEEP_IF_POSSIBLE)
		return 0;
	fetcher->page->figures.uncached++;
	if (fetcher->page->figures.uncached > TRANSFERS_AHEAD && !fetcher->has_said_cache_is_full) {
		fetcher_notice(
			fetcher,
			"the cache, %s, is full of what is in use, so some data is fetched more "
			"than once; raise cache_size",
			fetcher->cache.folder);
		fetcher->has_said_cache_is_full = true;
	}
	return 0;
}

void job_end(struct fetcher *fetcher, struct job *job, int err)
{
	bool is_final = err == 0 || (job_is_metadata(job) && (err == -ENOENT || err == -EACCES));

	if (err == 0 && job->draft && (err = take_draft(fetcher, job)) < 0)
		is_final = false;
	job->error = err;
	if (err < 0) {
		free(job->text);
		job->text = strdup(rf_last_error());
	}
	stop_work(fetcher, job);
	move(fetcher, job, JOB_DONE);
	fetcher->statuses_kept += job->item.kind == ITEM_STATUS;
	fetcher->extra_transfers += job->holds && job->askers.count &&
				    fetcher->extra_transfers < MAX_EXTRA_TRANSFERS;
	/* One that was cancelled may have been asked for again since. */
	if (err == -EINTR && (job->askers.count || job->holds)) {
		forget_result(fetcher, job);
		move(fetcher, job, JOB_QUEUED);
		return;
	}
	answer_all(job);
	if (!is_final || (job->is_in_memory && fetcher->bytes_in_memory > MAX_HELD_IN_MEMORY))
		forget_result(fetcher, job);
	free_if_unwanted(fetcher, job);
}

static int make_key(const struct remote_item *item, const char *url, const char *token,
		    byte_vec *key)
{
	return bytes_append(key, item, sizeof(*item))
		       ?: bytes_append(key, url, strlen(url) + 1)
		       ?: bytes_append(key, token, strlen(token) + 1);
}

static bool find_in_cache(struct fetcher *fetcher, struct job *job)
{
	if (job_is_metadata(job) ||
	    (job->fd = range_get(&fetcher->cache, &job->key, &job->size)) < 0)
		return false;
	fetcher->page->figures.hits += job->keeping == KEEP_IF_POSSIBLE;
	if (job->keeping == KEEP_IF_POSSIBLE && !job->askers.count)
		posix_fadvise(job->fd, 0, 0, POSIX_FADV_WILLNEED);
	return true;
}

/* As far as the pieces that a scan left in the cache reach. */
static int copy_scanned(struct fetcher *fetcher, struct job *job)
{
	struct remote_item piece = job->item;
	scoped_free uint8_t *buffer = NULL;
	int err = 0;

	while (err == 0 && job->draft->size < job->item.size) {
		uint64_t offset = job->item.offset + job->draft->size, size, length;
		scoped(bytes_free) byte_vec key = { 0 };
		scoped_fd int fd = -1;

		piece.offset = align_down(offset, SCAN_PIECE);
		piece.size = MIN(SCAN_PIECE, piece.object_size - piece.offset);
		length = MIN(piece.offset + piece.size - offset, job->item.size - job->draft->size);
		if (make_key(&piece, job->url, "", &key) < 0 ||
		    (fd = range_get(&fetcher->cache, &key, &size)) < 0 ||
		    !(buffer = buffer ?: malloc(SCAN_PIECE)) ||
		    read_fully(fd, buffer, length, offset - piece.offset) < 0)
			break;
		err = range_draft_write(job->draft, buffer, length);
		fetcher->page->heartbeats++;
	}
	return err;
}

static bool defers_to_peer(struct fetcher *fetcher, struct job *job)
{
	if (job_is_metadata(job) || job->keeping == KEEP_NEVER)
		return false;
	job->has_claim = claims_take_work(&fetcher->cache.claims, hash_of(job));
	job->deferred_at = job->deferred_at ?: fetcher->now;
	return !job->has_claim &&
	       fetcher->now - job->deferred_at <
		       PEER_PATIENCE + job->item.size / PEER_BYTES_A_SECOND * SECOND;
}

/* Returns 1 if the job is done already. */
static int begin_work(struct fetcher *fetcher, struct job *job)
{
	int err;

	if (job_is_metadata(job))
		return transfer_start(fetcher, job);
	if (find_in_cache(fetcher, job))
		return 1;
	if (!(job->draft = malloc(sizeof(*job->draft))))
		return fail_no_memory();
	err = range_draft_open(job->draft, &fetcher->space, &job->key,
			       job->item.kind == ITEM_RANGE ? job->item.size : job->expected_size,
			       job->keeping, !job->askers.count);
	if (err < 0 || (job->item.kind == ITEM_RANGE && (err = copy_scanned(fetcher, job)) < 0))
		return err;
	if (job->item.kind == ITEM_RANGE && job->draft->size == job->item.size) {
		fetcher->page->figures.hits += job->keeping == KEEP_IF_POSSIBLE;
		return 1;
	}
	fetcher->page->figures.misses += job->keeping == KEEP_IF_POSSIBLE;
	return job->item.kind == ITEM_RANGE ? transfer_start(fetcher, job)
					    : decoding_start(fetcher, job);
}

/* Returns false if it has to wait for room in the cache. */
static bool start(struct fetcher *fetcher, struct job *job)
{
	int result;

	if (defers_to_peer(fetcher, job)) {
		move(fetcher, job, JOB_DEFERRED);
		return true;
	}
	result = begin_work(fetcher, job);
	if (result == -ENOSPC && !job->askers.count) {
		stop_work(fetcher, job);
		job->deferred_at = 0;
		return false;
	}
	move(fetcher, job, JOB_RUNNING);
	if (result)
		job_end(fetcher, job, MIN(result, 0));
	return true;
}

static bool may_start(const struct fetcher *fetcher, const struct job *job)
{
	uint64_t most = CLAMP(BYTES_IN_FLIGHT / MAX(job->item.size, 1), TRANSFERS_AHEAD,
			      TRANSFERS_AHEAD + fetcher->extra_transfers);

	if (class_of(job) == CLASS_DECODING)
		return decoding_has_room(fetcher, job);
	most = CLAMP(fetcher->descriptors / DESCRIPTORS_FOR_A_TRANSFER, 1, most);
	return fetcher->running_count[CLASS_TRANSFER] < most * (job->askers.count ? 2 : 1);
}

static void look_at_deferred(struct fetcher *fetcher)
{
	for (struct job *job = TAILQ_FIRST(&fetcher->deferred), *next; job; job = next) {
		next = TAILQ_NEXT(job, link);
		if (find_in_cache(fetcher, job))
			job_end(fetcher, job, 0);
		else if (!defers_to_peer(fetcher, job))
			move(fetcher, job, JOB_QUEUED);
	}
	fetcher->look_at_deferred = fetcher->now + LOOK_AGAIN;
}

uint64_t jobs_advance(struct fetcher *fetcher)
{
	struct job *job;

	if (fetcher->now >= fetcher->look_at_deferred)
		look_at_deferred(fetcher);
	for (size_t class = 0; class < JOB_CLASSES; class++) {
		while ((job = TAILQ_FIRST(&fetcher->urgent[class])) && may_start(fetcher, job) &&
		       start(fetcher, job))
			fetcher->page->heartbeats++;
		while (!job && fetcher->now >= fetcher->start_ahead_at &&
		       (job = TAILQ_FIRST(&fetcher->ahead[class])) && may_start(fetcher, job)) {
			if (!start(fetcher, job))
				fetcher->start_ahead_at = fetcher->now + 5 * LOOK_AGAIN;
			job = NULL;
		}
	}
	return MIN(TAILQ_EMPTY(&fetcher->deferred) ? NEVER : fetcher->look_at_deferred,
		   fetcher->start_ahead_at > fetcher->now ? fetcher->start_ahead_at : NEVER);
}

static struct job *find_or_add(struct fetcher *fetcher, const struct remote_request *request,
			       const char *const strings[3])
{
	scoped_free struct job *made = calloc(1, sizeof(*made));
	struct job **node = NULL;

	if (!made)
		return NULL;
	if (make_key(&request->item, strings[0], strings[2], &made->key) == 0 &&
	    (made->secret = strdup(strings[1])))
		node = (struct job **)tsearch(made, &fetcher->jobs_by_key, compare_keys);
	if (!node || *node != made) {
		vec_free(&made->key);
		free(made->secret);
		return node ? *node : NULL;
	}
	made->item = request->item;
	made->url = (const char *)made->key.at + sizeof(made->item);
	made->token = made->url + strlen(made->url) + 1;
	made->expected_size = request->expected_size;
	made->fd = -1;
	return take(made);
}

static void release(struct fetcher *fetcher, struct job **hold)
{
	struct job *job = take(*hold);

	if (!job)
		return;
	job->holds--;
	free_if_unwanted(fetcher, job);
}

static int add_hold(struct fetcher *fetcher, struct client *client, uint64_t id, struct job *job)
{
	while (client->holds.count <= id)
		if (vec_push(&client->holds, NULL) < 0)
			return -ENOMEM;
	job->holds++;
	release(fetcher, &client->holds.at[id]);
	client->holds.at[id] = job;
	return 0;
}

static int add_asker(struct fetcher *fetcher, struct client *client, uint64_t id, struct job *job)
{
	if (vec_reserve(&client->asked, client->asked.count + 1) < 0 ||
	    vec_push(&job->askers, (struct asker){ client, id }) < 0)
		return -ENOMEM;
	client->asked.at[client->asked.count++] = job;
	job->asked_at = job->askers.count == 1 ? fetcher->now : job->asked_at;
	if (job->state == JOB_QUEUED && job->askers.count == 1)
		move(fetcher, job, JOB_QUEUED);
	return 0;
}

int jobs_take_request(struct fetcher *fetcher, struct client *client,
		      const struct remote_request *request, const char *const strings[3])
{
	const struct remote_item *item = &request->item;
	struct job *job;
	int err;

	if (request->verb == VERB_RELEASE) {
		if (request->id < client->holds.count)
			release(fetcher, &client->holds.at[request->id]);
		return 0;
	}
	if (request->verb > VERB_HOLD || item->kind > ITEM_LISTING || !is_url(strings[0]) ||
	    !range_fits(item->offset, item->size, item->object_size) ||
	    (request->verb == VERB_HOLD && request->id >= MAX_HOLDS_AHEAD))
		return -EPROTO;
	if (!(job = find_or_add(fetcher, request, strings)))
		return -ENOMEM;
	if (job->state < JOB_RUNNING)
		job->keeping = MAX(job->keeping, request->verb == VERB_PASS   ? KEEP_NEVER
						 : request->verb == VERB_SCAN ? KEEP_IF_SPARE
									      : KEEP_IF_POSSIBLE);
	err = (request->verb == VERB_HOLD ? add_hold : add_asker)(fetcher, client, request->id,
								  job);
	if (err == 0 && job->state == JOB_IDLE)
		move(fetcher, job, find_in_cache(fetcher, job) ? JOB_DONE : JOB_QUEUED);
	if (job->state == JOB_DONE)
		answer_all(job);
	free_if_unwanted(fetcher, job);
	return err;
}

void jobs_forget_client(struct fetcher *fetcher, struct client *client)
{
	vec_each (job, &client->asked) {
		struct asker *asker = (*job)->askers.at;

		while (asker->client != client)
			asker++;
		vec_remove(&(*job)->askers, asker);
		if ((*job)->state == JOB_QUEUED && !(*job)->askers.count)
			move(fetcher, *job, JOB_QUEUED);
		free_if_unwanted(fetcher, *job);
	}
	vec_each (hold, &client->holds)
		release(fetcher, hold);
	vec_free(&client->asked);
	vec_free(&client->holds);
}
