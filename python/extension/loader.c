#include "core.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "client/loader.h"

/* A signal may land on another thread, and then only looking finds it. */
#define LONGEST_WAIT_MS 50

/* Python has an exception. No errno is this large. */
#define RAISED INT_MIN

struct loader_object {
	PyObject ob_base;
	struct handle handle;
	struct rf_loader *loader;
	PyObject *connect;
	struct rf_batch *undelivered; /* it arrived together with an exception */
};

/* One call's arguments and results. */
struct call {
	uint64_t number;
	int worker, timeout_ms;
	const char *text;
	Py_buffer payload;
	struct rf_batch *batch;
	bool is_crowded;
	int from_start;
	uint64_t steps;
	uint64_t place[5];
	struct rf_stats stats;
	struct verdict verdict;
	char copy[STATE_MAX];
};

/* Returns what `function` does, or RAISED. A timeout or a signal isn't one. */
static int call_loader(PyObject *object, int (*function)(struct rf_loader *, struct call *),
		       struct call *call)
{
	struct loader_object *self = (struct loader_object *)object;
	PyThreadState *thread = handle_enter(&self->handle);
	int result;

	if (!thread)
		return RAISED;
	result = self->loader ? function(self->loader, call) : fail(EINVAL, "the loader is closed");
	if (handle_leave(&self->handle, thread) == 0 && !PyErr_Occurred() &&
	    (result >= 0 || result == -EAGAIN || result == -EINTR))
		return result;
	raise_error(result);
	return RAISED;
}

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

static PyObject *loader_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	scoped(opening_free) struct opening opening = { 0 };
	PyObject *sources, *settings, *log, *indices, *weights, *connect;
	scoped_object PyObject *made = NULL;
	struct loader_object *self;
	PyThreadState *thread;
	bool is_shared;
	int err;

	if (!PyArg_ParseTuple(arguments, "O!O!OOOO", &PyTuple_Type, &sources, &PyDict_Type,
			      &settings, &log, &indices, &weights, &connect) ||
	    !(made = type->tp_alloc(type, 0)))
		return NULL;
	self = (struct loader_object *)made;
	self->connect = Py_NewRef(connect);
	is_shared = PyBytes_Check(connect);
	handle_init(&self->handle, log);
	if (opening_read(&opening, &self->handle, sources, settings, indices, weights) < 0 ||
	    !(thread = handle_enter(&self->handle)))
		return NULL;
	opening.options.writable = true;
	err = is_shared ? rf_connect(PyBytes_AS_STRING(connect), &opening.options, &self->loader)
			: loader_open(opening.sources.at, opening.sources.count, &opening.options,
				      (struct zygote_source){
					      connect == Py_None ? NULL : connect_zygote, connect },
				      &self->loader);
	return handle_leave(&self->handle, thread) < 0 || err < 0 ? raise_error(err) : take(made);
}

static PyObject *loader_close(PyObject *object, PyObject *unused)
{
	struct loader_object *self = (struct loader_object *)object;
	PyThreadState *thread = handle_enter(&self->handle);

	if (!thread)
		return NULL;
	rf_close(take(self->loader));
	return handle_leave(&self->handle, thread) < 0 ? NULL : Py_NewRef(Py_None);
}

static int loader_traverse(PyObject *object, visitproc visit, void *arg)
{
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
	Py_TYPE(object)->tp_free(object);
}

/* Crowded means that the batch has to be copied and let go, or a later one might find no room. */
static int do_next(struct rf_loader *loader, struct call *call)
{
	int result = rf_next_timeout(loader, &call->batch, call->timeout_ms);

	if (result <= 0)
		return result;
	pthread_mutex_lock(&loader->slot_map->lock);
	call->is_crowded = loader->slot_map->held >= (uint64_t)loader->options.max_held ||
			   loader->slot_map->held_bytes > loader->stats.memory_budget / 2;
	pthread_mutex_unlock(&loader->slot_map->lock);
	/* Other trainers may be keeping batches too. */
	call->is_crowded |= loader->feed == &feed_shared &&
			    loader->stats.memory_used > loader->stats.memory_budget / 2;
	return result;
}

