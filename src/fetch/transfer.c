/* One job's requests: redirects, checks, retries, and a second attempt beside a slow one. */
#include "base/tree.h"

#include "base/cleanup.h"
#include "fetch/fetcher.h"
#include "fetch/response.h"

#define MAX_REDIRECTS 10
#define TRIES_OF_A_REDIRECT 2
#define MAX_RENEWALS 3
#define MAX_ERROR_BODY (4 * KIB)
#define MAX_LISTING (64 * MIB)

/* A server that ignores ranges sends all that comes before each, so only small files will do. */
#define MAX_WITHOUT_RANGES (16 * MIB)

#define FIRST_BACKOFF (25 * MILLISECOND)
#define MAX_BACKOFF (5 * SECOND)

/* For a host that has never answered, which is most likely mistyped. */
#define PATIENCE_WITH_A_STRANGER (3 * SECOND)

#define TIMES_USUAL_TO_HEDGE 4
#define MIN_TIME_TO_HEDGE (200 * MILLISECOND)
#define FIRST_TIME_TO_HEDGE SECOND
#define MAX_HEDGES 32

#define NOTICE_INTERVAL (30 * SECOND)

/* Where an object's last redirect led. The Hub limits how often it may be asked. */
struct redirect {
	const char *url;
	char *location;
	uint64_t version;     /* of the object */
	uint64_t own_version; /* as that place gives it */
	char text[];
};

struct attempt {
	struct exchange exchange; /* first, for its callbacks to find the rest */
	struct transfer *transfer;
	bool is_live, is_checked, is_hedge;
	bool is_shortcut; /* it went straight to where the last redirect led */
	unsigned redirects;
	unsigned credentials; /* their generation */
	char *location;	      /* after a redirect */
	uint64_t linked_version;
	uint64_t began, progressed_at;
	uint64_t offset; /* in the object, of the next byte */
	byte_vec body;	 /* of an error or a listing */
};

struct transfer {
	struct fetcher *fetcher;
	struct job *job;
	struct attempt attempts[2];
	bool is_hedged;
	unsigned failures, hedges, renewals;
	uint64_t retry_at, progressed_at;

	bool has_ended; /* in a callback, which can free nothing */
	int error;
	char *cause; /* of that, or of the last failure */
};

static struct redirect *find_redirect(const struct fetcher *fetcher, const struct job *job)
{
	struct redirect **node = (struct redirect **)tfind(
		(const void *)&job->url, &fetcher->redirects, compare_leading_texts);

	return node ? *node : NULL;
}

static void forget_redirect(struct fetcher *fetcher, const struct job *job)
{
	struct redirect *redirect = find_redirect(fetcher, job);

	if (!redirect)
		return;
	tdelete(redirect, &fetcher->redirects, compare_leading_texts);
	free(redirect);
}

/* Only for an object that takes several requests. */
static void keep_redirect(const struct attempt *attempt, uint64_t own_version)
{
	const struct job *job = attempt->transfer->job;
	struct fetcher *fetcher = attempt->transfer->fetcher;
	struct redirect *made;

	if (!attempt->redirects || job->item.size == job->item.object_size ||
	    !(made = malloc(sizeof(*made) + strlen(job->url) + strlen(attempt->location) + 2)))
		return;
	*made = (struct redirect){ made->text, NULL, job->item.version, own_version };
	made->location = stpcpy(made->text, job->url) + 1;
	stpcpy(made->location, attempt->location);
	forget_redirect(fetcher, job);
	if (!tsearch(made, &fetcher->redirects, compare_leading_texts))
		free(made);
}

static void note_cause(struct transfer *transfer)
{
	free(transfer->cause);
	transfer->cause = strdup(rf_last_error());
}

static bool conclude(struct transfer *transfer, int err)
{
	if (transfer->has_ended)
		return false;
	transfer->has_ended = true;
	transfer->error = err;
	if (err < 0)
		note_cause(transfer);
	return false;
}

