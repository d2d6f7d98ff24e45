#include "codec/codec.h"

int check_pixel_count(struct size size)
{
	if (!size.width || !size.height)
		return fail(EBADMSG, "its size is %u by %u", size.width, size.height);
	if ((uint64_t)size.width * size.height > MAX_PIXELS)
		return fail(EBADMSG, "%u by %u is over the limit of %u pixels", size.width,
			    size.height, MAX_PIXELS);
	return 0;
}

int check_fillable(struct size size, uint64_t needed, uint64_t available)
{
	if (needed > available)
		return fail(
			EBADMSG,
			"it is truncated: %u by %u pixels need at least %lu bytes, and it has %lu",
			size.width, size.height, needed, available);
	return 0;
}
