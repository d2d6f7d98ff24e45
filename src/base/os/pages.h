#pragma once

#include <sys/mman.h>

#include "base/util.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE (2 * MIB)

/* For a table that is read at random, and by forked workers, which then share its pages whole. */
static inline void prefer_huge_pages(void *table, size_t size)
{
	uintptr_t start = align_up((uintptr_t)table, HUGE_PAGE);
	uintptr_t end = align_down((uintptr_t)table + size, HUGE_PAGE);

	if (start < end)
		madvise((void *)start, end - start, MADV_COLLAPSE);
}
