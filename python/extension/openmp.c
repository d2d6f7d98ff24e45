/*
 * A forked child has none of an OpenMP runtime's threads. GNU's runtime would wait for them for
 * ever, so each runtime ends its threads before the fork.
 */
#include "core.h"

#include <dlfcn.h>
#include <link.h>

#define OMP_PAUSE_SOFT 1

/* Wheels rename their copies, as in libgomp-a34b3233.so.1. */
static int note_runtime(struct dl_phdr_info *object, size_t size, void *paths)
{
	const char *slash = strrchr(object->dlpi_name, '/');

	if (slash && strstr(slash, "omp"))
		strings_add(paths, "%s", object->dlpi_name);
	return 0;
}

/* dlopen() may not be called from within dl_iterate_phdr(). */
static PyObject *for_each_runtime(void (*visit)(void *runtime))
{
	string_vec paths = { 0 };

	dl_iterate_phdr(note_runtime, &paths);
	vec_each (path, &paths) {
		void *runtime = dlopen(*path, RTLD_LAZY | RTLD_NOLOAD);

		if (runtime) {
			visit(runtime);
			dlclose(runtime);
		}
	}
	strings_free(&paths);
	return Py_NewRef(Py_None);
}

static void pause_runtime(void *runtime)
{
	int (*pause_all)(int kind) = (int (*)(int))dlsym(runtime, "omp_pause_resource_all");

	if (pause_all)
		pause_all(OMP_PAUSE_SOFT);
}

/* Unlike a count of threads, this also holds for a region that asks for more. */
static void serialize_unless_paused(void *runtime)
{
	void (*set_levels)(int most) = (void (*)(int))dlsym(runtime, "omp_set_max_active_levels");

	if (set_levels && !dlsym(runtime, "omp_pause_resource_all"))
		set_levels(0);
}

static PyObject *pause_openmp(PyObject *module, PyObject *unused)
{
	return for_each_runtime(pause_runtime);
}

static PyObject *serialize_old_openmp(PyObject *module, PyObject *unused)
{
	return for_each_runtime(serialize_unless_paused);
}

PyMethodDef openmp_functions[] = {
	{ "pause_openmp", pause_openmp, METH_NOARGS },
	{ "serialize_old_openmp", serialize_old_openmp, METH_NOARGS },
	{ 0 },
};
