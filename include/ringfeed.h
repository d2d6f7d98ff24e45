/*
 * ringfeed: batches of training data, read by supervised worker processes into sealed memory.
 *
 * Errors. A function that can fail returns a negative errno, writes no output, and leaves one
 * line naming the cause in rf_last_error(). The library never prints or exits.
 *
 * Threads. One thread at a time may use a loader or a dataset; different ones are independent.
 * Any thread may read or release a batch. Unless `workers` is 0, the library starts no thread,
 * installs no signal handler and never forks in the calling process.
 *
 * Fork. A loader and its batches belong to the process that opened it. A forked child doesn't
 * inherit the batches' memory, and may call only rf_batch_release() and rf_close(), which then
 * leave the parent's loader alone.
 *
 * Later releases. A program keeps working with them, without being rebuilt, if it allows for these:
 * enums gain values, structs gain members at their ends, batches gain fields with names like
 * `__this__`, and a function may fail with an errno that isn't listed. Messages may be reworded.
 */
#ifndef RINGFEED_H
#define RINGFEED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RF_VERSION "0.2.0"

#define RF_API __attribute__((visibility("default")))

/** The version of the library in use, which may be newer than RF_VERSION. */
RF_API const char *rf_version(void);

/** Why this thread's last failed call failed. Valid until the thread's next ringfeed call. */
RF_API const char *rf_last_error(void);

enum rf_dtype {
	RF_BOOL,
	RF_UINT8,
	RF_INT8,
	RF_UINT16,
	RF_INT16,
	RF_UINT32,
	RF_INT32,
	RF_UINT64,
	RF_INT64,
	RF_FLOAT16,
	RF_FLOAT32,
	RF_FLOAT64,
	RF_COMPLEX64,
	RF_COMPLEX128,
	RF_TEXT, /* UTF-8, not NUL-terminated; always ragged */
	RF_BFLOAT16,
};

/** NumPy's name for the type ("text" for RF_TEXT), or NULL if there is no such type. */
RF_API const char *rf_dtype_name(enum rf_dtype dtype);

/** Bytes in one element, or 0 if there is no such type. */
RF_API size_t rf_dtype_size(enum rf_dtype dtype);

/* Options */

/** Asks ringfeed to work a number out. Zero is always a real value. */
#define RF_AUTO (-1)

/** Leaves out a number that is optional. */
#define RF_NONE (-1)

enum rf_last_batch {
	RF_LAST_BATCH_KEEP,
	RF_LAST_BATCH_DISCARD,
	RF_LAST_BATCH_ROLLOVER, /* leftovers open the next epoch */
	RF_LAST_BATCH_PAD,	/* batches are filled with samples whose `__index__` is -1 */
};

enum rf_engine {
	RF_ENGINE_AUTO,
	RF_ENGINE_URING,
	RF_ENGINE_DIRECT, /* io_uring with O_DIRECT */
	RF_ENGINE_PREAD,
	RF_ENGINE_MMAP,
};

enum rf_seal {
	RF_SEAL_RECYCLE, /* memory is refilled after release; only its worker can write it */
	RF_SEAL_STRICT,	 /* new memory for each batch, which nobody can write once delivered */
};

enum rf_bpf {
	RF_BPF_AUTO,
	RF_BPF_ON,
	RF_BPF_OFF,
};

enum rf_on_error {
	RF_ON_ERROR_RAISE,
	RF_ON_ERROR_SKIP,
};

enum rf_record_header {
	RF_RECORD_HEADER_AUTO,
	RF_RECORD_HEADER_IMAGE,
	RF_RECORD_HEADER_NONE,
	RF_RECORD_HEADER_INSIGHTFACE,
	RF_RECORD_HEADER_DETECTION,
};

enum rf_header {
	RF_HEADER_AUTO,
	RF_HEADER_ON,
	RF_HEADER_OFF,
};

enum rf_decimal {
	RF_DECIMAL_POINT,
	RF_DECIMAL_COMMA,
};

enum rf_survey {
	RF_SURVEY_AUTO,
	RF_SURVEY_ALL,
};