static void end_attempt(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;

	http_forget(transfer->fetcher->http, &attempt->exchange);
	vec_free(&attempt->body);
	free(attempt->location);
	*attempt = (struct attempt){ attempt->exchange, transfer };
	transfer->fetcher->hedges -= transfer->is_hedged;
	transfer->is_hedged = false;
}

void transfer_free(struct fetcher *fetcher, struct job *job)
{
	if (!job->transfer)
		return;
	end_attempt(&job->transfer->attempts[0]);
	end_attempt(&job->transfer->attempts[1]);
	free(job->transfer->cause);
	free(take(job->transfer));
}

static struct service_call call_for(const struct job *job)
{
	return (struct service_call){ job->url, job->secret, job->token,
				      job->item.kind == ITEM_LISTING };
}

static int send_request(struct attempt *attempt)
{
	struct fetcher *fetcher = attempt->transfer->fetcher;
	const struct job *job = attempt->transfer->job;
	scoped(http_request_free) struct http_request request = { .is_hedge = attempt->is_hedge };
	int err = service_make_request(&fetcher->services, call_for(job), attempt->location,
				       &request, &attempt->credentials);

	if (err == 0 && job->item.kind == ITEM_STATUS)
		err = strings_add(&request.headers, "Range: bytes=0-0");
	if (err == 0 && job->item.kind == ITEM_RANGE)
		err = strings_add(&request.headers, "Range: bytes=%lu-%lu",
				  job->item.offset + job->draft->size,
				  job->item.offset + job->item.size - 1);
	if (err < 0 || (err = http_start(fetcher->http, &attempt->exchange, &request)) < 0)
		return fail_within(err, "%s", job->url);
	fetcher->page->figures.requests++;
	attempt->is_live = true;
	attempt->progressed_at = fetcher->now;
	return 0;
}

/* The last error says what failed. Returns as an on_body() that stops. */
static bool retry_later(struct attempt *attempt, uint64_t at_least)
{
	struct transfer *transfer = attempt->transfer;
	const struct fetcher *fetcher = transfer->fetcher;
	uint64_t most = MIN(FIRST_BACKOFF << MIN(transfer->failures, 16),
			    MIN(MAX_BACKOFF, fetcher->limits.give_up / 16));

	note_cause(transfer);
	transfer->failures++;
	transfer->retry_at = MAX(transfer->retry_at,
				 fetcher->now + at_least + most / 2 +
					 now_ns() * 0x9e3779b97f4a7c15 % (most / 2 + 1));
	return false;
}

static bool fail_to_send(struct transfer *transfer, int err)
{
	if (err != -EINPROGRESS)
		return conclude(transfer, err);
	error_set("its credentials haven't come");
	note_cause(transfer);
	transfer->retry_at = transfer->fetcher->now + CREDENTIALS_POLL;
	return false;
}

static void begin_attempt(struct attempt *attempt, bool is_hedge)
{
	struct transfer *transfer = attempt->transfer;
	const struct job *job = transfer->job;
	const struct redirect *redirect = find_redirect(transfer->fetcher, job);
	int err;

	attempt->began = transfer->fetcher->now;
	attempt->is_hedge = is_hedge;
	if (redirect && job->item.kind == ITEM_RANGE && redirect->version == job->item.version &&
	    transfer->failures + transfer->hedges < TRIES_OF_A_REDIRECT)
		attempt->is_shortcut = (attempt->location = strdup(redirect->location));
	if ((err = send_request(attempt)) == 0)
		return;
	fail_to_send(transfer, err);
	end_attempt(attempt);
}

/* 0 if the response has nothing to go by. */
static uint64_t own_version(const struct attempt *attempt)
{
	char *const *headers = attempt->exchange.headers;
	const struct job *job = attempt->transfer->job;
	const char *validator = headers[HEADER_ETAG]
					?: is_web_url(job->url) ? headers[HEADER_LAST_MODIFIED]
								: NULL;

	return validator && *validator ? version_of(validator, job->secret) : 0;
}

