#include "base/os/pagemap.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/util.h"

#define ENTRIES_AT_ONCE 512
#define PAGE_IS_PRESENT_OR_SWAPPED ((uint64_t)3 << 62)
#define PAGE_IS_A_FILES ((uint64_t)1 << 61)

/* 1 if there is a copy, 0 if there is none, or -1. */
static int find_copy(int pagemap, const void *memory, uint64_t size)
{
	uint64_t page_size = (uint64_t)getpagesize();
	uint64_t end = divide_up((uintptr_t)memory + size, page_size);
	uint64_t entries[ENTRIES_AT_ONCE];

	for (uint64_t page = (uintptr_t)memory / page_size; page < end; page += ENTRIES_AT_ONCE) {
		size_t count = MIN(end - page, ENTRIES_AT_ONCE);

		if (pread(pagemap, entries, count * sizeof(*entries),
			  (off_t)(page * sizeof(*entries))) != (ssize_t)(count * sizeof(*entries)))
			return -1;
		for (size_t i = 0; i < count; i++)
			if (entries[i] & PAGE_IS_PRESENT_OR_SWAPPED &&
			    !(entries[i] & PAGE_IS_A_FILES))
				return 1;
	}
	return 0;
}

int pagemap_open(void)
{
	scoped_fd int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);

	/* A sandbox may give zeros, which would hide every write. The stack has been written. */
	return fd >= 0 && find_copy(fd, &fd, sizeof(fd)) == 1 ? take_fd(&fd) : -1;
}

bool pagemap_has_copies(int pagemap, const void *memory, uint64_t size)
{
	return pagemap < 0 || find_copy(pagemap, memory, size) != 0;
}
