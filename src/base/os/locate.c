#include "base/os/locate.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "paths.h"

/* The result is absolute, so that a replacement is found after the trainer changes directory. */
static bool try_folder(char path[PATH_MAX], const char *folder, const char *below)
{
	char candidate[PATH_MAX];
	struct stat status;

	return snprintf(candidate, sizeof(candidate), "%s/%s/ringfeed", folder, below) <
		       (int)sizeof(candidate) &&
	       stat(candidate, &status) == 0 && S_ISREG(status.st_mode) &&
	       access(candidate, X_OK) == 0 && realpath(candidate, path);
}

/* Unlike dladdr(), the maps give an absolute path, and work in a static program. */
static bool try_beside_this_code(char path[PATH_MAX])
{
	scoped_stream FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t here = (uintptr_t)locate_server;
	scoped_free char *line = NULL;
	size_t capacity = 0;

	while (maps && getline(&line, &capacity, maps) > 0) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);
		char *folder = strchr(line, '/');

		if (folder && here >= start && here < strtoul(rest + 1, NULL, 16)) {
			*strrchr(folder, '/') = '\0';
			return try_folder(path, folder, ".") ||
			       try_folder(path, folder, BINDIR_FROM_LIBDIR);
		}
	}
	return false;
}

static bool try_search_path(char path[PATH_MAX])
{
	const char *search = secure_getenv("PATH");
	scoped_free char *folders = search ? strdup(search) : NULL;

	for (char *rest = folders; rest;) {
		const char *folder = strsep(&rest, ":");

		if (*folder && try_folder(path, folder, "."))
			return true;
	}
	return false;
}

int locate_server(char path[PATH_MAX])
{
	const char *named = secure_getenv("RINGFEED_SERVER");

	if (named && *named) {
		if (named[0] == '/' ? snprintf(path, PATH_MAX, "%s", named) < PATH_MAX
				    : realpath(named, path) != NULL)
			return 0;
		return fail_errno("RINGFEED_SERVER=%s", named);
	}
	if (try_beside_this_code(path) || try_folder(path, BINDIR, ".") || try_search_path(path))
		return 0;
	return fail(ENOENT, "cannot find the ringfeed executable beside the library, in " BINDIR
			    " or on PATH; set RINGFEED_SERVER to it");
}
