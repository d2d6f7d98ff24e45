/* Python's sources and settings, as the C API takes them. */
#include "core.h"

int set_options(struct rf_options *options, PyObject *settings)
{
	PyObject *name, *value;

	rf_options_init(options);
	for (Py_ssize_t at = 0; PyDict_Next(settings, &at, &name, &value);) {
		const char *spelt = PyUnicode_AsUTF8(name);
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

	if (set_options(options, settings) < 0 ||
	    (indices != Py_None &&
	     PyObject_GetBuffer(indices, &opening->indices, PyBUF_SIMPLE) < 0) ||
	    (weights != Py_None &&
	     PyObject_GetBuffer(weights, &opening->weights, PyBUF_SIMPLE) < 0))
		return -1;
	options->indices_array = opening->indices.buf;
	options->indices_count = (size_t)opening->indices.len / sizeof(int64_t);
	options->sample_weights_array = opening->weights.buf;
	options->sample_weights_count = (size_t)opening->weights.len / sizeof(double);
	handle_lend_callbacks(handle, options);
	for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sources); i++) {
		Py_ssize_t size;
		char *many;

		if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(sources, i), &many, &size) < 0)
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
	PyBuffer_Release(&opening->indices);
	PyBuffer_Release(&opening->weights);
	vec_free(&opening->sources);
}
