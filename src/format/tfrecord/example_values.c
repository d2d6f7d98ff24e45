#include "format/tfrecord/example_values.h"

static int append_run(struct values *values, struct wire run)
{
	int err = 0;

	if (run.at == run.end)
		return 0;
	if (!values->run.at && !values->joined.count) {
		values->run = run;
		return 0;
	}
	if (values->run.at)
		err = bytes_append(&values->joined, values->run.at, wire_size(values->run));
	values->run = (struct wire){ 0 };
	return err < 0 ? err : bytes_append(&values->joined, run.at, wire_size(run));
}

static int append_ints(struct values *values, struct wire run)
{
	uint64_t count = values->count;
	uint64_t *ints;

	/* Each takes a byte at least. Pages that turn out not to be needed are never touched. */
	if (vec_reserve(&values->joined, (count + wire_size(run)) * sizeof(*ints)) < 0)
		return -ENOMEM;
	ints = (void *)values->joined.at;
	for (uint64_t value; run.at < run.end; ints[count++] = value)
		if (!wire_take_varint(&run, &value))
			return fail_malformed();
	values->count = count;
	values->joined.count = count * sizeof(*ints);
	return 0;
}

/* Numbers may be packed, or one to an item, or both. */
static int append_item(struct values *values, const struct wire_item *item)
{
	size_t size = wire_size(item->value);
	bool is_packed = item->type == WIRE_BYTES;

	if (values->kind == KIND_INTS && (is_packed || item->type == WIRE_VARINT))
		return append_ints(values, item->value);
	if (values->kind == KIND_FLOATS && (is_packed || item->type == WIRE_FIXED32) &&
	    size % sizeof(float) == 0) {
		values->count += size / sizeof(float);
		return append_run(values, item->value);
	}
	if (values->kind != KIND_BYTES || !is_packed)
		return fail_malformed();
	values->count++;
	return vec_push(&values->sizes, size) < 0 ? -ENOMEM : append_run(values, item->value);
}

/* Lists of one kind add up, and one of another kind replaces them. Returns the kind that stands. */
static int skip_replaced_lists(struct wire *feature)
{
	struct wire rest = *feature;
	struct wire_item list;
	int kind = KIND_NONE;
	int found;

	for (const uint8_t *at = rest.at; (found = take_nested(&rest, KIND_INTS, &list)) > 0;
	     at = rest.at) {
		if ((int)list.number != kind)
			feature->at = at;
		kind = (int)list.number;
	}
	return found < 0 ? found : kind;
}

/* Writers that choose a kind by looking at the values give an empty list any. */
static bool is_empty(struct wire feature)
{
	for (struct wire_item list; take_nested(&feature, KIND_INTS, &list) > 0;)
		if (wire_size(list.value))
			return false;
	return true;
}

static int append_feature(struct values *values, struct wire feature)
{
	int kind = skip_replaced_lists(&feature);
	struct wire_item list, item;
	int found;

	if (kind <= KIND_NONE)
		return kind;
	if (values->count && (int)values->kind != kind)
		return is_empty(feature) ? 0 : fail(EBADMSG, "its steps differ in type");
	values->kind = (enum kind)kind;
	while ((found = take_nested(&feature, KIND_INTS, &list)) > 0) {
		while ((found = take_known(&list.value, 1, &item)) > 0) {
			int err = append_item(values, &item);

			if (err < 0)
				return err;
		}
		if (found < 0)
			break;
	}
	return found;
}

int values_decode(struct values *values, struct wire message, bool is_sequence)
{
	struct wire_item step;
	int found;

	values->kind = KIND_NONE;
	values->run = (struct wire){ 0 };
	values->count = values->joined.count = values->sizes.count = values->steps.count = 0;
	if (!is_sequence)
		return append_feature(values, message);
	while ((found = take_nested(&message, 1, &step)) > 0) {
		uint64_t before = values->count;
		int err = append_feature(values, step.value)
				  ?: vec_push(&values->steps, values->count - before);

		if (err < 0)
			return err;
	}
	return found;
}

void values_free(struct values *values)
{
	vec_free(&values->joined);
	vec_free(&values->sizes);
	vec_free(&values->steps);
}
