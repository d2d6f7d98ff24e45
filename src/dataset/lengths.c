#include "dataset/lengths.h"

#include "base/cleanup.h"
#include "base/convert.h"
#include "dataset/aspect.h"
#include "dataset/durations.h"
#include "format/inference.h"

struct gauge {
	struct sink sink;
	const struct shard *shard;
	const struct rf_options *options;
	uint64_t length;
	byte_vec record;
	VEC(const struct field *) wanted;
};

const char *lengths_wanted(const struct rf_options *options)
{
	if (named_options(options)->aspect_buckets != RF_NONE)
		return IMAGE_SIZES;
	if (options->length_field)
		return options->length_field;
	if (options_go_by_time(options))
		return DURATIONS;
	/* Windows of a token stream are all as long, so they needn't be measured. */
	if (options->weigh_by == RF_WEIGH_BY_TOKENS && options->seq_len == RF_NONE)
		return "auto";
	return options->packing || options->buckets != RF_NONE || options->max_tokens != RF_NONE
		       ? "auto"
		       : NULL;
}

/* Tokens before other lists of numbers, those before text, and that before bytes. */
static int suitability(const struct field *field)
{
	static const char *const usual[] = { "text", "tokens", "input_ids" };
	bool is_text = field->dtype == RF_TEXT || (field->opaque && same_text(field->name, "txt"));
	int kind = field_is_list(field) ? 3 : is_text ? 2 : field->ragged;
	int name = 0;

	if (same_text(field->name, KEY_FIELD))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
		name = same_text_in_any_case(field->name, usual[i]) ? 2 + (int)i : name;
	return kind ? 16 * kind + 2 * name + field->ragged : 0;
}

static long choose_field(const field_vec *fields, const char *source_name, const char *wanted)
{
	size_t prefix = strlen(source_name);
	long best = -1;

	if (prefix && fields->count == 1 && same_text(wanted, source_name))
		return 0;
	if (prefix && strncmp(wanted, source_name, prefix) == 0 && wanted[prefix] == '.')
		wanted += prefix + 1;
	for (size_t i = 0; i < fields->count; i++) {
		if (same_text_in_any_case(fields->at[i].name, wanted))
			return (long)i;
		if (suitability(&fields->at[i]) > (best < 0 ? 0 : suitability(&fields->at[best])))
			best = (long)i;
	}
	return same_text(wanted, "auto") ? best : -1;
}

static int gauge_find(struct sink *sink, const char *name, size_t length, uint32_t *field)
{
	const struct shard *shard = ((struct gauge *)sink)->shard;
	const char *wanted = shard->fields.at[shard->length_field].name;

	*field = strlen(wanted) == length && memcmp(wanted, name, length) == 0 ? shard->length_field
									       : NOT_WANTED;
	return 0;
}

static int read_seconds(struct gauge *gauge, const struct value *value)
{
	char mark = gauge->options->decimal == RF_DECIMAL_COMMA ? ',' : '.';
	double seconds = 0;
	int err = value->dtype == RF_TEXT || value->dtype == RF_UINT8
			  ? convert_text(&seconds, RF_FLOAT64, value->data, value->size, mark)
		  : value->size == rf_dtype_size(value->dtype)
			  ? convert_numbers(&seconds, RF_FLOAT64, value->data, value->dtype, 1,
					    false)
			  : -EINVAL;

	gauge->length = to_milliseconds(seconds);
	if (err == 0 && gauge->length)
		return 0;
	return fail(EINVAL, "length_field: its %s isn't a number of seconds above 0",
		    gauge->shard->fields.at[gauge->shard->length_field].name);
}

static int gauge_put(struct sink *sink, uint32_t field, const struct value *value)
{
	struct gauge *gauge = (struct gauge *)sink;

	if (field != gauge->shard->length_field)
		return 0;
	if (options_go_by_time(gauge->options))
		return read_seconds(gauge, value);
	gauge->length = value->size / rf_dtype_size(value->dtype);
	return 0;
}

static void gauge_free(struct gauge *gauge)
{
	sink_free(&gauge->sink);
	vec_free(&gauge->record);
	vec_free(&gauge->wanted);
}

/* Otherwise a format may only count a value's numbers, and not read them. */
static int want_values(struct gauge *gauge)
{
	const struct shard *shard = gauge->shard;

	for (size_t i = 0; i < shard->fields.count; i++)
		if (vec_push(&gauge->wanted,
			     i == shard->length_field ? &shard->fields.at[i] : NULL) < 0)
			return -ENOMEM;
	gauge->sink.wanted = gauge->wanted.at;
	return 0;
}