static uint64_t object_version(const struct attempt *attempt)
{
	const char *linked = attempt->exchange.headers[HEADER_LINKED_ETAG];

	return attempt->linked_version
		       ?: linked ? version_of(linked, attempt->transfer->job->secret)
				 : own_version(attempt);
}

static bool take_status(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;
	struct job *job = transfer->job;
	uint64_t size = attempt->exchange.status == 416
				? 0
				: response_range(&attempt->exchange).object_size;

	if (size == UNKNOWN_SIZE)
		return conclude(transfer, fail(EIO,
					       "%s: the server doesn't say how large it is, so it "
					       "cannot be read in ranges; download it first",
					       job->url));
	job->size = size;
	job->version = object_version(attempt) ?: transfer->fetcher->page->nonce;
	return conclude(transfer, 0);
}

static int fail_changed(const struct job *job)
{
	return fail(ESTALE, "%s was replaced while it was being read, or since its index was made",
		    job->url);
}

static bool check_range(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;
	const struct job *job = transfer->job;
	const struct redirect *redirect = find_redirect(transfer->fetcher, job);
	struct content_range range = response_range(&attempt->exchange);
	uint64_t version = object_version(attempt);
	bool has_same_size = range.object_size == UNKNOWN_SIZE ||
			     range.object_size == job->item.object_size;

	if (attempt->is_shortcut &&
	    (!redirect || redirect->own_version != own_version(attempt) || !has_same_size)) {
		forget_redirect(transfer->fetcher, job);
		error_set("its redirect led elsewhere");
		return retry_later(attempt, 0);
	}
	/* A gateway's own page can come with status 200. */
	if (!version && range.object_size != job->item.object_size &&
	    (has_same_size || job->item.version != transfer->fetcher->page->nonce)) {
		error_set("an answer that isn't the object");
		return retry_later(attempt, 0);
	}
	if (!has_same_size || (!attempt->is_shortcut && version && version != job->item.version &&
			       version_is_checkable(job->item.version)))
		return conclude(transfer, fail_changed(job));
	if (range.start > job->item.offset + job->draft->size ||
	    job->item.offset - MIN(job->item.offset, range.start) > MAX_WITHOUT_RANGES)
		return conclude(transfer,
				fail(EIO,
				     "%s: the server doesn't send the ranges that it is asked for, "
				     "which a file of over %s needs; download it first",
				     job->url, size_phrase(MAX_WITHOUT_RANGES).text));
	if (!attempt->is_shortcut)
		keep_redirect(attempt, own_version(attempt));
	attempt->offset = range.start;
	return attempt->is_checked = true;
}

/* Two attempts may bring the same bytes, so each adds only what is new. */
static bool take_bytes(struct attempt *attempt, const uint8_t *data, size_t size)
{
	struct transfer *transfer = attempt->transfer;
	const struct job *job = transfer->job;
	uint64_t end = job->item.offset + job->item.size;
	uint64_t known = job->item.offset + job->draft->size - attempt->offset;
	int err;

	attempt->offset += size;
	if (known < size && job->draft->size < job->item.size) {
		err = range_draft_write(job->draft, data + known,
					MIN(size - known, job->item.size - job->draft->size));
		if (err < 0)
			return conclude(transfer, fail_within(err, "%s", job->url));
		transfer->progressed_at = transfer->fetcher->now;
		transfer->failures = 0;
	}
	if (job->draft->size == job->item.size)
		conclude(transfer, 0);
	/* Letting it end by itself keeps the connection. */
	return attempt->offset <= end;
}

