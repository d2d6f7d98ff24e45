/*
 * A forked child inherits no slot, which it would pin and then see refilled. Arrays over one would
 * crash it, so it gets a copy of each held batch at the same address.
 */
#include "core.h"

#include <sys/mman.h>

#include "batch/view.h"

unsigned long forks;

/* The GIL guards these. */
static VEC(struct bequest {
	const struct rf_batch *batch;
	void *copy;
}) bequests;

/* Python is forking, and so holds the GIL. Any other fork's child runs no Python. */
static _Thread_local bool is_bequeathing;

int fork_keep(const struct rf_batch *batch)
{
	bool is_in_slot = batch && batch->memory != batch->shared;

	return is_in_slot ? vec_push(&bequests, (struct bequest){ batch }) : 0;
}

void fork_forget(const struct rf_batch *batch)
{
	vec_each (bequest, &bequests) {
		if (bequest->batch == batch) {
			vec_remove(&bequests, bequest);
			return;
		}
	}
}

static void make_copies(void)
{
	if (!is_bequeathing)
		return;
	vec_each (bequest, &bequests) {
		bequest->copy = mmap(NULL, bequest->batch->size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (bequest->copy != MAP_FAILED)
			memcpy(bequest->copy, bequest->batch->memory, bequest->batch->size);
	}
}

static void drop_copies(void)
{
	if (!is_bequeathing)
		return;
	vec_each (bequest, &bequests)
		if (bequest->copy != MAP_FAILED)
			munmap(bequest->copy, bequest->batch->size);
}

static void take_copies(void)
{
	forks++;
	if (is_bequeathing) {
		vec_each (bequest, &bequests)
			if (bequest->copy != MAP_FAILED)
				mremap(bequest->copy, bequest->batch->size, bequest->batch->size,
				       MREMAP_MAYMOVE | MREMAP_FIXED, bequest->batch->memory);
	}
	bequests.count = 0;
}

static PyObject *set_bequeathing(PyObject *value, PyObject *unused)
{
	is_bequeathing = value == Py_True;
	return Py_NewRef(Py_None);
}

/* These only mark the fork, since hooks that run later may take or drop batches. */
int fork_watch(void)
{
	static PyMethodDef setter = { "set_bequeathing", set_bequeathing, METH_NOARGS };
	scoped_object PyObject *os = PyImport_ImportModule("os");
	scoped_object PyObject *add = os ? PyObject_GetAttrString(os, "register_at_fork") : NULL;
	scoped_object PyObject *empty = add ? PyTuple_New(0) : NULL;
	scoped_object PyObject *on = empty ? PyCFunction_NewEx(&setter, Py_True, NULL) : NULL;
	scoped_object PyObject *off = on ? PyCFunction_NewEx(&setter, Py_False, NULL) : NULL;
	scoped_object PyObject *hooks = off ? Py_BuildValue("{sOsOsO}", "before", on,
							    "after_in_parent", off,
							    "after_in_child", off)
					    : NULL;
	scoped_object PyObject *added = hooks ? PyObject_Call(add, empty, hooks) : NULL;

	if (added && pthread_atfork(make_copies, drop_copies, take_copies))
		PyErr_NoMemory();
	return PyErr_Occurred() ? -1 : 0;
}
