#include "base/os/memfd.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/text.h"

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x0008U
#endif

uint64_t memfd_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

int memfd_make(const char *name, uint64_t size)
{
	scoped_fd int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL);

	if (fd < 0 && errno == EINVAL)
		fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return fail_errno("cannot create shared memory%s",
				  errno == EMFILE ? " (ulimit -n)" : "");
	if (size > memfd_size_limit())
		return fail(EFBIG,
			    "%s of shared memory is over the file size limit of %s (ulimit -f)",
			    size_phrase(size).text, size_phrase(memfd_size_limit()).text);
	if (ftruncate(fd, (off_t)size) < 0)
		return fail_errno("cannot create %s of shared memory", size_phrase(size).text);
	return take_fd(&fd);
}

int memfd_seal(int fd, int seals)
{
	return fcntl(fd, F_ADD_SEALS, seals) < 0 ? fail_errno("cannot seal shared memory") : 0;
}

int memfd_check(int fd, int seals, uint64_t *size)
{
	int present = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (present < 0 || (present & seals) != seals)
		return fail(EPROTO, "received shared memory that isn't sealed");
	if (fstat(fd, &status) < 0)
		return fail_errno("cannot inspect shared memory");
	*size = (uint64_t)status.st_size;
	return 0;
}

int write_fully(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t wrote = write(fd, (const char *)data + done, size - done);

		if (wrote < 0 && errno != EINTR)
			return negative_errno();
		done += (size_t)MAX(wrote, 0);
	}
	return 0;
}
