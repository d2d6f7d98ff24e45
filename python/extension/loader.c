#include "core.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "client/loader.h"

/* A signal may land on another thread, and then only looking finds it. */
#define LONGEST_WAIT_MS 50

/* Besides rf_next()'s 0 and 1: a timeout or a signal, neither of which is an exception. */
#define NOT_YET 2

#define WITH_LOADER(self, call) \
	WITH_HANDLE(&(self)->handle, (self)->loader ? (call) : fail(EINVAL, "the loader is closed"))

struct loader_object {
	PyObject ob_base;
	struct handle handle;
	struct rf_loader *loader;
	PyObject *connect;
	struct rf_batch *undelivered; /* it arrived together with an exception */
};

/* Failing would end the loader, so an exception from a signal handler waits for another try. */
static int connect_zygote(void *context)
{
	PyGILState_STATE state = PyGILState_Ensure();
	PyObject *socket = PyErr_Occurred() ? NULL : PyObject_CallNoArgs(context);
	PyObject *type, *value, *traceback;
	int fd;

	PyErr_Fetch(&type, &value, &traceback);
	if (!socket)
		socket = PyObject_CallNoArgs(context);
	fd = socket ? (int)PyLong_AsLong(socket) : -1;
	Py_XDECREF(socket);
	if (type)
		PyErr_Restore(type, value, traceback);
	PyGILState_Release(state);
	return fd >= 0 ? fd : fail(ECHILD, "the Python workers couldn't be started");
}

static int open_loader(struct loader_object *self, struct opening *opening, const char *server)
{
	struct zygote_source zygote = { self->connect == Py_None ? NULL : connect_zygote,
					self->connect };

	opening->options.writable = true;
	if (server)
		return rf_connect(server, &opening->options, &self->loader);
	return loader_open(opening->sources.at, opening->sources.count, &opening->options, zygote,
			   &self->loader);
}

static PyObject *loader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	scoped(opening_free) struct opening opening = { 0 };
	PyObject *sources, *settings, *log, *indices, *weights, *connect;
	scoped_object PyObject *made = NULL;
	struct loader_object *self;
	const char *server;

	if (!PyArg_ParseTuple(arguments, "O!O!OOOO", &PyTuple_Type, &sources, &PyDict_Type,
			      &settings, &log, &indices, &weights, &connect) ||
	    !(made = PyType_GenericAlloc(type, 0)))
		return NULL;
	self = (struct loader_object *)made;
	self->connect = Py_NewRef(connect);
	server = PyBytes_Check(connect) ? PyBytes_AsString(connect) : NULL;
	handle_init(&self->handle, log);
	if (opening_read(&opening, &self->handle, sources, settings, indices, weights) < 0 ||
	    WITH_HANDLE(&self->handle, open_loader(self, &opening, server)) < 0)
		return NULL;
	return take(made);
}

static PyObject *loader_close(PyObject *object, PyObject *unused)
{
	struct loader_object *self = (struct loader_object *)object;

	if (!handle_enter(&self->handle))
		return NULL;
	rf_close(take(self->loader));
	return handle_leave(&self->handle, 0) < 0 ? NULL : Py_NewRef(Py_None);
}

static int loader_traverse(PyObject *object, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE(object));
	Py_VISIT(((struct loader_object *)object)->connect);
	return 0;
}

static void loader_dealloc(PyObject *object)
{
	struct loader_object *self = (struct loader_object *)object;
	PyThreadState *thread;

	PyObject_GC_UnTrack(object);
	thread = PyEval_SaveThread();
	rf_batch_release(self->undelivered);
	rf_close(self->loader);
	PyEval_RestoreThread(thread);
	Py_XDECREF(self->connect);
	handle_free(&self->handle);
	object_free(object);
}

