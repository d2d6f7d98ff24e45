/* The interpreter's side of a zygote and its workers. */
#include "core.h"

#include <malloc.h>

#include "base/cleanup.h"
#include "base/os/process.h"
#include "worker/zygote.h"

/* PyBUF_WRITE, which 3.10's limited API leaves out, though it has the function that takes it. */
#define MEMORYVIEW_WRITABLE 0x200

/* A batch that waits for its slot: what writes it or, once it has had to be written, its bytes. */
struct made_batch {
	PyObject *write;
	uint8_t *copy;
	size_t size;
};

static struct made_batch *latest;
static PyObject *start_producer;
static PyObject *producer;
static struct progress *own_progress;

/* Whatever a user's code raises is sent as a batch, so this is for faults in the sending. */
static int fail_with_exception(int code)
{
	scoped_object PyObject *type = NULL, *value = NULL, *traceback = NULL;
	scoped_object PyObject *text = NULL;
	const char *message;

	PyErr_Fetch(&type, &value, &traceback);
	PyErr_NormalizeException(&type, &value, &traceback);
	text = PyObject_Repr(value);
	message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
	PyErr_Clear();
	return fail(code, "a Python worker failed: %s", message ? message : "for no known reason");
}

/* Threads that the user's code has started may run whenever the worker isn't in Python itself. */
#define WITH_GIL(expression) \
	({ \
		PyGILState_STATE state_ = PyGILState_Ensure(); \
		int result_ = (expression); \
		PyGILState_Release(state_); \
		result_; \
	})

static pid_t fork_interpreter(void)
{
	pid_t pid;
	int cause;

	PyOS_BeforeFork();
	pid = fork();
	cause = errno;
	if (pid == 0)
		PyOS_AfterFork_Child();
	else
		PyOS_AfterFork_Parent();
	errno = cause;
	return pid;
}

static int start_in_python(unsigned worker_id, unsigned workers, int stack_fd)
{
	scoped_object PyObject *faulthandler = PyImport_ImportModule("faulthandler");
	scoped_object PyObject *registered = faulthandler
						     ? PyObject_CallMethod(faulthandler, "register",
									   "iiO", STACK_SIGNAL,
									   stack_fd, Py_False)
						     : NULL;

	own_progress->tells_stack = registered;
	producer = registered ? PyObject_CallFunction(start_producer, "II", worker_id, workers)
			      : NULL;
	return producer ? 0 : fail_with_exception(ECHILD);
}

/* Otherwise each batch's samples go back to the kernel, and the next batch's fault in afresh. */
static void keep_freed_memory(void)
{
#ifdef M_TRIM_THRESHOLD
	mallopt(M_MMAP_THRESHOLD, 32 * MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * MIB);
#endif
}

static int start_worker(unsigned worker_id, unsigned workers, struct progress *progress,
			int stack_fd)
{
	int err;

	own_progress = progress;
	keep_freed_memory();
	err = start_in_python(worker_id, workers, stack_fd);
	PyEval_SaveThread();
	return err;
}

static PyObject *blame_of(const struct external_request *request)
{
	scoped_object PyObject *blamed = PyDict_New();

	for (uint64_t i = 0; blamed && i < request->ticket->blamed; i++) {
		scoped_object PyObject *sample = PyLong_FromLong(request->blamed[i].sample);
		scoped_object PyObject *story =
			text_object(status_phrase((int)request->blamed[i].status).text);

		if (!sample || !story || PyDict_SetItem(blamed, sample, story) < 0)
			return NULL;
	}
	return take(blamed);
}

static int write_in_python(const struct made_batch *batch, uint8_t *to)
{
	scoped_object PyObject *memory =
		PyMemoryView_FromMemory((char *)to, (Py_ssize_t)batch->size, MEMORYVIEW_WRITABLE);
	scoped_object PyObject *done =
		memory ? PyObject_CallFunctionObjArgs(batch->write, memory, NULL) : NULL;

	return done ? 0 : fail_with_exception(ECHILD);
}

