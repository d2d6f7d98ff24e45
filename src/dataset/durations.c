#include "dataset/durations.h"

#include <math.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "codec/audio/sound.h"
#include "dataset/measure.h"

uint32_t to_milliseconds(double seconds)
{
	return seconds > 0 ? (uint32_t)ceil(MIN(seconds * 1000 - 1e-6, UINT32_MAX)) : 0;
}

static int measure_sound(struct media_input *input, struct decoding **decoding, uint32_t *length)
{
	scoped(sound_close) struct sound sound = { 0 };
	int err = sound_open(&sound, input) ?: sound_measure(&sound);

	if (err == 0)
		*length = to_milliseconds((double)sound.length / sound.rate);
	return err;
}

static enum suit suit_of(const struct field *field)
{
	return field->opaque ? field_suits(field->name, FILE_AUDIO) : SUITS_NOT;
}

/* The field's own name may lack that of its source, or be only the kind of a joined folder. */
static bool is_audio(const struct scanner *scanner, const struct shard *shard, uint32_t field)
{
	const char *wanted = named_options(scanner->options)->audio_field;
	const struct field *it = &shard->fields.at[field];
	const char *own = wanted && *scanner->name &&
					  !strncmp(wanted, scanner->name, strlen(scanner->name))
				  ? wanted + strlen(scanner->name)
				  : NULL;

	if (wanted && !(own && !*own))
		return same_text_in_any_case(it->name, own && *own == '.' ? own + 1 : wanted);
	vec_each (other, &shard->fields)
		if (suit_of(other) > suit_of(it))
			return false;
	return suit_of(it) != SUITS_NOT;
}

int durations_measure(struct scanner *scanner, struct shard *shard)
{
	return measure_samples(scanner, shard,
			       &(struct measurer){ measure_sound, false, is_audio });
}

int durations_gather(const table_vec *tables, length_vec *lengths)
{
	const struct table *table = NULL;
	enum suit best = SUITS_NOT;

	vec_each (candidate, tables) {
		vec_each (shard, &candidate->shards) {
			if (!shard->lengths.count ||
			    (table && suit_of(&shard->fields.at[shard->length_field]) <= best))
				continue;
			table = candidate;
			best = suit_of(&shard->fields.at[shard->length_field]);
		}
	}
	if (!table)
		return fail(EINVAL, "max_seconds and buckets go by the audio's length, but these "
				    "samples have none; set files, audio_field or length_field");
	if (vec_resize(lengths, table->samples) < 0)
		return -ENOMEM;
	vec_each (shard, &table->shards)
		for (uint64_t i = 0; i < shard->count; i++)
			lengths->at[shard->first + i] = shard->lengths.count ? shard->lengths.at[i]
									     : 0;
	return 0;
}