static PyObject *delivery_of(struct rf_batch *batch, bool is_crowded)
{
	scoped_object PyObject *wrapped = batch_wrap(batch);

	return wrapped ? PyTuple_Pack(2, wrapped, is_crowded ? Py_True : Py_False) : NULL;
}

PyObject *loader_answer(PyObject *self, uint64_t deadline)
{
	struct rf_batch **undelivered = &((struct loader_object *)self)->undelivered;
	struct call call;
	int result;

	if (*undelivered)
		return delivery_of(take(*undelivered), true);
	call.batch = NULL;
	do {
		call.timeout_ms = deadline == NEVER
					  ? LONGEST_WAIT_MS
					  : MIN(milliseconds_until(deadline), LONGEST_WAIT_MS);
		result = PyErr_CheckSignals() < 0 ? RAISED : call_loader(self, do_next, &call);
	} while (result < 0 && result != RAISED && now_ns() < deadline);
	if (result == RAISED) {
		rf_batch_release(*undelivered);
		*undelivered = call.batch;
		return NULL;
	}
	if (result < 0)
		return Py_NewRef(Py_False);
	return result ? delivery_of(call.batch, call.is_crowded) : Py_NewRef(Py_None);
}

static PyObject *loader_next(PyObject *self, PyObject *timeout)
{
	double seconds = PyFloat_AsDouble(timeout);

	if (PyErr_Occurred())
		return NULL;
	return loader_answer(
		self,
		seconds < 0 ? NEVER : now_ns() + (uint64_t)(MIN(seconds, 1e9) * (double)SECOND));
}

static PyObject *none_unless_failed(int result)
{
	return result == RAISED ? NULL : Py_NewRef(Py_None);
}

static PyObject *none_once_moved(PyObject *self, int result)
{
	if (result != RAISED)
		rf_batch_release(take(((struct loader_object *)self)->undelivered));
	return none_unless_failed(result);
}

static int do_replace_row(struct rf_loader *loader, struct call *call)
{
	int err;

	error_set("%s", call->text);
	err = loader_refuse_row(loader, call->number);
	return err < 0 ? err : rf_next(loader, &call->batch);
}

static PyObject *loader_replace_row(PyObject *self, PyObject *arguments)
{
	struct call call = { 0 };
	PyObject *batch;
	int result;

	if (!PyArg_ParseTuple(arguments, "O!ks", &batch_type, &batch, &call.number, &call.text))
		return NULL;
	batch_refill(batch, NULL);
	result = call_loader(self, do_replace_row, &call);
	return batch_refill(batch, call.batch) < 0 ? PyErr_NoMemory() : none_unless_failed(result);
}

static int do_save_state(struct rf_loader *loader, struct call *call)
{
	uint64_t delivered = loader->delivered_since_move;
	int err = rf_save_state(loader, delivered - MIN(call->number, delivered), &call->text);

	if (err == 0)
		snprintf(call->copy, sizeof(call->copy), "%s", call->text);
	return err;
}

static PyObject *loader_save_state(PyObject *self, PyObject *count)
{
	struct call call = { .number = PyLong_AsUnsignedLong(count) };

	return PyErr_Occurred() || call_loader(self, do_save_state, &call) == RAISED
		       ? NULL
		       : text_object(call.copy);
}

static int do_load_state(struct rf_loader *loader, struct call *call)
{
	return rf_load_state(loader, call->text);
}

static PyObject *loader_load_state(PyObject *self, PyObject *state)
{
	struct call call = { .text = PyUnicode_AsUTF8(state) };

	return call.text ? none_once_moved(self, call_loader(self, do_load_state, &call)) : NULL;
}

static int do_seek_epoch(struct rf_loader *loader, struct call *call)
{
	return rf_seek_epoch(loader, call->number);
}

static PyObject *loader_seek_epoch(PyObject *self, PyObject *epoch)
{
	struct call call = { .number = PyLong_AsUnsignedLong(epoch) };

	return PyErr_Occurred() ? NULL
				: none_once_moved(self, call_loader(self, do_seek_epoch, &call));
}

