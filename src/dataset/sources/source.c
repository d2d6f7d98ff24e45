#include "dataset/sources/source.h"

int sources_add(source_vec *sources, const char *name, const char *path)
{
	struct source source = { .name = strdup(name), .path = strdup(path) };

	if (source.name && source.path && vec_push(sources, source) == 0)
		return 0;
	free(source.name);
	free(source.path);
	return fail_no_memory();
}

void sources_free(source_vec *sources)
{
	vec_each (source, sources) {
		free(source->name);
		free(source->path);
		free(source->part);
		free(source->secret);
		vec_free(&source->images);
	}
	vec_free(sources);
}