enum rf_weigh_by {
	RF_WEIGH_BY_SAMPLES,
	RF_WEIGH_BY_TOKENS,
};

enum rf_log_level {
	RF_LOG_ERROR,
	RF_LOG_WARNING,
	RF_LOG_INFO,
	RF_LOG_DEBUG,
};

/**
 * Receives one line, without a newline and valid only during the call. It runs on the caller's
 * thread, inside an open or next call, and must not call into the same loader.
 */
typedef void rf_log_fn(void *context, enum rf_log_level level, const char *message);

/**
 * Asked, on the caller's thread, after each signal and several times a second while the sources
 * are being opened. True makes the open fail with -EINTR.
 */
typedef bool rf_cancel_fn(void *context);

/**
 * Start with rf_options_init(). Opening copies the options, strings included. ringfeed(1)
 * describes each one. Members are only ever appended.
 */
struct rf_options {
	size_t size;
	rf_log_fn *log; /* NULL discards the log */
	void *log_context;
	rf_cancel_fn *cancel_open; /* if NULL, signals don't interrupt opening */
	void *cancel_context;

	const char *format;    /* NULL detects it from the content */
	const char *fields;    /* comma-separated names; NULL for all */
	const char *dtype;     /* "int64" for a lone field, or "label:int64,weight:float32" */
	const char *cache_dir; /* NULL for $XDG_CACHE_HOME/ringfeed */
	const char *index;     /* a file that `ringfeed index` wrote */
	const char *classes;   /* a folder, a file of names, or comma-separated names */
	const char *root;      /* what a file list's paths count from; NULL for its own folder */
	const char *encoding;  /* of text, as iconv names it; NULL detects UTF-8, -16 and -32 */
	const char *delimiter; /* one character, or "tab"; NULL detects it */
	const char *quote;     /* one character, or "none"; NULL for the double quote */

	const char *state;	  /* from rf_save_state(), to start from */
	const char *pad;	  /* "0", or "0,tags:-1"; NULL leaves lists ragged */
	const char *length_field; /* what buckets, max_tokens and packing measure; NULL finds it */
	const char *weights;	  /* one for each source: "3,1" */
	const char *indices;	  /* a subset: a file of numbers, or "0:1000,1005" */
	const char *sample_weights; /* one for each sample, given likewise; or "balanced" */
	const char *image;	    /* ops: "random_resized_crop(224), flip, normalize(imagenet)" */
	const char *image_field;    /* NULL finds it */
	const char *plugin;	    /* a shared library: see ringfeed_plugin.h */
	const char *plugin_args;
	const char *trace;   /* a file for a Chrome trace; each rank adds its number to the name */
	const char *metrics; /* likewise, for Prometheus text that is kept current */

	/* If not NULL, these stand in for `indices` and `sample_weights`. */
	const int64_t *indices_array;
	size_t indices_count;
	const double *sample_weights_array;
	size_t sample_weights_count;

	uint64_t seed;
	int64_t batch_size;
	int64_t workers;       /* or RF_AUTO; 0 reads in the caller, unsupervised */
	int64_t threads;       /* that share one batch's images in each worker, or RF_AUTO */
	int64_t prefetch;      /* batches made ahead, or RF_AUTO */
	int64_t queue_depth;   /* reads in flight in each worker, or RF_AUTO */
	int64_t max_held;      /* batches that the caller may hold at once */
	int64_t memory;	       /* bytes for all batches, or RF_AUTO */
	int64_t max_errors;    /* samples that may be skipped in one epoch */
	int64_t seq_len;       /* or RF_NONE */
	int64_t stride;	       /* tokens from one window to the next, or RF_AUTO for seq_len */
	int64_t skip_rows;     /* lines above a table's header, or RF_AUTO */
	int64_t rank;	       /* or RF_AUTO, to ask the launcher's environment */
	int64_t world_size;    /* the same; 1 reads everything, whatever the launcher says */
	int64_t epoch;	       /* to start at, unless there is a `state` */
	int64_t shuffle_block; /* bytes, or RF_NONE */
	int64_t pad_multiple;
	int64_t buckets;      /* or RF_NONE */
	int64_t max_tokens;   /* or RF_NONE */
	int64_t window;	      /* samples that buckets and packing regroup at a time */
	double stall_timeout; /* seconds that a worker may spend on one sample */