/* Crowded means that the batch has to be copied and let go, or a later one might find no room. */
static bool is_crowded(struct rf_loader *loader)
{
	const struct rf_stats *stats = &loader->stats;
	bool holds_much;

	pthread_mutex_lock(&loader->slot_map->lock);
	holds_much = loader->slot_map->held >= (uint64_t)loader->options.max_held ||
		     loader->slot_map->held_bytes > stats->memory_budget / 2;
	pthread_mutex_unlock(&loader->slot_map->lock);
	/* Other trainers may be keeping batches too. */
	return holds_much ||
	       (loader->feed == &feed_shared && stats->memory_used > stats->memory_budget / 2);
}

static int wait_briefly(struct rf_loader *loader, uint64_t deadline, struct rf_batch **batch,
			bool *must_copy)
{
	int left_ms = deadline == NEVER ? LONGEST_WAIT_MS : milliseconds_until(deadline);
	int result = rf_next_timeout(loader, batch, MIN(left_ms, LONGEST_WAIT_MS));

	*must_copy = result > 0 && is_crowded(loader);
	return result == -EAGAIN || result == -EINTR ? NOT_YET : result;
}

PyObject *loader_fetch(PyObject *object, uint64_t deadline, bool *must_copy)
{
	struct loader_object *self = (struct loader_object *)object;
	struct rf_batch *batch = NULL;
	int result;

	*must_copy = true;
	if (self->undelivered)
		return batch_wrap(take(self->undelivered));
	do {
		if (PyErr_CheckSignals() < 0)
			return NULL;
		result = WITH_LOADER(self, wait_briefly(self->loader, deadline, &batch, must_copy));
	} while (result == NOT_YET && now_ns() < deadline);
	if (result < 0) {
		rf_batch_release(self->undelivered);
		self->undelivered = batch;
		return NULL;
	}
	if (result == NOT_YET)
		return Py_NewRef(Py_False);
	return result ? batch_wrap(batch) : Py_NewRef(Py_None);
}

PyObject *loader_answer(PyObject *fetched, bool must_copy)
{
	return Py_IS_TYPE(fetched, batch_type)
		       ? PyTuple_Pack(2, fetched, must_copy ? Py_True : Py_False)
		       : Py_NewRef(fetched);
}

static PyObject *loader_next(PyObject *self, PyObject *timeout)
{
	double seconds = PyFloat_AsDouble(timeout);
	scoped_object PyObject *fetched = NULL;
	uint64_t deadline;
	bool must_copy;

	if (PyErr_Occurred())
		return NULL;
	deadline = seconds < 0 ? NEVER : now_ns() + (uint64_t)(MIN(seconds, 1e9) * (double)SECOND);
	fetched = loader_fetch(self, deadline, &must_copy);
	return fetched ? loader_answer(fetched, must_copy) : NULL;
}

static PyObject *loader_replace_row(PyObject *object, PyObject *arguments)
{
	struct loader_object *self = (struct loader_object *)object;
	struct rf_batch *remade = NULL;
	const char *cause;
	PyObject *batch;
	size_t row;
	int result;

	if (!PyArg_ParseTuple(arguments, "O!ks", batch_type, &batch, &row, &cause))
		return NULL;
	batch_refill(batch, NULL);
	error_set("%s", cause);
	result = WITH_LOADER(self, loader_refuse_row(self->loader, row)
					   ?: rf_next(self->loader, &remade));
	if (batch_refill(batch, remade) < 0)
		return PyErr_NoMemory();
	return result < 0 ? NULL : Py_NewRef(Py_None);
}

static int copy_state(struct rf_loader *loader, uint64_t consumed, char copy[STATE_MAX])
{
	uint64_t delivered = loader->delivered_since_move;
	const char *state;
	int err = rf_save_state(loader, delivered - MIN(consumed, delivered), &state);

	if (err == 0)
		snprintf(copy, STATE_MAX, "%s", state);
	return err;
}

