#include "support/flaky_mount.h"

#define FUSE_USE_VERSION 31

#include <fuse.h>
#include <sys/mman.h>

#include "support/child.h"
#include "support/test.h"

#define FILE_NAME "/data.rec"

static struct flaky_mount *controls;
static int backing_fd;

static int get_attributes(const char *path, struct stat *status, struct fuse_file_info *file)
{
	if (same_text(path, "/")) {
		*status = (struct stat){ .st_mode = S_IFDIR | 0755, .st_nlink = 2 };
		return 0;
	}
	return same_text(path, FILE_NAME) ? fstat(backing_fd, status) : -ENOENT;
}

/* With no page cache between, each read reaches the daemon as it was made. */
static int open_file(const char *path, struct fuse_file_info *file)
{
	while (controls->opens_hang)
		pause();
	file->direct_io = true;
	return 0;
}

static bool take_one(_Atomic int *left)
{
	return *left > 0 && atomic_fetch_sub(left, 1) > 0;
}

static int read_from_file(const char *path, char *to, size_t size, off_t offset,
			  struct fuse_file_info *file)
{
	bool is_bad = (uint64_t)offset < controls->bad_to &&
		      (uint64_t)offset + size > controls->bad_from;

	controls->reads++;
	if (controls->read_delay_ms)
		usleep(controls->read_delay_ms * 1000);
	if (is_bad && take_one(&controls->failures_left))
		return -EIO;
	/* A request that the daemon has taken can't be cancelled, even by SIGKILL. */
	if (is_bad && take_one(&controls->hangs_left))
		for (controls->hung++;;)
			pause();
	return (int)pread(backing_fd, to,
			  controls->longest_read ? MIN(size, controls->longest_read) : size,
			  offset);
}

_Noreturn static void serve(const char *folder, int ready)
{
	static const struct fuse_operations operations = { .getattr = get_attributes,
							   .open = open_file,
							   .read = read_from_file };
	struct fuse_args arguments = FUSE_ARGS_INIT(1, ((char *[]){ "flaky", NULL }));
	struct fuse *fuse = fuse_new(&arguments, &operations, sizeof(operations), NULL);

	require(fuse && fuse_mount(fuse, folder) == 0 && write(ready, "", 1) == 1);
	_exit(fuse_loop_mt(fuse, false));
}

struct flaky_mount *flaky_mount_start(const char *backing_path)
{
	int ready[2];
	pid_t daemon;

	enter_mount_namespace();
	if (access("/dev/fuse", R_OK | W_OK) < 0)
		skip_because("there is no /dev/fuse to open");
	controls = mmap(NULL, sizeof(*controls), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	backing_fd = open(backing_path, O_RDONLY | O_CLOEXEC);
	require(controls != MAP_FAILED && backing_fd >= 0 && pipe2(ready, O_CLOEXEC) == 0);
	require(mkdir(scratch("mount"), 0777) == 0 || errno == EEXIST);
	daemon = child_fork();
	if (daemon == 0)
		serve(scratch("mount"), ready[1]);
	close(ready[1]);
	require(read(ready[0], &(char){ 0 }, 1) == 1);
	close(ready[0]);
	close(backing_fd);
	controls->daemon = daemon;
	controls->path = scratch("mount" FILE_NAME);
	return controls;
}

void flaky_mount_stop(struct flaky_mount *mount)
{
	child_kill(mount->daemon);
}
