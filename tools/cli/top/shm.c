#include "cli/top/shm.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "cli/output.h"

#define TORCH_PREFIX "torch_"
#define MAX_ENTRIES 10000
#define MAX_UNSEEN_GROWTH GIB
#define FILE_CLOCK_LAG (20 * MILLISECOND)

static int open_shm_of(pid_t pid)
{
	/* If it is a symbolic link, it must lead to the job's folder and not to ours. */
	struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT };
	scoped_fd int root = open(phrase_of("/proc/%d/root", pid).text, (int)how.flags);
	int fd;

	if (root < 0)
		return -1;
	fd = (int)syscall(SYS_openat2, root, "dev/shm", &how, sizeof(how));
	return fd >= 0 ? fd : openat(root, "dev/shm", (int)how.flags | O_NOFOLLOW);
}

void shm_find(struct shm *shm, const struct tree *tree)
{
	const struct member *deepest = NULL;
	scoped_fd int fd = -1;
	struct statfs system;
	struct stat folder;

	vec_each (member, &tree->members)
		if (member->is_readable && member->depth >= (deepest ? deepest->depth : shm->depth))
			deepest = member;
	fd = deepest ? open_shm_of(deepest->pid) : -1;
	if (fd < 0 || fstat(fd, &folder) < 0 || fstatfs(fd, &system) < 0 ||
	    system.f_type != TMPFS_MAGIC)
		return;
	if (!shm->is_known || shm->device != folder.st_dev) {
		shm_release(shm);
		*shm = (struct shm){ take_fd(&fd), .is_known = true, .device = folder.st_dev };
	}
	shm->depth = deepest->depth;
}

void shm_measure(struct shm *shm)
{
	struct statfs system;

	if (shm->fd < 0 || fstatfs(shm->fd, &system) < 0)
		return;
	shm->size = system.f_blocks * (uint64_t)system.f_bsize;
	shm->used = (system.f_blocks - system.f_bfree) * (uint64_t)system.f_bsize;
	shm->most_used = MAX(shm->most_used, shm->used);
}

void shm_release(struct shm *shm)
{
	close_fd(&shm->fd);
}

bool shm_has_been_full(const struct shm *shm)
{
	return shm->size && shm->most_used >= shm->size - shm->size / 100;
}

bool shm_could_have_filled(const struct shm *shm)
{
	return shm->size && shm->size - shm->most_used <= MAX_UNSEEN_GROWTH;
}

static uint64_t time_since(uint64_t ticks_after_boot)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return from_timespec(now) - ticks_after_boot * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

/*
 * torch sizes a file, reserves its pages and unlinks it. When the pages are refused, the file stays
 * behind with none. A young one that would fit may just be between those steps.
 */
uint64_t shm_refused_tensor(const struct shm *shm, uint64_t started_ticks, bool job_has_ended)
{
	uint64_t job_age = time_since(started_ticks);
	uint64_t now = wall_clock_ns();
	int fd = openat(shm->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd >= 0 && shm->size ? fdopendir(fd) : NULL;
	const struct dirent *entry;
	uint64_t refused = 0;

	if (!folder) {
		close_fd(&fd);
		return 0;
	}
	for (size_t seen = 0; !refused && seen < MAX_ENTRIES && (entry = readdir(folder)); seen++) {
		struct stat file;
		uint64_t age;

		if (strncmp(entry->d_name, TORCH_PREFIX, strlen(TORCH_PREFIX)) != 0 ||
		    fstatat(fd, entry->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(file.st_mode) || file.st_blocks)
			continue;
		age = now - MIN(now, from_timespec(file.st_mtim));
		if (age <= job_age + FILE_CLOCK_LAG &&
		    (job_has_ended || age > SECOND ||
		     (uint64_t)file.st_size > shm->size - shm->used))
			refused = (uint64_t)file.st_size;
	}
	closedir(folder);
	return refused;
}