static PyObject *loader_save_state(PyObject *object, PyObject *count)
{
	struct loader_object *self = (struct loader_object *)object;
	uint64_t consumed = PyLong_AsUnsignedLong(count);
	char state[STATE_MAX];

	if (PyErr_Occurred() || WITH_LOADER(self, copy_state(self->loader, consumed, state)) < 0)
		return NULL;
	return text_object(state);
}

static PyObject *none_once_moved(struct loader_object *self)
{
	rf_batch_release(take(self->undelivered));
	return Py_NewRef(Py_None);
}

static PyObject *loader_load_state(PyObject *object, PyObject *text)
{
	struct loader_object *self = (struct loader_object *)object;
	const char *state = PyUnicode_AsUTF8AndSize(text, NULL);

	if (!state || WITH_LOADER(self, rf_load_state(self->loader, state)) < 0)
		return NULL;
	return none_once_moved(self);
}

static PyObject *loader_seek_epoch(PyObject *object, PyObject *number)
{
	struct loader_object *self = (struct loader_object *)object;
	uint64_t epoch = PyLong_AsUnsignedLong(number);

	if (PyErr_Occurred() || WITH_LOADER(self, rf_seek_epoch(self->loader, epoch)) < 0)
		return NULL;
	return none_once_moved(self);
}

static PyObject *loader_steps(PyObject *object, PyObject *arguments)
{
	struct loader_object *self = (struct loader_object *)object;
	int from_start, result = 0;
	uint64_t epoch, steps = 0;

	if (!PyArg_ParseTuple(arguments, "kp", &epoch, &from_start))
		return NULL;
	while (result == 0 && PyErr_CheckSignals() == 0) {
		uint64_t deadline = now_ns() + LONGEST_WAIT_MS * MILLISECOND;

		result = WITH_LOADER(self, loader_count_steps(self->loader, epoch, from_start,
							      deadline, &steps));
	}
	return result > 0 ? PyLong_FromUnsignedLong(steps) : NULL;
}

static int accept_any_order(struct rf_loader *loader)
{
	loader->any_order = true;
	return rf_seek_epoch(loader, 0);
}

static PyObject *loader_accept_any_order(PyObject *object, PyObject *unused)
{
	struct loader_object *self = (struct loader_object *)object;

	return WITH_LOADER(self, accept_any_order(self->loader)) < 0 ? NULL : none_once_moved(self);
}

static int submit(struct rf_loader *loader, int worker, const void *payload, size_t size)
{
	return loader->samples ? rf_submit(loader, payload, size / sizeof(int64_t))
			       : loader_submit(loader, TICKET_OPAQUE, worker, payload, size);
}

static PyObject *loader_submit_ticket(PyObject *object, PyObject *arguments)
{
	struct loader_object *self = (struct loader_object *)object;
	int err, worker = ANY_WORKER;
	const void *payload;
	PyObject *ticket;
	size_t size;

	if (!PyArg_ParseTuple(arguments, "O|i", &ticket, &worker) ||
	    borrow_bytes(ticket, &payload, &size) < 0)
		return NULL;
	err = WITH_LOADER(self, submit(self->loader, worker, payload, size));
	return err < 0 ? NULL : Py_NewRef(Py_None);
}

static int copy_place(const struct rf_loader *loader, uint64_t copy[5])
{
	const uint64_t place[] = { rf_epoch(loader), rf_step(loader), loader->next_steps,
				   rf_sample_count(loader), loader->delivered_since_move };

	memcpy(copy, place, sizeof(place));
	return 0;
}

static PyObject *loader_place(PyObject *object, PyObject *unused)
{
	struct loader_object *self = (struct loader_object *)object;
	uint64_t place[5] = { 0 };

	if (WITH_LOADER(self, copy_place(self->loader, place)) < 0)
		return NULL;
	return Py_BuildValue("kkkkk", place[0], place[1], place[2], place[3], place[4]);
}

/* With the texts that another thread's call could change or free. */
struct figures {
	struct rf_stats stats;
	struct verdict verdict;
	char engine_reason[256], watch_reason[256];
};

