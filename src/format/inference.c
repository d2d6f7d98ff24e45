#include "format/inference.h"

#include "base/cleanup.h"
#include "format/columnar/groups.h"

static int inference_find(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	struct inference *inference = (struct inference *)sink;
	field_vec *fields = &inference->shard->fields;
	long found = fields_find(fields, name, length, inference->next_field);

	if (found < 0) {
		struct field unseen = inference->rule == FIELD_JSON ? text_field(FIELD_JSON)
								    : bytes_field(inference->rule);
		int err;

		unseen.untyped = true;
		err = fields_add(fields, name, length, unseen);
		if (err < 0)
			return err;
		found = (long)fields->count - 1;
	}
	*field = (uint32_t)found;
	inference->next_field = *field + 1;
	return 0;
}

static int inference_put(struct sink *sink, uint32_t field, const struct value *value)
{
	struct inference *inference = (struct inference *)sink;
	struct observation *observation;
	struct tally *tally;

	if (value->ndim > RF_MAX_DIMS)
		return fail(EBADMSG, "a value has more than %d dimensions", RF_MAX_DIMS);
	while (inference->tallies.count <= field)
		if (vec_push(&inference->tallies, (struct tally){ 0 }) < 0)
			return -ENOMEM;
	tally = &inference->tallies.at[field];
	if (tally->observation >= inference->observations.count ||
	    inference->observations.at[tally->observation].field != field) {
		tally->observation = inference->observations.count;
		if (vec_resize(&inference->observations, tally->observation + 1) < 0)
			return -ENOMEM;
	}
	observation = &inference->observations.at[tally->observation];
	*observation = (struct observation){ field,	     value->dtype,  value->opaque,
					     value->untyped, value->limits, value->ndim };
	for (uint32_t dim = 0; dim < value->ndim; dim++)
		observation->shape[dim] = value->shape ? value->shape[dim]
						       : value->size / rf_dtype_size(value->dtype);
	return 0;
}

void inference_init(struct inference *inference, struct scanner *scanner, struct shard *shard,
		    enum field_rule rule)
{
	*inference = (struct inference){ { inference_put, inference_find }, scanner, shard, rule };
	shard->fields.count = 0;
}

void inference_free(struct inference *inference)
{
	sink_free(&inference->sink);
	vec_free(&inference->observations);
	vec_free(&inference->tallies);
}

static bool same_type(const struct observation *a, const struct observation *b)
{
	return a->dtype == b->dtype && a->opaque == b->opaque && a->untyped == b->untyped &&
	       a->limits == b->limits && a->ndim == b->ndim &&
	       (!a->ndim || memcmp(a->shape, b->shape, a->ndim * sizeof(*a->shape)) == 0);
}

static void merge_sighting(struct inference *inference, const struct observation *observation,
			   uint64_t record)
{
	struct field *field = &inference->shard->fields.at[observation->field];
	struct field seen = { .dtype = observation->dtype,
			      .rule = inference->rule,
			      .opaque = observation->opaque,
			      .untyped = observation->untyped,
			      .limits = observation->limits };

	seen.ragged = seen.opaque || seen.untyped || seen.dtype == RF_TEXT;
	seen.ndim = seen.untyped ? 1 : seen.ragged ? 0 : observation->ndim;
	memcpy(seen.shape, observation->shape, sizeof(seen.shape));
	if (field_merge(field, &seen))
		return;
	/* Whether that matters depends on `fields` and `dtype`, which a scan may not look at. */
	if (!field->mixed)
		scanner_warn(inference->scanner,
			     "record %lu has %s as %s, but earlier ones have %s", record,
			     field->name, field_phrase(&seen).text, field_phrase(field).text);
	field->mixed = true;
	seen.dtype = field->dtype;
	field_merge(field, &seen);
}

/* `result` is what came of reading and parsing the record, before which `known` fields were. */
static int settle_record(struct inference *inference, uint64_t number, int result, size_t known)
{
	for (size_t i = 0; result == 0 && i < inference->observations.count; i++) {
		const struct observation *observation = &inference->observations.at[i];
		struct tally *tally = &inference->tallies.at[observation->field];

		if (tally->records++ && same_type(observation, &tally->merged))
			continue;
		merge_sighting(inference, observation, number);
		tally->merged = *observation;
	}
	inference->observations.count = 0;
	inference->parsed += result == 0;
	if (result == 0)
		return 0;
	error_prefix("record %lu at offset %lu", number, shard_offset(inference->shard, number));
	if (result != -EBADMSG)
		return result;
	if (!*inference->first_damage)
		snprintf(inference->first_damage, MESSAGE_MAX, "%s", rf_last_error());
	inference->shard->fields.count = known;
	return 0;
}

int inference_add(struct inference *inference, struct record record)
{
	const struct shard *shard = inference->shard;
	size_t known = shard->fields.count;

	return settle_record(inference, record.number,
			     shard->format->parse(shard, record, &inference->sink), known);
}

void inference_forget_fields(struct inference *inference)
{
	inference->shard->fields.count = inference->tallies.count = inference->parsed = 0;
}

int inference_finish(struct inference *inference)
{
	field_vec *fields = &inference->shard->fields;

	if (!inference->parsed && *inference->first_damage)
		return fail(EBADMSG, "%s", inference->first_damage);
	for (size_t i = 0; i < fields->count; i++)
		if ((i >= inference->tallies.count ||
		     inference->tallies.at[i].records < inference->parsed) &&
		    !field_merge_absence(&fields->at[i]))
			return fail(EINVAL, "only some of its records have %s", fields->at[i].name);
	return 0;
}

int record_parse_copy(struct scanner *scanner, const struct shard *shard, uint64_t number,
		      byte_vec *buffer, struct sink *sink)
{
	uint64_t size = shard_record_size(shard, number);
	const uint8_t *bytes;
	int err;

	if (shard_is_grouped(shard))
		return groups_read_record(scanner, shard, number, buffer)
			       ?: shard->format->parse(
					  shard,
					  (struct record){ buffer->at, buffer->count, number },
					  sink);
	err = size > RECORD_MAX ? fail(EBADMSG, "it is over the limit of 2 GiB")
				: scanner_peek(scanner, shard_offset(shard, number), size, &bytes);
	if (err < 0 || (err = vec_reserve(buffer, size + 1)) < 0)
		return err;
	memcpy(buffer->at, bytes, size);
	return shard->format->parse(shard, (struct record){ buffer->at, size, number }, sink);
}

int infer_schema(struct scanner *scanner, struct shard *shard, enum field_rule rule)
{
	scoped(inference_free) struct inference inference = { 0 };
	scoped(bytes_free) byte_vec buffer = { 0 };
	int err = 0;

	inference_init(&inference, scanner, shard, rule);
	for (uint64_t i = 0; err == 0 && i < shard->count; i++) {
		size_t known = shard->fields.count;

		err = record_parse_copy(scanner, shard, i, &buffer, &inference.sink);
		err = settle_record(&inference, i, err, known);
	}
	return err < 0 ? err : inference_finish(&inference);
}