	enum rf_last_batch last_batch;
	enum rf_engine engine;
	enum rf_seal seal;
	enum rf_bpf bpf;
	enum rf_on_error on_error;
	enum rf_record_header record_header;
	enum rf_dtype token_dtype; /* or RF_AUTO */
	enum rf_header header;
	enum rf_decimal decimal;
	enum rf_survey survey;

	bool shuffle;
	bool ragged_labels;
	bool packing;
	bool submit;	   /* batches come only from rf_submit() */
	bool sample_seeds; /* adds `__seed__` (uint64): random bits fixed by seed, epoch and sample
			    */
	bool writable;	   /* batches may be written to, slowly, which nobody else sees */
	uint8_t reserved[2]; /* left as zeroes */

	enum rf_weigh_by weigh_by; /* what `weights` are shares of */
	uint8_t reserved_2[4];	   /* left as zeroes */

	uint64_t reserved_for_names[64]; /* options that only rf_options_set() sets: "cache_size" */
};

/** For bindings; C callers use rf_options_init(). */
RF_API void rf_options_init_sized(struct rf_options *options, size_t size);

/** Fills in the defaults. */
static inline void rf_options_init(struct rf_options *options)
{
	rf_options_init_sized(options, sizeof(*options));
}

/**
 * Sets an option from text, as the command line would: ("memory", "2G"). Where the member
 * is a string, the options borrow `value`. Returns 0 or -EINVAL.
 */
RF_API int rf_options_set(struct rf_options *options, const char *name, const char *value);

/* Batches */

struct rf_batch;

#define RF_MAX_DIMS 8

/**
 * One field of every sample in a batch, in the host's byte order. The batch owns the struct and
 * all that it points to; the memory is read-only, unless `writable` is set. Members are only ever
 * appended.
 *
 * A dense field is a C-order array of samples, each of the given shape, aligned to 64 bytes.
 * In a ragged field, sample i is lengths[i] bytes at offsets[i] bytes from `data`, aligned to
 * its elements. Ragged samples may have gaps between them.
 */
struct rf_field {
	const char *name;
	const void *data;
	size_t bytes;		 /* the extent of `data` */
	const uint64_t *offsets; /* NULL when dense */
	const uint64_t *lengths; /* NULL when dense */
	enum rf_dtype dtype;
	uint32_t ndim;		     /* of one dense sample: 0 for a scalar, and when ragged */
	uint64_t shape[RF_MAX_DIMS]; /* of one dense sample */
};

/**
 * Where one sample of a dense or ragged field starts. Its size goes to `bytes`, if not NULL.
 * `field` is the batch's own: a copy would lack the members of a later release.
 */
RF_API const void *rf_field_sample(const struct rf_field *field, size_t sample, size_t *bytes);

/** The number of samples. */
RF_API size_t rf_batch_size(const struct rf_batch *batch);

/** The batch's epoch, and its step within that epoch. Both count from 0. */
RF_API uint64_t rf_batch_epoch(const struct rf_batch *batch);
RF_API uint64_t rf_batch_step(const struct rf_batch *batch);

/**
 * A field by name, or NULL. Besides the dataset's fields there is `__index__` (int64), each
 * sample's position in the dataset. With on_error=skip there is also `__substitute__` (bool),
 * true for a sample that stands in for a damaged one, and with `weights` there is `__source__`
 * (int64). Under `packing` these three are ragged, with a value for each document in a row.
 * If `fields` names it, there is `__path__` (text): the file that holds each sample.
 * `pad` and `packing` add the fields that language models take, such as `position_ids`.
 */
RF_API const struct rf_field *rf_batch_field(const struct rf_batch *batch, const char *name);