static int copy_figures(const struct rf_loader *loader, struct figures *copy)
{
	copy->stats = *rf_loader_stats(loader);
	snprintf(copy->engine_reason, sizeof(copy->engine_reason), "%s", copy->stats.engine_reason);
	memcpy(copy->watch_reason, loader->watch_reason, sizeof(copy->watch_reason));
	copy->verdict = loader->reporter.verdict;
	return 0;
}

#define STAT(member) { #member, offsetof(struct rf_stats, member) }

static PyObject *loader_stats(PyObject *object, PyObject *unused)
{
	static const struct {
		const char *name;
		size_t offset;
	} numbers[] = {
		STAT(batches),
		STAT(samples),
		STAT(bytes),
		STAT(skipped),
		STAT(wait_ns),
		STAT(plan_ns),
		STAT(slot_ns),
		STAT(read_ns),
		STAT(collate_ns),
		STAT(decode_ns),
		STAT(workers),
		STAT(threads),
		STAT(prefetch),
		STAT(memory_budget),
		STAT(memory_used),
		STAT(worker_restarts),
		STAT(server_restarts),
		STAT(server_pid),
		STAT(rank),
		STAT(world_size),
		STAT(wait_median_ns),
		STAT(wait_p99_ns),
		STAT(fetched_bytes),
		STAT(requests),
		STAT(retries),
		STAT(cache_hits),
		STAT(cache_misses),
		STAT(network_ns),
	};
	scoped_object PyObject *stats = NULL, *ending = NULL;
	struct loader_object *self = (struct loader_object *)object;
	struct figures copy = { 0 };

	if (WITH_LOADER(self, copy_figures(self->loader, &copy)) < 0)
		return NULL;
	stats = Py_BuildValue("{szsNszsN}", "engine", copy.stats.engine, "engine_reason",
			      text_object(copy.engine_reason), "watch", copy.stats.watch,
			      "watch_reason", text_object(copy.watch_reason));
	for (size_t i = 0; stats && i < ARRAY_SIZE(numbers); i++) {
		scoped_object PyObject *number =
			PyLong_FromUnsignedLong(load_u64((char *)&copy.stats + numbers[i].offset));

		if (!number || PyDict_SetItemString(stats, numbers[i].name, number) < 0)
			return NULL;
	}
	ending = stats ? Py_BuildValue("{ssss}", "bound", bound_name(copy.verdict.bound), "verdict",
				       copy.verdict.sentence)
		       : NULL;
	return ending && PyDict_Update(stats, ending) == 0 ? take(stats) : NULL;
}

static PyMethodDef loader_methods[] = {
	{ "next", loader_next, METH_O },
	{ "replace_row", loader_replace_row, METH_VARARGS },
	{ "save_state", loader_save_state, METH_O },
	{ "load_state", loader_load_state, METH_O },
	{ "seek_epoch", loader_seek_epoch, METH_O },
	{ "count_steps", loader_steps, METH_VARARGS },
	{ "accept_any_order", loader_accept_any_order, METH_NOARGS },
	{ "submit", loader_submit_ticket, METH_VARARGS },
	{ "place", loader_place, METH_NOARGS },
	{ "stats", loader_stats, METH_NOARGS },
	{ "close", loader_close, METH_NOARGS },
	{ 0 },
};

static PyType_Slot loader_slots[] = {
	{ Py_tp_traverse, loader_traverse },
	{ Py_tp_new, loader_new },
	{ Py_tp_dealloc, loader_dealloc },
	{ Py_tp_methods, loader_methods },
	{ 0 },
};

PyType_Spec loader_spec = {
	.name = "ringfeed._core.Loader",
	.basicsize = sizeof(struct loader_object),
	.flags = TYPE_FLAGS | Py_TPFLAGS_HAVE_GC,
	.slots = loader_slots,
};