static bool on_body(struct exchange *exchange, const void *data, size_t size)
{
	struct attempt *attempt = (struct attempt *)exchange;
	struct transfer *transfer = attempt->transfer;
	enum item_kind kind = transfer->job->item.kind;
	bool is_success = exchange->status / 100 == 2;

	transfer->fetcher->page->figures.bytes += size;
	attempt->progressed_at = transfer->fetcher->now;
	if (transfer->has_ended)
		return false;
	if (is_success && kind == ITEM_STATUS)
		return take_status(attempt) || size == 1;
	if (is_success && kind == ITEM_RANGE)
		return (attempt->is_checked || check_range(attempt)) &&
		       take_bytes(attempt, data, size);
	return attempt->body.count < (is_success ? MAX_LISTING : MAX_ERROR_BODY) &&
	       bytes_append(&attempt->body, data, size) == 0;
}

static bool take_listing(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;
	struct job *job = transfer->job;
	int err = service_read_listing(&transfer->fetcher->services, call_for(job),
				       &attempt->exchange, &attempt->body, &job->body, &job->text);

	job->size = job->body.count;
	return conclude(transfer, err < 0 ? fail_within(err, "%s", job->url) : 0);
}

/* Returns whether the attempt goes on. */
static bool follow_redirect(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;
	const struct job *job = transfer->job;
	const char *linked = attempt->exchange.headers[HEADER_LINKED_ETAG];
	int err;

	if (++attempt->redirects > MAX_REDIRECTS)
		return conclude(transfer, fail(ELOOP, "%s: it redirects in circles", job->url));
	if (linked && !attempt->linked_version)
		attempt->linked_version = version_of(linked, job->secret);
	if (attempt->location && url_scheme(attempt->location) == URL_HTTPS &&
	    url_scheme(attempt->exchange.location) != URL_HTTPS)
		return conclude(transfer, fail(EIO, "%s: " UNSAFE_REDIRECT, job->url));
	free(attempt->location);
	attempt->location = take(attempt->exchange.location);
	http_forget(transfer->fetcher->http, &attempt->exchange);
	attempt->body.count = 0;
	err = send_request(attempt);
	return err == 0 || fail_to_send(transfer, err);
}

static bool take_refusal(struct attempt *attempt)
{
	struct transfer *transfer = attempt->transfer;
	struct services *services = &transfer->fetcher->services;
	const struct exchange *response = &attempt->exchange;
	const struct job *job = transfer->job;
	struct phrase code = response_error_code(response, &attempt->body);
	enum adaptation adaptation;

	error_set("%s", response_phrase(response, code.text).text);
	if (response_is_transient(response, code.text)) {
		transfer->fetcher->extra_transfers /= 2;
		return retry_later(attempt, response_wait(response));
	}
	/* A signed location expires. */
	if (attempt->is_shortcut) {
		forget_redirect(transfer->fetcher, job);
		return retry_later(attempt, 0);
	}
	if (response->status == 416)
		return job->item.kind == ITEM_STATUS ? take_status(attempt)
						     : conclude(transfer, fail_changed(job));
	adaptation = service_adapt(services, call_for(job), response, code.text,
				   attempt->credentials);
	if (adaptation == RENEWAL_IS_FAILING ||
	    (adaptation == WORTH_ANOTHER_TRY && transfer->renewals++ < MAX_RENEWALS)) {
		error_set("%s%s", response_phrase(response, code.text).text,
			  adaptation == RENEWAL_IS_FAILING
				  ? ", and the credentials cannot be renewed"
				  : "");
		return retry_later(attempt, 0);
	}
	return conclude(transfer, response_fail(response, code.text, job->url,
						service_who(services, job->url)));
}

