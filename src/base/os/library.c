#include "base/os/library.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/text.h"

/* Debian names a package for its soname: libtiff6 has libtiff.so.6. */
static int refuse(const struct library *library)
{
	const char *soname = library->soname;
	struct phrase package = phrase_of("%.*s%s", (int)strcspn(soname, "."), soname,
					  strrchr(soname, '.') + 1);

	for (char *letter = package.text; *letter; letter++)
		*letter = ascii_lower(*letter);
	return fail(ELIBACC, "%s need %s: install it (%s on Debian and Ubuntu). %s",
		    library->purpose, soname, package.text, dlerror());
}

static int load(struct library *library)
{
	void *handle = dlopen(library->soname, RTLD_NOW | RTLD_LOCAL);

	if (!handle)
		return refuse(library);
	for (const struct library_function *it = library->functions; it->name; it++) {
		void *function = dlsym(handle, it->name);

		if (!function) {
			int err = refuse(library);

			dlclose(handle);
			return err;
		}
		memcpy(it->pointer_address, (void *)&function, sizeof(function));
	}
	if (library->set_up)
		library->set_up();
	library->is_loaded = true;
	return 0;
}

int library_load(struct library *library)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int err;

	if (library->is_loaded)
		return 0;
	pthread_mutex_lock(&lock);
	err = library->is_loaded ? 0 : load(library);
	pthread_mutex_unlock(&lock);
	return err;
}
