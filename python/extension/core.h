/* ringfeed._core: the C API's objects, as thinly as Python can use them. */
#pragma once

/*
 * The stable ABI, so that one build serves Python 3.10 and later. Don't use Py_RETURN_NONE and its
 * kin: in 3.12's headers they take no reference, which older interpreters need.
 */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <pthread.h>

#include "base/vec.h"
#include "ringfeed.h"

/* Anything smaller is copied, so that a kept label holds no slot. */
#define SMALLEST_VIEW (64L * 1024)

#define scoped_object __attribute__((cleanup(release_object)))

static inline void release_object(PyObject **object)
{
	Py_XDECREF(*object);
}

#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

extern PyType_Spec batch_spec, dataset_spec, epoch_spec, loader_spec, progress_spec;
extern PyTypeObject *batch_type, *loader_type, *progress_type;
extern PyMethodDef descriptor_functions[], openmp_functions[], worker_functions[];

/*
 * Borrows the memory of bytes or of a NumPy array, or NULL for None, since Py_buffer isn't in the
 * stable ABI until 3.11. A failure is -1, with an exception.
 */
int borrow_bytes(PyObject *object, const void **data, size_t *size);

/* The last step of a destructor. It also drops the object's reference to its type. */
void object_free(PyObject *object);

/* Raises what suits a negative errno, with the last error, unless something is raised already. */
PyObject *raise_error(int err);

/* Takes the batch, even on failure. */
PyObject *batch_wrap(struct rf_batch *batch);

/* Releases what a Batch holds, and gives it `batch`, which may be NULL. No array may be over it. */
int batch_refill(PyObject *self, struct rf_batch *batch);

/* How many forks have led to this process. */
extern unsigned long forks;

/* A failure is -1, with an exception. */
int fork_watch(void);

/* Between these, a forked child can read the batch. It may be NULL. */
int fork_keep(const struct rf_batch *batch);
void fork_forget(const struct rf_batch *batch);

/* As Batch.unpack(). */
PyObject *batch_fields(PyObject *self, PyObject *recipe, bool must_copy);

/* The next Batch, or None at an end, or False at the deadline. */
PyObject *loader_fetch(PyObject *object, uint64_t deadline, bool *must_copy);

/* What Loader.next() gives for that. */
PyObject *loader_answer(PyObject *fetched, bool must_copy);

/* What a loader and a dataset share: one call at a time, made without the GIL, and its log. */
struct handle {
	pthread_mutex_t lock;
	pthread_mutex_t
		turnstile; /* keeps a thread that waits in a loop from starving the others */
	_Atomic unsigned long owner;
	PyThreadState *thread; /* the owner's */
	unsigned long forks;   /* that had led to this process when it was last used */
	PyObject *log;
	byte_vec lines; /* a level and a text for each that the call has logged */
};

void handle_init(struct handle *handle, PyObject *log);
void handle_free(struct handle *handle);

/* Has an open log to the handle, and answer signals. */
void handle_lend_callbacks(struct handle *handle, struct rf_options *options);

/*
 * Evaluates `call` with the handle's lock and without the GIL. Gives its result, or -1 with an
 * exception: for a negative errno, or if this thread is already inside.
 */
#define WITH_HANDLE(handle, call) (handle_enter(handle) ? handle_leave(handle, call) : -1)

bool handle_enter(struct handle *handle);
int handle_leave(struct handle *handle, int result);

/* The arguments of an open, which stay valid while the call's own do. */
struct opening {
	struct rf_options options;
	VEC(const char *) sources;
};

/* `settings` maps names to bytes. */
int set_options(struct rf_options *options, PyObject *settings);

/* On failure it still needs freeing. */
int opening_read(struct opening *opening, struct handle *handle, PyObject *sources,
		 PyObject *settings, PyObject *indices, PyObject *weights);
void opening_free(struct opening *opening);

/* Text that may hold a path's bytes. */
PyObject *text_object(const char *text);