/** Fields by position; NULL past the last. */
RF_API size_t rf_batch_field_count(const struct rf_batch *batch);
RF_API const struct rf_field *rf_batch_field_at(const struct rf_batch *batch, size_t position);

/**
 * Gives a batch back. Until then it stays valid and unchanged, even after its loader or dataset
 * is closed. Any thread may call this, and it never blocks on the loader. NULL is ignored.
 */
RF_API void rf_batch_release(struct rf_batch *batch);

/* Loaders */

struct rf_loader;

/**
 * Opens a source: a path, a folder of shards, a glob or a brace pattern. `options` may be NULL
 * for the defaults. The caller owns the loader and ends it with rf_close().
 */
RF_API int rf_open(const char *source, const struct rf_options *options, struct rf_loader **loader);

/** Opens several sources. They are read end to end; NAME=PATH sources are joined as fields. */
RF_API int rf_open_sources(const char *const *sources, size_t count,
			   const struct rf_options *options, struct rf_loader **loader);

/**
 * Joins the `ringfeed serve` at a socket, at the start of its next epoch unless `state` is set. The
 * other options that apply are the callbacks, `max_held`, `stall_timeout`, `writable`, `trace` and
 * `metrics`; setting most others is -EINVAL. `options` may be NULL. The result is an ordinary
 * loader, which goes on where it was if the server is restarted within 30 seconds.
 *
 * Every consumer gets every batch. So one of several ranks, going by `rank` and `world_size` or by
 * the launcher, gets -EINVAL unless the server was started for that rank. `world_size` 1 takes any.
 */
RF_API int rf_connect(const char *path, const struct rf_options *options,
		      struct rf_loader **loader);

/**
 * Waits for the next batch, which the caller then holds until rf_batch_release(). Signals don't
 * end the wait.
 *
 * Returns 1 with *batch set, or 0 at the end of an epoch: call again for the next epoch.
 * -ENOBUFS means that the caller holds `max_held` batches or all of `memory`: release one and
 * call again. Any other error is final, comes after every batch before it, and is returned again
 * by later calls.
 */
RF_API int rf_next(struct rf_loader *loader, struct rf_batch **batch);

/**
 * As rf_next(), with two more results that lose nothing: -EAGAIN once `timeout_ms` has passed,
 * and -EINTR when a signal interrupts the wait. 0 doesn't wait; a negative timeout has no limit.
 * With workers=0 the call reads the batch itself, however long that takes.
 */
RF_API int rf_next_timeout(struct rf_loader *loader, struct rf_batch **batch, int timeout_ms);

/**
 * A descriptor for poll() or epoll that is readable when rf_next_timeout(loader, &batch, 0) has
 * work to do, which may still end in -EAGAIN. The loader owns it, and it stays the same until
 * rf_close(). Returns a negative errno on failure.
 */
RF_API int rf_poll_fd(struct rf_loader *loader);

/**
 * Samples in the whole dataset, and this rank's batches in the current epoch. Under `max_tokens` or
 * `packing` the second varies, so the first call in an epoch waits while that is counted, which
 * reads no data. It gives 0 if the loader fails before then.
 */
RF_API uint64_t rf_sample_count(const struct rf_loader *loader);
RF_API uint64_t rf_step_count(const struct rf_loader *loader);

/** The epoch and step of the next batch. */
RF_API uint64_t rf_epoch(const struct rf_loader *loader);
RF_API uint64_t rf_step(const struct rf_loader *loader);

/**
 * Gives the loader's place as a short JSON text, which is the same on every rank and valid until
 * the loader's next call. It counts the batches delivered, less the last `unconsumed` (at most
 * 1024), which a trainer has fetched ahead. It works even after the loader has failed.
 */
RF_API int rf_save_state(struct rf_loader *loader, uint64_t unconsumed, const char **state);

/**
 * Moves to a saved place, at any batch size, world size or worker count. Held batches stay valid.
 * -EINVAL, which leaves the loader where it was, says how the dataset or order differs. The `state`
 * option does the same at opening, before anything is prefetched.
 */
RF_API int rf_load_state(struct rf_loader *loader, const char *state);

