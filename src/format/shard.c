#include "format/shard.h"

void shard_free(struct shard *shard)
{
	if (shard->offsets.capacity)
		vec_free(&shard->offsets);
	if (shard->notes.capacity)
		vec_free(&shard->notes);
	if (shard->lengths.capacity)
		vec_free(&shard->lengths);
	if (shard->groups.capacity)
		vec_free(&shard->groups);
	vec_free(&shard->fields);
	free(shard->renumbering);
	free(shard->relabelling);
	*shard = (struct shard){ 0 };
}
