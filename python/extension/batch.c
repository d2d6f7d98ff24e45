/* A batch as a Python object. Arrays over its memory keep it alive, and its end is its release. */
#include "core.h"

#include "array.h"
#include "base/cleanup.h"
#include "batch/view.h"

struct batch_object {
	PyObject ob_base;
	struct rf_batch *batch;
};

static const struct rf_batch *batch_of(PyObject *self)
{
	static const struct rf_batch empty;
	const struct rf_batch *batch = ((struct batch_object *)self)->batch;

	return batch ? batch : &empty;
}

int batch_refill(PyObject *self, struct rf_batch *batch)
{
	struct rf_batch **own = &((struct batch_object *)self)->batch;

	fork_forget(*own);
	rf_batch_release(*own);
	*own = batch;
	return fork_keep(batch);
}

PyObject *batch_wrap(struct rf_batch *batch)
{
	scoped_object PyObject *self = PyType_GenericAlloc(batch_type, 0);

	if (!self)
		rf_batch_release(batch);
	return !self || batch_refill(self, batch) < 0 ? PyErr_NoMemory() : take(self);
}

static void batch_dealloc(PyObject *self)
{
	batch_refill(self, NULL);
	object_free(self);
}

/* Python's loaders are always opened `writable`, and other batches are on the heap. */
static PyObject *batch_memory(PyObject *self, PyObject *uint8)
{
	return array_over(self, batch_of(self)->memory, uint8, 1,
			  &(Py_ssize_t){ (Py_ssize_t)batch_of(self)->size });
}

/* How to unpack one batch. */
struct unpacking {
	PyObject *self;
	const struct rf_batch *batch;
	PyObject *dtypes; /* NumPy's, in the order of enum rf_dtype */
	PyTypeObject *ragged;
	PyObject *finish; /* given each field's array and type, unless it is None */
	size_t smallest_view;
};

/*
 * NumPy allows setflags(write=True) only if an array's base is a writable array or a buffer, and in
 * 3.10's stable ABI a Batch can't be a buffer.
 */
static PyObject *view_of(const struct unpacking *how, const struct rf_field *field, PyObject *dtype,
			 uint32_t ndim, const Py_ssize_t *shape)
{
	scoped_object PyObject *memory = batch_memory(how->self,
						      PyTuple_GetItem(how->dtypes, RF_UINT8));

	return memory ? array_over(memory, field->data, dtype, ndim, shape) : NULL;
}

/* Copies read this, which spares the private mapping a fault and then a flush. */
static const uint8_t *shared_data(const struct rf_batch *batch, const struct rf_field *field)
{
	return batch->shared + ((const uint8_t *)field->data - batch->memory);
}

static PyObject *texts_of(const struct rf_batch *batch, const struct rf_field *field)
{
	PyObject *texts = PyList_New((Py_ssize_t)batch->samples);
	const char *data = (const char *)shared_data(batch, field);

	for (size_t row = 0; texts && row < batch->samples; row++) {
		PyObject *text = PyUnicode_DecodeUTF8(data + field->offsets[row],
						      (Py_ssize_t)field->lengths[row],
						      "surrogateescape");

		if (text)
			PyList_SetItem(texts, (Py_ssize_t)row, text);
		else
			Py_CLEAR(texts);
	}
	return texts;
}

static PyObject *finished(const struct unpacking *how, const struct rf_field *field,
			  PyObject *array)
{
	if (!array || how->finish == Py_None)
		return array;
	return PyObject_CallFunction(how->finish, "Ni", array, field->dtype);
}

static PyObject *dense_of(const struct unpacking *how, const struct rf_field *field)
{
	PyObject *dtype = PyTuple_GetItem(how->dtypes, field->dtype);
	Py_ssize_t shape[1 + RF_MAX_DIMS] = { (Py_ssize_t)how->batch->samples };
	PyObject *array;

	for (uint32_t dim = 0; dim < field->ndim; dim++)
		shape[1 + dim] = (Py_ssize_t)field->shape[dim];
	if (field->bytes >= how->smallest_view)
		array = view_of(how, field, dtype, 1 + field->ndim, shape);
	else if ((array = array_new(dtype, 1 + field->ndim, shape)))
		memcpy(array_data(array), shared_data(how->batch, field), field->bytes);
	return finished(how, field, array);
}

/* Copies a field's bounds as counts of elements. Returns the samples' bytes, or -1. */
static Py_ssize_t read_bounds(const struct rf_field *field, size_t samples, uint64_t *offsets,
			      uint64_t *lengths)
{
	int shift = __builtin_ctzl(rf_dtype_size(field->dtype));
	uint64_t total = 0;

	for (size_t row = 0; row < samples; row++) {
		uint64_t offset = field->offsets[row], length = field->lengths[row];

		if (!range_fits(offset, length, field->bytes)) {
			raise_error(fail(EPROTO, "a worker delivered a malformed batch"));
			return -1;
		}
		offsets[row] = offset >> shift;
		lengths[row] = length >> shift;
		total += lengths[row] << shift;
	}
	return (Py_ssize_t)total;
}

/* Copies the samples end to end, and moves their offsets to match. */
static void compact(uint8_t *to, const uint8_t *from, size_t width, size_t samples,
		    uint64_t *offsets, const uint64_t *lengths)
{
	for (size_t row = 0, at = 0; row < samples; at += lengths[row++]) {
		memcpy(to + at * width, from + offsets[row] * width, lengths[row] * width);
		offsets[row] = at;
	}
}