/** Moves to the start of an epoch. With `submit` it drops the lists that are still to come. */
RF_API int rf_seek_epoch(struct rf_loader *loader, uint64_t epoch);

/**
 * For a loader opened with `submit`: queues a batch of these samples, copying the list, and never
 * blocks. rf_next() gives the batches in order, and 0 when none is queued. Nothing is sharded.
 */
RF_API int rf_submit(struct rf_loader *loader, const int64_t *indices, size_t count);

/**
 * Totals cover delivered batches; the rest is as of the latest. Members are only appended, and
 * `engine`, `watch` and `bound` may gain values.
 */
struct rf_stats {
	uint64_t batches;
	uint64_t samples;
	uint64_t bytes;	  /* of the records read */
	uint64_t skipped; /* damaged samples that were substituted */

	uint64_t wait_ns;    /* the caller, waiting for a batch */
	uint64_t plan_ns;    /* workers, choosing and locating samples */
	uint64_t slot_ns;    /* workers, creating and sealing memory */
	uint64_t read_ns;    /* workers, reading or waiting for reads */
	uint64_t collate_ns; /* workers, parsing records into fields */

	uint64_t workers;
	uint64_t prefetch; /* lower than the option under memory pressure */
	uint64_t memory_budget;
	uint64_t memory_used;
	uint64_t worker_restarts;
	uint64_t server_restarts;
	int64_t server_pid; /* 0 with workers=0 */

	const char *engine; /* "uring", "direct", "pread" or "mmap" */
	const char *engine_reason;
	const char *watch; /* what watches workers and memory: "bpf", "pidfd" or "none" */
	const char *watch_reason;

	uint64_t rank;
	uint64_t world_size;
	uint64_t threads;
	uint64_t decode_ns; /* workers, in image ops and the plugin: elapsed, not for each thread */

	/* These are worked out only by a call to rf_loader_stats(). */
	uint64_t wait_median_ns; /* for one batch, within 7% */
	uint64_t wait_p99_ns;
	const char *bound;   /* "trainer", "storage", "decoding", "memory", "cpu_quota", "network",
				"server" (a shared one) or "unknown" */
	const char *verdict; /* one sentence: what the loader is bound by, and what to change */

	/* For URLs. These too come from that call, and cover what has been fetched ahead. */
	uint64_t fetched_bytes;
	uint64_t requests;
	uint64_t retries;      /* requests that followed a failure */
	uint64_t cache_hits;   /* ranges that were in the cache */
	uint64_t cache_misses; /* ranges that were fetched */
	uint64_t network_ns;   /* the part of read_ns that workers spent waiting for those */
};

/** The loader owns the result, and updates it in each call for a batch. */
RF_API const struct rf_stats *rf_loader_stats(const struct rf_loader *loader);

/** Ends the loader and its processes, waiting at most 100 ms for them. NULL is ignored. */
RF_API void rf_close(struct rf_loader *loader);

/* Random access */

struct rf_dataset;

/**
 * Opens sources as rf_open() does, for reading in the calling thread. Only the options that
 * describe the data or transform a sample apply, with `seed` and `epoch` for randomness. The caller
 * owns the dataset; a forked child may use its copy.
 */
RF_API int rf_dataset_open(const char *source, const struct rf_options *options,
			   struct rf_dataset **dataset);
RF_API int rf_dataset_open_sources(const char *const *sources, size_t count,
				   const struct rf_options *options, struct rf_dataset **dataset);

RF_API uint64_t rf_dataset_sample_count(const struct rf_dataset *dataset);

/**
 * Reads one sample as a batch of one, which the caller releases. Returns 0, -ERANGE past the
 * end, -EBADMSG for a damaged record, or an I/O error. The dataset stays usable after an error.
 */
RF_API int rf_dataset_read(struct rf_dataset *dataset, uint64_t index, struct rf_batch **batch);

/** NULL is ignored. */
RF_API void rf_dataset_close(struct rf_dataset *dataset);

#ifdef __cplusplus
}
#endif

#endif
