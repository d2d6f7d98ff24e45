/* Python's sources and settings, as the C API takes them. */
#include "core.h"

int set_options(struct rf_options *options, PyObject *settings)
{
	PyObject *name, *value;

	rf_options_init(options);
	for (Py_ssize_t at = 0; PyDict_Next(settings, &at, &name, &value);) {
		const char *spelt = PyUnicode_AsUTF8AndSize(name, NULL);
		char *text;
		int err;

		if (!spelt || PyBytes_AsStringAndSize(value, &text, NULL) < 0)
			return -1;
		err = rf_options_set(options, spelt, text);
		if (err < 0) {
			raise_error(err);
			return -1;
		}
	}
	return 0;
}

int opening_read(struct opening *opening, struct handle *handle, PyObject *sources,
		 PyObject *settings, PyObject *indices, PyObject *weights)
{
	struct rf_options *options = &opening->options;
	const void *index_bytes, *weight_bytes;
	size_t indices_size, weights_size;

	if (set_options(options, settings) < 0 ||
	    borrow_bytes(indices, &index_bytes, &indices_size) < 0 ||
	    borrow_bytes(weights, &weight_bytes, &weights_size) < 0)
		return -1;
	options->indices_array = index_bytes;
	options->indices_count = indices_size / sizeof(int64_t);
	options->sample_weights_array = weight_bytes;
	options->sample_weights_count = weights_size / sizeof(double);
	handle_lend_callbacks(handle, options);
	for (Py_ssize_t i = 0; i < PyTuple_Size(sources); i++) {
		Py_ssize_t size;
		char *many;

		if (PyBytes_AsStringAndSize(PyTuple_GetItem(sources, i), &many, &size) < 0)
			return -1;
		for (char *source = many; source <= many + size; source += strlen(source) + 1) {
			if (vec_push(&opening->sources, source) < 0) {
				PyErr_NoMemory();
				return -1;
			}
		}
	}
	return 0;
}

void opening_free(struct opening *opening)
{
	vec_free(&opening->sources);
}