/* It does what Ragged.__init__() would, without running it. */
static PyObject *ragged_new(PyTypeObject *type, PyObject *const *parts)
{
	static const char *const spellings[] = { "data", "offsets", "lengths", "dims" };
	static PyObject *names[ARRAY_SIZE(spellings)];
	scoped_object PyObject *ragged = PyType_GenericAlloc(type, 0);

	for (size_t i = 0; ragged && i < ARRAY_SIZE(names); i++) {
		if (!names[i])
			names[i] = PyUnicode_InternFromString(spellings[i]);
		if (!names[i] || PyObject_SetAttr(ragged, names[i], parts[i]) < 0)
			return NULL;
	}
	return take(ragged);
}

static PyObject *ragged_of(const struct unpacking *how, const struct rf_field *field)
{
	PyObject *dtype = PyTuple_GetItem(how->dtypes, field->dtype);
	PyObject *int64 = PyTuple_GetItem(how->dtypes, RF_INT64);
	size_t samples = how->batch->samples, width = rf_dtype_size(field->dtype);
	Py_ssize_t rows = (Py_ssize_t)samples;
	scoped_object PyObject *offsets = array_new(int64, 1, &rows);
	scoped_object PyObject *lengths = offsets ? array_new(int64, 1, &rows) : NULL;
	scoped_object PyObject *data = NULL;
	Py_ssize_t bytes = lengths ? read_bounds(field, samples, array_data(offsets),
						 array_data(lengths))
				   : -1;

	if (bytes < 0)
		return NULL;
	if ((size_t)bytes >= how->smallest_view)
		data = view_of(how, field, dtype, 1,
			       &(Py_ssize_t){ (Py_ssize_t)(field->bytes / width) });
	else if ((data = array_new(dtype, 1, &(Py_ssize_t){ bytes / (Py_ssize_t)width })))
		compact(array_data(data), shared_data(how->batch, field), width, samples,
			array_data(offsets), array_data(lengths));
	data = finished(how, field, data);
	return data ? ragged_new(how->ragged, (PyObject *[]){ data, offsets, lengths, Py_None })
		    : NULL;
}

static PyObject *value_of(const struct unpacking *how, const struct rf_field *field)
{
	if (field->dtype == RF_TEXT)
		return texts_of(how->batch, field);
	if (field->dtype == RF_BFLOAT16 && how->finish == Py_None)
		return PyErr_Format(PyExc_ValueError,
				    "%s is bfloat16, which NumPy lacks; set output='torch'",
				    field->name);
	return field->offsets ? ragged_of(how, field) : dense_of(how, field);
}

/* Most batches have the last one's fields, whose names are then hashed already. */
static PyObject *name_of(size_t position, const char *name)
{
	static PyObject *recent[16];
	PyObject **known = &recent[position % ARRAY_SIZE(recent)];
	const char *spelt = *known ? PyUnicode_AsUTF8AndSize(*known, NULL) : "";

	if (!spelt)
		return NULL;
	if (!*known || !same_text(spelt, name)) {
		Py_XDECREF(*known);
		*known = PyUnicode_FromString(name);
	}
	return Py_XNewRef(*known);
}

PyObject *batch_fields(PyObject *self, PyObject *recipe, bool must_copy)
{
	scoped_object PyObject *fields = PyDict_New();
	const struct unpacking how = {
		self,
		batch_of(self),
		PyTuple_GetItem(recipe, 0),
		(PyTypeObject *)PyTuple_GetItem(recipe, 1),
		PyTuple_GetItem(recipe, 2),
		must_copy ? SIZE_MAX : SMALLEST_VIEW,
	};

	for (size_t i = 0; fields && i < how.batch->fields.count; i++) {
		const struct rf_field *field = &how.batch->fields.at[i].field;
		scoped_object PyObject *value = value_of(&how, field);
		scoped_object PyObject *name = value ? name_of(i, field->name) : NULL;

		if (!name || PyDict_SetItem(fields, name, value) < 0)
			return NULL;
	}
	return take(fields);
}

static PyObject *batch_unpack(PyObject *self, PyObject *arguments)
{
	PyObject *recipe;
	int must_copy;

	return PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &recipe, &must_copy)
		       ? batch_fields(self, recipe, must_copy)
		       : NULL;
}

static PyObject *get_number(PyObject *self, void *offset)
{
	return PyLong_FromUnsignedLong(load_u64((const char *)batch_of(self) + (size_t)offset));
}

#define NUMBER(member) { #member, get_number, .closure = (void *)offsetof(struct rf_batch, member) }

static PyGetSetDef batch_numbers[] = {
	NUMBER(epoch), NUMBER(step), NUMBER(samples), NUMBER(opaque_at), NUMBER(opaque_size), { 0 },
};

static PyMethodDef batch_methods[] = {
	{ "memory", batch_memory, METH_O },
	{ "unpack", batch_unpack, METH_VARARGS },
	{ 0 },
};

static PyType_Slot batch_slots[] = {
	{ Py_tp_dealloc, batch_dealloc },
	{ Py_tp_methods, batch_methods },
	{ Py_tp_getset, batch_numbers },
	{ 0 },
};

PyType_Spec batch_spec = {
	.name = "ringfeed._core.Batch",
	.basicsize = sizeof(struct batch_object),
	.flags = TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = batch_slots,
};
