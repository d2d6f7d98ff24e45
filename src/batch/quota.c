#include "batch/quota.h"

#include "base/error.h"
#include "base/text.h"

int quota_take(struct quota_claim *claim, struct quota *quota, uint64_t bytes)
{
	if (!quota->limit)
		return 0;
	if (bytes > quota->limit)
		return fail(
			ENOMEM,
			"decoding it takes about %s, but the memory budget leaves each worker's "
			"decoders %s; raise memory or lower workers",
			size_phrase(bytes).text, size_phrase(quota->limit).text);
	pthread_mutex_lock(&quota->lock);
	while (quota->used + bytes > quota->limit)
		pthread_cond_wait(&quota->is_freed, &quota->lock);
	quota->used += bytes;
	pthread_mutex_unlock(&quota->lock);
	*claim = (struct quota_claim){ quota, bytes };
	return 0;
}

void quota_release(struct quota_claim *claim)
{
	struct quota *quota = claim->quota;

	if (!quota)
		return;
	pthread_mutex_lock(&quota->lock);
	quota->used -= claim->bytes;
	pthread_cond_broadcast(&quota->is_freed);
	pthread_mutex_unlock(&quota->lock);
	claim->quota = NULL;
}
