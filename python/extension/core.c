#include "core.h"

#include "base/log.h"
#include "base/options.h"
#include "base/progress.h"
#include "order/ranks.h"

PyTypeObject *batch_type, *loader_type, *progress_type;

void object_free(PyObject *object)
{
	PyTypeObject *type = Py_TYPE(object);

	((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
	Py_DECREF(type);
}

/* Before 3.13 a # format needs this form of PyArg_Parse(), which later headers never choose. */
int parse_with_sizes(PyObject *object, const char *format, ...) __asm__("_PyArg_Parse_SizeT");

int borrow_bytes(PyObject *object, const void **data, size_t *size)
{
	return parse_with_sizes(object, "z#", data, size) ? 0 : -1;
}

PyObject *text_object(const char *text)
{
	return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *raise_error(int err)
{
	scoped_object PyObject *message = PyErr_Occurred() ? NULL : text_object(rf_last_error());
	scoped_object PyObject *errors = message ? PyImport_ImportModule("ringfeed.errors") : NULL;
	scoped_object PyObject *error =
		errors ? PyObject_CallMethod(errors, "_from_errno", "iO", -err, message) : NULL;

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	return NULL;
}

static PyObject *option_names(PyObject *module, PyObject *unused)
{
	PyObject *names = PyTuple_New((Py_ssize_t)option_spec_count);

	for (size_t i = 0; names && i < option_spec_count; i++)
		PyTuple_SetItem(names, (Py_ssize_t)i, PyUnicode_FromString(option_specs[i].name));
	if (PyErr_Occurred())
		Py_CLEAR(names);
	return names;
}

static void keep_last_line(void *context, enum rf_log_level level, const char *message)
{
	snprintf(context, MESSAGE_MAX, "%s", message);
}

static PyObject *settle_ranks(PyObject *module, PyObject *arguments)
{
	struct rf_options options;
	char story[MESSAGE_MAX] = "";
	PyObject *settings;
	int err;

	if (!PyArg_ParseTuple(arguments, "O!", &PyDict_Type, &settings) ||
	    set_options(&options, settings) < 0)
		return NULL;
	err = ranks_settle(&options, getenv, &(struct logger){ keep_last_line, story });
	return err < 0 ? raise_error(err)
		       : Py_BuildValue("lls", options.rank, options.world_size, story);
}

static PyMethodDef functions[] = {
	{ "option_names", option_names, METH_NOARGS },
	{ "settle_ranks", settle_ranks, METH_VARARGS },
	{ 0 },
};

/* The type lasts as long as the process. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
	PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);

	if (type && PyModule_AddType(module, type) < 0)
		Py_CLEAR(type);
	return type;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "ringfeed._core", .m_size = -1,
					  .m_methods = functions };
	scoped_object PyObject *module = PyModule_Create(&definition);

	if (!module || fork_watch() < 0 || PyModule_AddFunctions(module, worker_functions) < 0 ||
	    PyModule_AddFunctions(module, descriptor_functions) < 0 ||
	    PyModule_AddFunctions(module, openmp_functions) < 0 ||
	    !(batch_type = add_type(module, &batch_spec)) || !add_type(module, &dataset_spec) ||
	    !add_type(module, &epoch_spec) || !(loader_type = add_type(module, &loader_spec)) ||
	    !(progress_type = add_type(module, &progress_spec)) ||
	    PyModule_AddIntMacro(module, SMALLEST_VIEW) < 0 ||
	    PyModule_AddIntMacro(module, UNNUMBERED) < 0 ||
	    PyModule_AddStringConstant(module, "VERSION", rf_version()) < 0)
		return NULL;
	return Py_NewRef(module);
}
