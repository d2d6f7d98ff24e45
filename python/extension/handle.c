/* One call at a time on a loader or a dataset, without the GIL, and the log that it leaves. */
#include "core.h"

#include "base/log.h"

static void reset_locks(struct handle *handle)
{
	pthread_mutex_init(&handle->lock, NULL);
	pthread_mutex_init(&handle->turnstile, NULL);
	handle->owner = 0;
	handle->forks = forks;
}

void handle_init(struct handle *handle, PyObject *log)
{
	reset_locks(handle);
	handle->log = Py_NewRef(log);
}

void handle_free(struct handle *handle)
{
	Py_CLEAR(handle->log);
	vec_free(&handle->lines);
}

bool handle_enter(struct handle *handle)
{
	PyThreadState *thread;

	/* Whichever thread held it at a fork doesn't exist here. */
	if (handle->forks != forks)
		reset_locks(handle);
	if (handle->owner == PyThread_get_thread_ident()) {
		PyErr_SetString(PyExc_RuntimeError, "the loader is already in use on this thread");
		return false;
	}
	thread = PyEval_SaveThread();
	pthread_mutex_lock(&handle->turnstile);
	pthread_mutex_lock(&handle->lock);
	pthread_mutex_unlock(&handle->turnstile);
	handle->owner = PyThread_get_thread_ident();
	handle->thread = thread;
	return true;
}

/* Stops at an exception. */
static void pass_on_log(const struct handle *handle, byte_vec *lines)
{
	for (size_t at = 0; at < lines->count && !PyErr_Occurred();
	     at += strlen((char *)lines->at + at + 1) + 2)
		Py_XDECREF(PyObject_CallFunction(handle->log, "iN", lines->at[at],
						 text_object((char *)lines->at + at + 1)));
	vec_free(lines);
}

/* The log runs Python, which may call back in, so it waits until the lock is free. */
int handle_leave(struct handle *handle, int result)
{
	PyThreadState *thread = handle->thread;
	byte_vec lines = handle->lines;
	char cause[MESSAGE_MAX];

	handle->lines = (byte_vec){ 0 };
	handle->owner = 0;
	pthread_mutex_unlock(&handle->lock);
	PyEval_RestoreThread(thread);
	if (lines.count) {
		snprintf(cause, sizeof(cause), "%s", rf_last_error());
		pass_on_log(handle, &lines);
		error_set("%s", cause);
	}
	if (result < 0)
		raise_error(result);
	return PyErr_Occurred() ? -1 : result;
}

static void keep_line(void *context, enum rf_log_level level, const char *message)
{
	byte_vec *lines = &((struct handle *)context)->lines;

	if (vec_reserve(lines, lines->count + strlen(message) + 2) < 0)
		return;
	lines->at[lines->count++] = (uint8_t)level;
	bytes_append(lines, message, strlen(message) + 1);
}

/* Nothing else has the object while it opens, so here Python may run. */
static bool should_cancel(void *context)
{
	struct handle *handle = context;
	PyGILState_STATE state = PyGILState_Ensure();
	bool cancel;

	pass_on_log(handle, &handle->lines);
	cancel = PyErr_Occurred() || PyErr_CheckSignals() < 0;
	PyGILState_Release(state);
	return cancel;
}

void handle_lend_callbacks(struct handle *handle, struct rf_options *options)
{
	options->log = keep_line;
	options->cancel_open = should_cancel;
	options->log_context = options->cancel_context = handle;
}