static bool take_failure(struct attempt *attempt, enum http_outcome outcome, const char *why)
{
	struct transfer *transfer = attempt->transfer;
	const struct fetcher *fetcher = transfer->fetcher;

	if (outcome == HTTP_REFUSED)
		return conclude(transfer, fail(ECONNABORTED, "%s: %s", transfer->job->url, why));
	if (outcome == HTTP_UNREACHABLE && !fetcher->page->has_been_answered &&
	    fetcher->now - transfer->progressed_at >= PATIENCE_WITH_A_STRANGER)
		return conclude(transfer, fail(EHOSTUNREACH,
					       "%s: %s; is the address, endpoint or proxy right?",
					       transfer->job->url, why));
	error_set("%s", outcome == HTTP_COMPLETE ? "the response ended early" : why);
	return retry_later(attempt, 0);
}

static void note_time(const struct attempt *attempt)
{
	struct fetcher *fetcher = attempt->transfer->fetcher;
	uint64_t time = MAX(fetcher->now - attempt->began, 1),
		 size = attempt->transfer->job->item.size;

	fetcher->usual_time = fetcher->usual_time ? (15 * fetcher->usual_time + time) / 16 : time;
	fetcher->usual_size = (15 * fetcher->usual_size + size) / 16;
}

static void on_end(struct exchange *exchange, enum http_outcome outcome, const char *why)
{
	struct attempt *attempt = (struct attempt *)exchange;
	struct transfer *transfer = attempt->transfer;
	enum item_kind kind = transfer->job->item.kind;
	long status = exchange->status;
	bool goes_on = false;

	transfer->fetcher->page->has_been_answered |= status != 0;
	if (transfer->has_ended) {
		if (!transfer->error && outcome == HTTP_COMPLETE)
			note_time(attempt);
		end_attempt(attempt);
		return;
	}
	if (status / 100 == 3 && exchange->location && !exchange->headers[HEADER_BUCKET_REGION])
		goes_on = follow_redirect(attempt);
	else if (status >= 300 &&
		 (outcome == HTTP_COMPLETE || attempt->body.count >= MAX_ERROR_BODY))
		take_refusal(attempt);
	else if (outcome == HTTP_COMPLETE && kind != ITEM_RANGE)
		(kind == ITEM_STATUS ? take_status : take_listing)(attempt);
	else if (outcome != HTTP_COMPLETE || attempt->is_checked || check_range(attempt))
		take_failure(attempt, outcome, why);
	if (!goes_on)
		end_attempt(attempt);
}

int transfer_start(struct fetcher *fetcher, struct job *job)
{
	struct transfer *transfer;

	if (!fetcher->http)
		return fail(ELIBACC, "%s", fetcher->why_no_http ?: "out of memory");
	if (!(transfer = job->transfer = calloc(1, sizeof(*transfer))))
		return fail_no_memory();
	*transfer = (struct transfer){ fetcher, job, .progressed_at = fetcher->now };
	for (size_t i = 0; i < ARRAY_SIZE(transfer->attempts); i++)
		transfer->attempts[i] = (struct attempt){ { on_body, on_end }, transfer };
	begin_attempt(transfer->attempts, false);
	if (transfer->has_ended)
		error_set("%s", transfer->cause ?: "out of memory");
	return transfer->error;
}

/* A large item is allowed longer, unless it has come to a stop. Each further hedge waits longer. */
static uint64_t time_to_hedge(const struct attempt *attempt)
{
	const struct transfer *transfer = attempt->transfer;
	const struct fetcher *fetcher = transfer->fetcher;
	uint64_t wait = fetcher->usual_time
				? MAX(TIMES_USUAL_TO_HEDGE * fetcher->usual_time, MIN_TIME_TO_HEDGE)
				: FIRST_TIME_TO_HEDGE;
	uint64_t times = divide_up(transfer->job->item.size, MAX(fetcher->usual_size, SCAN_PIECE));

	wait <<= MIN(transfer->hedges, 8);
	return MIN(attempt->began + wait * MAX(times, 1),
		   attempt->progressed_at + MIN(wait, fetcher->limits.give_up / 16));
}

static bool is_given_up(const struct attempt *attempt)
{
	const struct fetcher *fetcher = attempt->transfer->fetcher;

	return fetcher->now - attempt->progressed_at >= fetcher->limits.give_up / 2;
}