static int measure_record(struct scanner *scanner, struct gauge *gauge, uint64_t number)
{
	const struct shard *shard = gauge->shard;
	int err;

	gauge->length = 0;
	if (!options_go_by_time(gauge->options) &&
	    (shard->format->is_stream ||
	     (shard->format->is_array && !(shard->format->columnar && shard->variant)))) {
		gauge->length = shard_record_size(shard, number) /
				rf_dtype_size(shard->fields.at[0].dtype);
		return 0;
	}
	err = record_parse_copy(scanner, shard, number, &gauge->record, &gauge->sink);
	/* It will fail again when it is read, where on_error applies. */
	if (err == -EBADMSG) {
		gauge->length = 0;
		return 0;
	}
	if (err == 0 && !gauge->length && options_go_by_time(gauge->options))
		err = read_seconds(gauge, &(struct value){ .dtype = RF_FLOAT64 });
	return err == -EINVAL ? fail_within(err, "record %lu", number) : err;
}

int lengths_measure(struct scanner *scanner, struct shard *shard)
{
	scoped(gauge_free) struct gauge gauge = { { gauge_put, gauge_find },
						  shard,
						  scanner->options };
	const char *wanted = lengths_wanted(scanner->options);
	/* A leaf's other fields only describe its first. */
	const field_vec fields = { shard->fields.at, scanner->part ? MIN(shard->fields.count, 1)
								   : shard->fields.count };
	long field = wanted && !shard_lists_files(shard)
			     ? choose_field(&fields, scanner->name, wanted)
			     : -1;
	int err;

	if (wanted && same_text(wanted, IMAGE_SIZES))
		return aspect_measure(scanner, shard);
	if (wanted && same_text(wanted, DURATIONS))
		return durations_measure(scanner, shard);
	if (field < 0 || !shard->count) {
		vec_free(&shard->lengths);
		return 0;
	}
	shard->length_field = (uint32_t)field;
	/* A pass over row groups has them as a by-product. */
	if (shard->lengths.count && !options_go_by_time(scanner->options))
		return 0;
	err = vec_resize(&shard->lengths, shard->count)
		      ?: options_go_by_time(scanner->options) ? want_values(&gauge)
							      : 0;
	for (uint64_t i = 0; err == 0 && i < shard->count; i++) {
		err = measure_record(scanner, &gauge, i);
		shard->lengths.at[i] = (uint32_t)MIN(gauge.length, UINT32_MAX);
	}
	return err;
}

static int check_all_agree(const struct table *table)
{
	const struct shard *first = table->shards.at;

	vec_each (shard, &table->shards)
		if (shard->lengths.count != shard->count ||
		    shard_field(shard, shard->length_field) !=
			    shard_field(first, first->length_field))
			return fail(EINVAL, "%s is measured by %s, but %s isn't; set length_field",
				    first->path, first->fields.at[first->length_field].name,
				    shard->path);
	return 0;
}

int lengths_gather(const table_vec *tables, const struct rf_options *options, length_vec *lengths,
		   const struct field **measured)
{
	const struct table *table = NULL;
	const struct field *best = NULL;
	int err;

	if (!lengths_wanted(options))
		return 0;
	if (same_text(lengths_wanted(options), IMAGE_SIZES))
		return aspect_gather(tables, options, lengths);
	if (same_text(lengths_wanted(options), DURATIONS))
		return durations_gather(tables, lengths);
	vec_each (candidate, tables) {
		const struct shard *shard = candidate->shards.at;

		if (shard->lengths.count && !candidate->has_windows &&
		    (!best ||
		     suitability(&shard->fields.at[shard->length_field]) > suitability(best))) {
			table = candidate;
			best = &shard->fields.at[shard->length_field];
		}
	}
	if (!table)
		return fail(EINVAL,
			    "buckets, max_tokens, packing and weigh_by need samples that have a "
			    "length, but %s%s",
			    options->length_field ? "there is no such field as "
						  : "these have no list or text to measure",
			    options->length_field ? options->length_field : "");
	err = check_all_agree(table);
	if (err < 0 || (err = vec_resize(lengths, table->samples)) < 0)
		return err;
	vec_each (shard, &table->shards)
		memcpy(lengths->at + shard->first, shard->lengths.at,
		       shard->count * sizeof(uint32_t));
	*measured =
		&table->fields.at[shard_field(table->shards.at, table->shards.at->length_field)];
	return 0;
}
