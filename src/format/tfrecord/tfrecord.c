/* What TFRecord records hold: Examples, or payloads of any other kind. */
#include "format/tfrecord/tfrecord.h"

#include "format/inference.h"
#include "format/tfrecord/example.h"

#define VOTERS 15
#define MAX_ASKED 1024
#define VOTING_BYTES (16 * MIB)

enum variant {
	VARIANT_BARE,
	VARIANT_EXAMPLE,
};

static bool tfrecord_probe(const struct probe_data *probe)
{
	/* A writer that is given no records leaves an empty shard. */
	if (!probe->size)
		return probe->options->format
			       ? same_text(probe->options->format, "tfrecord")
			       : strcasestr(basename(probe->path), "tfrec") ||
					 strcasestr(basename(probe->path), ".record");
	return probe->size >= TFRECORD_HEADER && tfrecord_header_is_sound(probe->head);
}

static int check_record(const uint8_t *record, uint64_t size)
{
	uint64_t length;

	if (size < TFRECORD_FRAMING)
		return fail(EBADMSG, "truncated: only %lu bytes of it are there", size);
	if (!tfrecord_header_is_sound(record))
		return fail(EBADMSG, "its length fails its checksum");
	length = load_u64(record);
	if (length > size - TFRECORD_FRAMING)
		return fail(EBADMSG, "truncated: it claims %lu bytes, but only %lu are there",
			    length, size - TFRECORD_FRAMING);
	/* Skipping this would hide the records that the index leaves out. */
	if (length < size - TFRECORD_FRAMING)
		return fail(EILSEQ,
			    "the index disagrees with the data: it omits the record that follows");
	if (tfrecord_mask(crc32c(0, record + TFRECORD_HEADER, length)) !=
	    load_u32(record + TFRECORD_HEADER + length))
		return fail(EBADMSG, "its payload fails its checksum");
	return 0;
}

static int tfrecord_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	const uint8_t *payload;
	uint64_t size;
	int err = check_record(record.data, record.size);

	if (err < 0)
		return err;
	payload = record.data + TFRECORD_HEADER;
	size = record.size - TFRECORD_FRAMING;
	if (shard->variant == VARIANT_EXAMPLE)
		return example_parse(payload, size, sink);
	return sink_put(sink, shard_field(shard, 0), (struct value){ payload, size, RF_UINT8 });
}

/* Damage is reported when the record is read, where on_error applies. */
static int likeness_of(struct scanner *scanner, uint64_t offset, uint64_t size)
{
	const uint8_t *record;
	int err;

	if (size > RECORD_MAX)
		return LIKE_EITHER;
	err = scanner_peek(scanner, offset, size, &record);
	if (err < 0)
		return err;
	if (check_record(record, size) < 0)
		return LIKE_EITHER;
	return example_likeness(record + TFRECORD_HEADER, size - TFRECORD_FRAMING);
}

/* Records from all through the file vote, so that an odd one doesn't decide for the rest. */
static int holds_examples(struct scanner *scanner, const struct shard *shard)
{
	uint64_t step = MAX(shard->count / VOTERS, 1);
	uint64_t record = 0, round = 0, bytes = 0;
	unsigned votes[LIKE_AN_EXAMPLE + 1] = { 0 };

	while (round < step && votes[LIKE_EITHER] < MAX_ASKED) {
		const uint64_t *bounds = shard->offsets.at + record;
		int likeness = likeness_of(scanner, bounds[0], bounds[1] - bounds[0]);

		if (likeness < 0)
			return likeness;
		votes[likeness]++;
		bytes += bounds[1] - bounds[0];
		if (votes[LIKE_AN_EXAMPLE] + votes[LIKE_OTHER_DATA] >=
		    (bytes > VOTING_BYTES ? 3 : VOTERS))
			break;
		record += step;
		if (record >= shard->count)
			record = ++round;
	}
	return votes[LIKE_AN_EXAMPLE] && votes[LIKE_AN_EXAMPLE] >= votes[LIKE_OTHER_DATA];
}

static int index_tfrecord(struct scanner *scanner, struct shard *shard)
{
	int result = tfrecord_index(scanner, shard);

	if (result == 0 && !shard->count)
		scanner_warn(scanner, "the file is empty");
	if (result < 0 || !shard->count)
		return result;
	if (scanner->options->record_header != RF_RECORD_HEADER_NONE)
		result = holds_examples(scanner, shard);
	if (result < 0)
		return result;
	if (!result)
		return fields_add(&shard->fields, "data", 4, bytes_field(FIELD_FIXED));
	shard->variant = VARIANT_EXAMPLE;
	return infer_schema(scanner, shard, FIELD_LIST);
}

const struct format_ops format_tfrecord = {
	.name = "tfrecord",
	.probe = tfrecord_probe,
	.index = index_tfrecord,
	.parse = tfrecord_parse,
};
