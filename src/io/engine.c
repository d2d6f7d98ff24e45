#include "io/engine.h"

static const struct engine_ops *const engines[] = {
	[RF_ENGINE_URING] = &engine_uring,
	[RF_ENGINE_DIRECT] = &engine_direct,
	[RF_ENGINE_PREAD] = &engine_pread,
	[RF_ENGINE_MMAP] = &engine_mmap,
};

const struct engine_ops *engine_ops_for(enum rf_engine which)
{
	return engines[which];
}

int engine_open(enum rf_engine which, const struct engine_config *config, struct engine **engine)
{
	return engines[which]->open(config, engine);
}

void engine_close(struct engine *engine)
{
	if (engine)
		engine->ops->close(engine);
}