/* The user's code may reuse the arrays that it last returned, so they are saved before it runs. */
static int save_latest(void)
{
	struct made_batch *batch = take(latest);
	int err;

	if (!batch)
		return 0;
	batch->copy = aligned_alloc(LAYOUT_ALIGNMENT, align_up(batch->size + 1, LAYOUT_ALIGNMENT));
	err = batch->copy ? write_in_python(batch, batch->copy) : fail_no_memory();
	if (err == 0)
		Py_CLEAR(batch->write);
	return err;
}

/* The producer gives (size, samples, write), or (row, message) for a damaged row. */
static int make_in_python(const struct external_request *request, struct external_result *result)
{
	const struct wire_ticket *ticket = request->ticket;
	PyObject *source = request->batch
				   ? batch_wrap(request->batch)
				   : PyBytes_FromStringAndSize((const char *)request->payload.data,
							       (Py_ssize_t)request->payload.size);
	scoped_object PyObject *made = PyObject_CallFunction(producer, "NkNN", source,
							     ticket->at.step, blame_of(request),
							     PyBool_FromLong(ticket->alone));
	const char *message;
	PyObject *write;

	if (made && PyTuple_Check(made) && PyTuple_Size(made) == 2 &&
	    PyArg_ParseTuple(made, "ks", &result->damaged_row, &message))
		return fail(EBADMSG, "%s", message);
	if (PyErr_Occurred() ||
	    !PyArg_ParseTuple(made, "kkO", &result->size, &result->samples, &write))
		return fail_with_exception(ECHILD);
	result->handle = latest = malloc(sizeof(*latest));
	if (!latest)
		return fail_no_memory();
	*latest = (struct made_batch){ Py_NewRef(write), .size = result->size };
	return 0;
}

static int make_batch(const struct external_request *request, struct external_result *result)
{
	int err = latest ? WITH_GIL(save_latest()) : 0;

	if (err == 0)
		err = WITH_GIL(make_in_python(request, result));
	else
		rf_batch_release(request->batch);
	/* The zygote would too, but one SIGKILL may end them both. */
	zygote_remove_openmp_file(getpid());
	return err;
}

static int write_batch(void *handle, uint8_t *to)
{
	const struct made_batch *batch = handle;

	if (batch->write)
		return WITH_GIL(write_in_python(batch, to));
	memcpy(to, batch->copy, batch->size);
	return 0;
}

static void drop_batch(void *handle)
{
	PyGILState_STATE state = PyGILState_Ensure();
	struct made_batch *batch = handle;

	latest = latest == batch ? NULL : latest;
	Py_XDECREF(batch->write);
	free(batch->copy);
	free(batch);
	PyGILState_Release(state);
}

static PyObject *serve_as_zygote(PyObject *module, PyObject *arguments)
{
	static const struct interpreter interpreter = { fork_interpreter,
							start_worker,
							{ make_batch, write_batch, drop_batch } };
	int socket, interrupt;

	if (!PyArg_ParseTuple(arguments, "iiO", &socket, &interrupt, &start_producer))
		return NULL;
	zygote_serve(socket, interrupt, &interpreter);
	return Py_NewRef(Py_None);
}

static PyObject *absorb_job_signals(PyObject *module, PyObject *unused)
{
	zygote_absorb_job_signals();
	return Py_NewRef(Py_None);
}

static PyObject *note_progress(PyObject *module, PyObject *number)
{
	int64_t sample = PyLong_AsLong(number);

	if (PyErr_Occurred())
		return NULL;
	if (own_progress)
		progress_at(own_progress, sample, NO_FILE);
	return Py_NewRef(Py_None);
}

PyMethodDef worker_functions[] = {
	{ "serve_as_zygote", serve_as_zygote, METH_VARARGS },
	{ "absorb_job_signals", absorb_job_signals, METH_NOARGS },
	{ "progress", note_progress, METH_O },
	{ 0 },
};