/*
 * Which of two makes room. A server that is silent may be down or only slow, so one attempt is left
 * for long, while the other is renewed often.
 */
static struct attempt *choose_spare(struct transfer *transfer)
{
	struct attempt *one = transfer->attempts, *other = one + 1;
	struct attempt *quieter = one->progressed_at < other->progressed_at ? one : other;
	struct attempt *fresher = quieter == one ? other : one;

	if (!one->is_live || !other->is_live)
		return one->is_live ? other : one;
	return fresher->is_checked || is_given_up(quieter) ? quieter : fresher;
}

static uint64_t hedge_if_slow(struct transfer *transfer)
{
	struct fetcher *fetcher = transfer->fetcher;
	struct attempt *one = transfer->attempts, *other = one + 1;
	uint64_t due = MAX(one->is_live ? time_to_hedge(one) : 0,
			   other->is_live ? time_to_hedge(other) : 0);
	struct attempt *spare = choose_spare(transfer);
	struct attempt *slow = spare == one ? other : one;

	due = MAX(due, transfer->retry_at);
	if (fetcher->now < due)
		return due;
	end_attempt(spare);
	/* With so many slow, the server is, and starting them over would only load it more. */
	if (fetcher->hedges >= MAX_HEDGES) {
		if (!is_given_up(slow))
			return NEVER;
		end_attempt(slow);
	}
	if (!transfer->cause)
		transfer->cause = strdup("no answer");
	transfer->hedges++;
	fetcher->page->figures.hedges++;
	begin_attempt(spare, true);
	transfer->is_hedged = spare->is_live && slow->is_live;
	fetcher->hedges += transfer->is_hedged;
	return fetcher->now;
}

/* What nobody is waiting for yet is tried for as long as it is held. */
static void check_patience(struct transfer *transfer)
{
	struct fetcher *fetcher = transfer->fetcher;
	const struct job *job = transfer->job;
	uint64_t waited = fetcher->now - MAX(transfer->progressed_at, job->asked_at);
	const char *cause = transfer->cause ?: "no answer";

	if (!job->askers.count || waited < fetcher->limits.warn)
		return;
	if (waited >= fetcher->limits.give_up) {
		conclude(transfer,
			 fail(ETIMEDOUT,
			      "%s: %s, for %.3g s (stall_timeout); the server or the network is "
			      "down, or overloaded",
			      job->url, cause, to_seconds(waited)));
	} else if (!fetcher->warned_at || fetcher->now - fetcher->warned_at >= NOTICE_INTERVAL) {
		fetcher_notice(fetcher, "%s: %s, for %.3g s; still trying", job->url, cause,
			       to_seconds(waited));
		fetcher->warned_at = fetcher->now;
	}
}

static uint64_t tend(struct transfer *transfer)
{
	struct fetcher *fetcher = transfer->fetcher;

	check_patience(transfer);
	if (transfer->has_ended) {
		error_set("%s", transfer->cause ?: "out of memory");
		job_end(fetcher, transfer->job, transfer->error);
		return NEVER;
	}
	if (transfer->attempts[0].is_live || transfer->attempts[1].is_live)
		return hedge_if_slow(transfer);
	if (fetcher->now < transfer->retry_at)
		return transfer->retry_at;
	begin_attempt(transfer->attempts, false);
	fetcher->page->figures.retries += transfer->attempts->is_live && transfer->failures;
	return fetcher->now;
}

uint64_t transfers_tend(struct fetcher *fetcher)
{
	uint64_t soonest = NEVER;

	for (struct job *job = TAILQ_FIRST(&fetcher->running[CLASS_TRANSFER]), *next; job;
	     job = next) {
		uint64_t due;

		next = TAILQ_NEXT(job, link);
		due = tend(job->transfer);
		soonest = MIN(soonest, due);
	}
	return soonest;
}
