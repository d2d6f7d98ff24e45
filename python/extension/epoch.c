/*
 * The usual step of a loop over a native loader, with no bytecode in it. The workers' copying
 * leaves the caches cold, and there a few Python calls cost a tenth of a quick batch.
 */
#include "core.h"

#include <structmember.h>

#include "base/clock.h"

struct progress_object {
	PyObject ob_base;
	PyObject *fetched; /* a list, of the loader's answer that has yet to be dealt with */
	PyObject *recipe;  /* for Batch.unpack(); without one, every step is left to Python */
	PyObject *names;   /* if it is a tuple, batches are tuples of these fields */
	unsigned long yielded;
};

struct epoch_object {
	PyObject ob_base;
	PyObject *native;
	struct progress_object *progress;
};

static PyObject *progress_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	struct progress_object *self = (struct progress_object *)PyType_GenericAlloc(type, 0);

	if (self && !(self->fetched = PyList_New(0)))
		Py_CLEAR(self);
	return (PyObject *)self;
}

static void progress_dealloc(PyObject *object)
{
	Py_XDECREF(((struct progress_object *)object)->fetched);
	Py_XDECREF(((struct progress_object *)object)->recipe);
	Py_XDECREF(((struct progress_object *)object)->names);
	object_free(object);
}

static PyMemberDef progress_members[] = {
	{ "fetched", T_OBJECT, offsetof(struct progress_object, fetched), READONLY },
	{ "recipe", T_OBJECT, offsetof(struct progress_object, recipe) },
	{ "names", T_OBJECT, offsetof(struct progress_object, names) },
	{ "yielded", T_ULONG, offsetof(struct progress_object, yielded) },
	{ 0 },
};

static PyType_Slot progress_slots[] = {
	{ Py_tp_new, progress_new },
	{ Py_tp_dealloc, progress_dealloc },
	{ Py_tp_members, progress_members },
	{ 0 },
};

PyType_Spec progress_spec = {
	.name = "ringfeed._core.Progress",
	.basicsize = sizeof(struct progress_object),
	.flags = TYPE_FLAGS | Py_TPFLAGS_BASETYPE,
	.slots = progress_slots,
};

static PyObject *epoch_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	PyObject *owner, *native, *progress;
	struct epoch_object *self;

	if (!PyArg_ParseTuple(arguments, "OOO!", &owner, &native, progress_type, &progress) ||
	    !(self = (struct epoch_object *)PyType_GenericAlloc(type, 0)))
		return NULL;
	self->native = Py_NewRef(native);
	self->progress = (struct progress_object *)Py_NewRef(progress);
	return (PyObject *)self;
}

static int epoch_traverse(PyObject *object, visitproc visit, void *arg)
{
	Py_VISIT(Py_TYPE(object));
	Py_VISIT(((struct epoch_object *)object)->native);
	return 0;
}

static void epoch_dealloc(PyObject *object)
{
	PyObject_GC_UnTrack(object);
	Py_XDECREF(((struct epoch_object *)object)->native);
	Py_XDECREF(((struct epoch_object *)object)->progress);
	object_free(object);
}

/* An exception that is already raised stays so. */
static int leave_to_python(struct progress_object *progress, PyObject *fetched, bool must_copy)
{
	scoped_object PyObject *answer = loader_answer(fetched, must_copy);

	Py_CLEAR(progress->recipe);
	return answer ? PyList_Append(progress->fetched, answer) : -1;
}

/* Takes `fields`. */
static PyObject *tuple_of(PyObject *fields, PyObject *names)
{
	Py_ssize_t count = PyTuple_Size(names);
	PyObject *tuple = PyTuple_New(count);

	for (Py_ssize_t i = 0; tuple && i < count; i++) {
		PyObject *value = PyObject_GetItem(fields, PyTuple_GetItem(names, i));

		if (value)
			PyTuple_SetItem(tuple, i, value);
		else
			Py_CLEAR(tuple);
	}
	Py_DECREF(fields);
	return tuple;
}

static PyObject *epoch_next(PyObject *object)
{
	struct epoch_object *self = (struct epoch_object *)object;
	struct progress_object *progress = self->progress;
	scoped_object PyObject *recipe = Py_XNewRef(progress->recipe);
	scoped_object PyObject *fetched = NULL;
	PyObject *fields;
	bool must_copy;

	if (!recipe || recipe == Py_None || !Py_IS_TYPE(self->native, loader_type))
		return PyObject_CallMethod(object, "_step", NULL);
	fetched = loader_fetch(self->native, NEVER, &must_copy);
	if (!fetched)
		return NULL;
	if (fetched == Py_None)
		return leave_to_python(progress, fetched, must_copy) < 0
			       ? NULL
			       : PyObject_CallMethod(object, "_step", NULL);
	fields = batch_fields(fetched, recipe, must_copy);
	if (fields && progress->names && PyTuple_Check(progress->names))
		fields = tuple_of(fields, progress->names);
	if (fields)
		progress->yielded++;
	else
		leave_to_python(progress, fetched, must_copy);
	return fields;
}

static PyType_Slot epoch_slots[] = {
	{ Py_tp_new, epoch_new },	  { Py_tp_traverse, epoch_traverse },
	{ Py_tp_dealloc, epoch_dealloc }, { Py_tp_iter, PyObject_SelfIter },
	{ Py_tp_iternext, epoch_next },	  { 0 },
};

PyType_Spec epoch_spec = {
	.name = "ringfeed._core.Epoch",
	.basicsize = sizeof(struct epoch_object),
	.flags = TYPE_FLAGS | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.slots = epoch_slots,
};