static int do_count_steps(struct rf_loader *loader, struct call *call)
{
	return loader_count_steps(loader, call->number, call->from_start,
				  now_ns() + LONGEST_WAIT_MS * MILLISECOND, &call->steps);
}

static PyObject *loader_steps(PyObject *self, PyObject *arguments)
{
	struct call call;
	int result = 0;

	if (!PyArg_ParseTuple(arguments, "kp", &call.number, &call.from_start))
		return NULL;
	while (result <= 0 && result != RAISED)
		result = PyErr_CheckSignals() < 0 ? RAISED
						  : call_loader(self, do_count_steps, &call);
	return result == RAISED ? NULL : PyLong_FromUnsignedLong(call.steps);
}

static int do_accept_any_order(struct rf_loader *loader, struct call *call)
{
	loader->any_order = true;
	return rf_seek_epoch(loader, 0);
}

static PyObject *loader_accept_any_order(PyObject *self, PyObject *unused)
{
	return none_once_moved(self, call_loader(self, do_accept_any_order, NULL));
}

static int do_submit(struct rf_loader *loader, struct call *call)
{
	size_t size = (size_t)call->payload.len;

	return loader->samples ? rf_submit(loader, call->payload.buf, size / sizeof(int64_t))
			       : loader_submit(loader, TICKET_OPAQUE, call->worker,
					       call->payload.buf, size);
}

static PyObject *loader_submit_ticket(PyObject *self, PyObject *arguments)
{
	struct call call;
	int result;

	call.worker = ANY_WORKER;
	if (!PyArg_ParseTuple(arguments, "y*|i", &call.payload, &call.worker))
		return NULL;
	result = call_loader(self, do_submit, &call);
	PyBuffer_Release(&call.payload);
	return none_unless_failed(result);
}

static int do_look(struct rf_loader *loader, struct call *call)
{
	const uint64_t place[] = { rf_epoch(loader), rf_step(loader), loader->next_steps,
				   rf_sample_count(loader), loader->delivered_since_move };

	memcpy(call->place, place, sizeof(place));
	call->stats = loader->stats;
	snprintf(call->copy, sizeof(call->copy), "%s%c%s", loader->stats.engine_reason, '\0',
		 loader->stats.watch_reason ? loader->stats.watch_reason : "");
	return 0;
}

static int do_judge(struct rf_loader *loader, struct call *call)
{
	rf_loader_stats(loader);
	call->verdict = loader->reporter.verdict;
	return do_look(loader, call);
}

static PyObject *loader_place(PyObject *self, PyObject *unused)
{
	struct call call;

	if (call_loader(self, do_look, &call) == RAISED)
		return NULL;
	return Py_BuildValue("kkkkk", call.place[0], call.place[1], call.place[2], call.place[3],
			     call.place[4]);
}

#define STAT(member) { #member, offsetof(struct rf_stats, member) }

static PyObject *loader_stats(PyObject *self, PyObject *unused)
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
	};
	scoped_object PyObject *stats = NULL, *ending = NULL;
	struct call call;

	if (call_loader(self, do_judge, &call) == RAISED)
		return NULL;
	stats = Py_BuildValue("{szsNszsN}", "engine", call.stats.engine, "engine_reason",
			      text_object(call.copy), "watch", call.stats.watch, "watch_reason",
			      text_object(call.copy + strlen(call.copy) + 1));
	for (size_t i = 0; stats && i < ARRAY_SIZE(numbers); i++) {
		scoped_object PyObject *number =
			PyLong_FromUnsignedLong(load_u64((char *)&call.stats + numbers[i].offset));

		if (!number || PyDict_SetItemString(stats, numbers[i].name, number) < 0)
			return NULL;
	}
	ending = stats ? Py_BuildValue("{ssss}", "bound", bound_name(call.verdict.bound), "verdict",
				       call.verdict.sentence)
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

PyTypeObject loader_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "ringfeed._core.Loader",
	.tp_basicsize = sizeof(struct loader_object),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
	.tp_traverse = loader_traverse,
	.tp_new = loader_new,
	.tp_dealloc = loader_dealloc,
	.tp_methods = loader_methods,
};
