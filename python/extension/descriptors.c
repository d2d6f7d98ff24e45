/* Python has these calls only if it was built against a recent C library, and conda's isn't. */
#include "core.h"

#include "base/os/memfd.h"
#include "base/os/process.h"

static PyObject *descriptor_or_error(int fd)
{
	if (fd >= 0)
		return PyLong_FromLong(fd);
	errno = -fd;
	return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *make_memfd(PyObject *module, PyObject *name)
{
	const char *text = PyUnicode_AsUTF8AndSize(name, NULL);

	return text ? descriptor_or_error(memfd_make(text, 0)) : NULL;
}

static PyObject *freeze_memfd(PyObject *module, PyObject *number)
{
	int fd = PyObject_AsFileDescriptor(number);
	int err = fd < 0 ? 0 : memfd_seal(fd, SEALS_FROZEN);

	if (err < 0)
		return descriptor_or_error(err);
	return fd < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *open_pidfd(PyObject *module, PyObject *arguments)
{
	int pid;

	return PyArg_ParseTuple(arguments, "i", &pid) ? descriptor_or_error(process_open(pid))
						      : NULL;
}

PyMethodDef descriptor_functions[] = {
	{ "make_memfd", make_memfd, METH_O },
	{ "freeze_memfd", freeze_memfd, METH_O },
	{ "open_pidfd", open_pidfd, METH_VARARGS },
	{ 0 },
};
