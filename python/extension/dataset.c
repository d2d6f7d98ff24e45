#include "core.h"

#include "base/cleanup.h"
#include "client/random_access.h"
#include "format/file_list.h"

struct dataset_object {
	PyObject ob_base;
	struct handle handle;
	struct rf_dataset *dataset;
};

static PyObject *dataset_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
	scoped(opening_free) struct opening opening = { 0 };
	scoped_object PyObject *made = NULL;
	PyObject *sources, *settings, *log;
	struct dataset_object *self;
	int err;

	if (!PyArg_ParseTuple(arguments, "O!O!O", &PyTuple_Type, &sources, &PyDict_Type, &settings,
			      &log) ||
	    !(made = PyType_GenericAlloc(type, 0)))
		return NULL;
	self = (struct dataset_object *)made;
	handle_init(&self->handle, log);
	if (opening_read(&opening, &self->handle, sources, settings, Py_None, Py_None) < 0)
		return NULL;
	err = WITH_HANDLE(&self->handle,
			  rf_dataset_open_sources(opening.sources.at, opening.sources.count,
						  &opening.options, &self->dataset));
	return err < 0 ? NULL : take(made);
}

static void dataset_dealloc(PyObject *object)
{
	struct dataset_object *self = (struct dataset_object *)object;

	rf_dataset_close(self->dataset);
	handle_free(&self->handle);
	object_free(object);
}

static PyObject *dataset_read(PyObject *object, PyObject *number)
{
	struct dataset_object *self = (struct dataset_object *)object;
	uint64_t index = PyLong_AsUnsignedLong(number);
	struct rf_batch *batch = NULL;

	if (PyErr_Occurred())
		return NULL;
	if (WITH_HANDLE(&self->handle, rf_dataset_read(self->dataset, index, &batch)) == 0)
		return batch_wrap(batch);
	rf_batch_release(batch);
	return NULL;
}

static PyObject *list_of_texts(const string_vec *texts)
{
	PyObject *list = PyList_New(texts ? (Py_ssize_t)texts->count : 0);

	for (size_t i = 0; list && texts && i < texts->count; i++)
		PyList_SetItem(list, (Py_ssize_t)i, PyUnicode_DecodeFSDefault(texts->at[i]));
	if (PyErr_Occurred())
		Py_CLEAR(list);
	return list;
}

static PyObject *field_names(const struct dataset *dataset, bool only_opaque)
{
	scoped(strings_free) string_vec names = { 0 };

	vec_each (column, &dataset->columns)
		if ((column->field.opaque || !only_opaque) &&
		    strings_add(&names, "%s", column->field.name) < 0)
			return PyErr_NoMemory();
	return list_of_texts(&names);
}

static PyObject *dataset_facts(PyObject *object, PyObject *unused)
{
	const struct dataset *dataset = &((struct dataset_object *)object)->dataset->dataset;

	return Py_BuildValue("{sksIsNsN}", "samples", dataset->samples, "fingerprint",
			     dataset->digest.with_sizes, "classes",
			     list_of_texts(dataset_classes(dataset)), "fields",
			     field_names(dataset, false));
}

static PyObject *dataset_byte_fields(PyObject *object, PyObject *unused)
{
	return field_names(&((struct dataset_object *)object)->dataset->dataset, true);
}

static int add_files(string_vec *paths, const struct dataset *dataset, const struct shard *shard)
{
	int err = strings_add(paths, "%s", shard->path);

	for (uint64_t i = 0; err == 0 && shard_lists_files(shard) && i < shard->count; i++) {
		const char *name = sample_file_name(shard, i);

		err = is_absolute(name) ? strings_add(paths, "%s", name)
					: strings_add(paths, "%s/%s",
						      dataset->files.at[shard->file].path, name);
	}
	return err;
}

static PyObject *dataset_files(PyObject *object, PyObject *unused)
{
	const struct dataset *dataset = &((struct dataset_object *)object)->dataset->dataset;
	scoped(strings_free) string_vec paths = { 0 };

	vec_each (table, &dataset->tables)
		vec_each (shard, &table->shards)
			if (!part_is_leaf(table->part) && add_files(&paths, dataset, shard) < 0)
				return PyErr_NoMemory();
	return list_of_texts(&paths);
}

static uint64_t hash_on(uint64_t hash, const void *data, size_t size)
{
	return hash * 31 + (cache_hash_number(data, size) | 1);
}

/* An index beside an object shows in its offsets, and sample files' versions are in the notes. */
static PyObject *dataset_remote_version(PyObject *object, PyObject *unused)
{
	const struct dataset *dataset = &((struct dataset_object *)object)->dataset->dataset;
	uint64_t hash = 0;

	vec_each (file, &dataset->files)
		if (is_url(file->path) && !file->is_folder)
			hash = hash_on(hash, &file->identity, sizeof(file->identity));
	vec_each (table, &dataset->tables)
		vec_each (shard, &table->shards)
			if (shard_lists_files(shard) && file_list_header(shard)->has_versions)
				hash = hash_on(hash, shard->notes.at, shard->notes.count);
			else if (is_url(shard->path) && shard->offsets.count)
				hash = hash_on(hash, shard->offsets.at,
					       shard->offsets.count * sizeof(*shard->offsets.at));
	return PyLong_FromUnsignedLongLong(hash);
}

static PyMethodDef dataset_methods[] = {
	{ "read", dataset_read, METH_O },
	{ "facts", dataset_facts, METH_NOARGS },
	{ "byte_fields", dataset_byte_fields, METH_NOARGS },
	{ "files", dataset_files, METH_NOARGS },
	{ "remote_version", dataset_remote_version, METH_NOARGS },
	{ 0 },
};

static PyType_Slot dataset_slots[] = {
	{ Py_tp_new, dataset_new },
	{ Py_tp_dealloc, dataset_dealloc },
	{ Py_tp_methods, dataset_methods },
	{ 0 },
};

PyType_Spec dataset_spec = {
	.name = "ringfeed._core.Dataset",
	.basicsize = sizeof(struct dataset_object),
	.flags = TYPE_FLAGS,
	.slots = dataset_slots,
};
