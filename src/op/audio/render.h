/* Makes one sample's audio from its plan. */
#pragma once

#include "codec/audio/resampler.h"
#include "codec/audio/sound.h"
#include "op/audio/audio_chain.h"

#define MAX_AUDIO_VALUES (1 << 28)

/* One thread's, kept from sample to sample. It starts zeroed. */
struct audio_scratch {
	VEC(float) decoded, resampled;
	byte_vec frames;
	struct sound_resampler *resampler;
};

void audio_scratch_free(struct audio_scratch *scratch);

/* A row for each channel or band. */
struct audio_shape {
	uint64_t rows, length;
};

/* Of a result that lasts this long, from a file with this rate and these channels. */
struct audio_shape audio_shape_of(const struct audio_chain *chain, double seconds, uint32_t rate,
				  uint32_t channels);

/* The bytes that rendering takes. -EBADMSG past MAX_AUDIO_VALUES. */
int64_t audio_footprint(const struct audio_chain *chain, const struct audio_plan *plan,
			const struct sound *sound);

struct audio_output {
	float *data;
	uint64_t stride; /* of its rows, whose ends are cleared */
	uint64_t signal; /* set to how much of a row isn't padding */
};

int audio_render(const struct audio_chain *chain, const struct audio_plan *plan, uint64_t key,
		 struct sound *sound, struct audio_scratch *scratch, struct audio_output *output);
