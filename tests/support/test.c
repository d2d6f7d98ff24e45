#include "support/test.h"

#include <ftw.h>
#include <limits.h>
#include <signal.h>

#include "base/os/reaper.h"
#include "base/vec.h"
#include "support/child.h"

static char scratch_folder[PATH_MAX];
static VEC(void *) kept;

void *keep_until_test_ends(void *allocation)
{
	if (!allocation || vec_push(&kept, allocation) < 0)
		abort();
	return allocation;
}

const char *text(const char *format, ...)
{
	va_list arguments;
	char *made;

	va_start(arguments, format);
	if (vasprintf(&made, format, arguments) < 0)
		abort();
	va_end(arguments);
	return keep_until_test_ends(made);
}

const char *scratch(const char *name)
{
	return text("%s/%s", scratch_folder, name);
}

/* A test program is BUILD/tests/FOLDER/NAME. */
const char *built(const char *name)
{
	char *path = keep_until_test_ends(realpath("/proc/self/exe", NULL));

	for (int level = 0; level < 3; level++)
		*strrchr(path, '/') = '\0';
	return text("%s/%s", path, name);
}

int test_set_up(void **state)
{
	const char *timeout = getenv("TEST_TIMEOUT");
	const char *folder;

	alarm(timeout ? (unsigned)strtoul(timeout, NULL, 10) : 4 * (unsigned)(PATIENCE / SECOND));
	folder = getenv("TMPDIR");
	/* Not /tmp, which may be a tmpfs: some tests need a disk with a page cache over it. */
	snprintf(scratch_folder, sizeof(scratch_folder), "%s/ringfeed-test-XXXXXX",
		 folder ? folder : "/var/tmp");
	if (!mkdtemp(scratch_folder))
		return -1;
	setenv("RINGFEED_SERVER", built("ringfeed"), true);
	setenv("XDG_CACHE_HOME", scratch("cache"), true);
	return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int test_tear_down(void **state)
{
	int result;

	/* A server that was slow to exit mustn't count among the next test's children. */
	await(!reaper_sweep());
	result = nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);

	vec_each (allocation, &kept)
		free(*allocation);
	vec_free(&kept);
	return result;
}

void fail_at(const char *file, int line, const char *message)
{
	print_error("%s:%d: %s\n", file, line, message);
	_fail(file, line);
	abort();
}

void skip_because(const char *reason)
{
	if (reason)
		print_message("skipping: %s\n", reason);
	if (child_is_self())
		_exit(CHILD_SKIPPED);
	_skip(__FILE__, __LINE__);
	abort();
}

void check_contains(const char *file, int line, const char *haystack, const char *needle)
{
	if (!strstr(haystack, needle))
		fail_at(file, line, text("expected \"%s\" in \"%s\"", needle, haystack));
}

void check_fails(const char *file, int line, int result, int code, const char *needle)
{
	if (result != -code)
		fail_at(file, line,
			text("expected -%s, got %d (%s)", strerrorname_np(code), result,
			     rf_last_error()));
	check_contains(file, line, rf_last_error(), needle);
}
