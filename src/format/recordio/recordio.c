/* What RecordIO records hold: an image header with labels, or a bare payload. */
#include "format/recordio/recordio.h"

#include <math.h>

#define SAMPLED_RECORDS 32

/* In a file this small, the labels of every record are counted. */
#define SCANNED_WHOLE (16 * MIB)

/* Enough to see past the labels of most records to the image's own signature. */
#define SAMPLED_BYTES 480

enum variant {
	VARIANT_BARE,
	VARIANT_IMAGE,
	VARIANT_FACES,
	VARIANT_BOXES,
};

static bool recordio_probe(const struct probe_data *probe)
{
	return probe->size >= 4 && load_u32(probe->head) == RECORDIO_MAGIC;
}

int part_check(const uint8_t *header, bool starts_record)
{
	uint32_t kind = part_decode(header).kind;

	if (load_u32(header) != RECORDIO_MAGIC)
		return fail(EBADMSG, "found %08x in place of the magic number", load_u32(header));
	if (kind > PART_LAST || (kind <= PART_FIRST) != starts_record)
		return fail(EBADMSG, "a part's flag, %u, is out of sequence", kind);
	return 0;
}

/* Joins the parts in place. Each drops 8 bytes of header and gets 4 of magic back, so it fits. */
static int join_parts(struct record record, enum variant variant, struct record *payload)
{
	uint8_t *joined = record.data + RECORDIO_PART_HEADER;
	struct part part = { PART_FIRST, 0 };
	uint64_t size = 0;
	uint64_t at = 0;

	for (; !part_ends_record(part); at += part_extent(part)) {
		int err;

		if (!range_fits(at, RECORDIO_PART_HEADER, record.size))
			return fail(EBADMSG, "it ends before its last part");
		err = part_check(record.data + at, at == 0);
		if (err < 0)
			return err;
		part = part_decode(record.data + at);
		if (!range_fits(at + RECORDIO_PART_HEADER, part.length, record.size))
			return fail(EBADMSG,
				    "its length field says %u bytes, but the next record starts "
				    "after %lu",
				    part.length, record.size - at - RECORDIO_PART_HEADER);
		if (at) {
			memcpy(joined + size, &(uint32_t){ RECORDIO_MAGIC }, 4);
			size += 4;
			memmove(joined + size, record.data + at + RECORDIO_PART_HEADER,
				part.length);
		}
		size += part.length;
	}
	if (at < record.size && variant == VARIANT_FACES)
		at += faces_metadata_size(record.data + at, record.size - at);
	/* Skipping this would hide the records that the index leaves out. */
	if (at + 4 <= record.size && load_u32(record.data + at) == RECORDIO_MAGIC)
		return fail(EILSEQ,
			    "the index disagrees with the data: it omits the record that follows");
	if (at < record.size)
		return fail(EBADMSG, "its length field leaves %lu bytes before the next record",
			    record.size - at);
	*payload = (struct record){ joined, size };
	return 0;
}

static bool has_image_signature(const uint8_t *data, size_t size)
{
	static const char signatures[][5] = { "\x89PNG", "RIFF", "II*\0", "MM\0*", "GIF8" };

	for (size_t i = 0; size >= 4 && i < ARRAY_SIZE(signatures); i++)
		if (memcmp(data, signatures[i], 4) == 0)
			return true;
	return size >= 4 && memcmp(data, "\xff\xd8\xff", 3) == 0;
}

/* An image where the labels should be, and none after them, means that their count is damaged. */
static bool label_count_is_damaged(const uint8_t *payload, size_t size, uint64_t image_at)
{
	const size_t header = sizeof(struct image_header);

	return image_at > header && has_image_signature(payload + header, size - header) &&
	       !(image_at < size && has_image_signature(payload + image_at, size - image_at));
}

static int put_labels(const struct shard *shard, const uint8_t *payload, uint32_t count,
		      struct sink *sink)
{
	const uint8_t *labels = payload + (count ? sizeof(struct image_header)
						 : offsetof(struct image_header, label));
	uint32_t delivered = shard->variant == VARIANT_FACES ? 1 : MAX(count, 1);
	int err = sink_put(sink, RECORDIO_LABEL,
			   (struct value){ labels, delivered * sizeof(float), RF_FLOAT32 });

	return err < 0 || shard->variant != VARIANT_BOXES ? err
							  : boxes_put(labels, delivered, sink);
}

static int recordio_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	struct record payload;
	uint64_t image_at;
	uint32_t labels;
	int err = join_parts(record, shard->variant, &payload);

	if (err < 0)
		return err;
	if (shard->variant == VARIANT_BARE)
		return sink_put(sink, 0, (struct value){ payload.data, payload.size, RF_UINT8 });
	labels = payload.size >= sizeof(struct image_header) ? load_u32(payload.data) : 0;
	image_at = sizeof(struct image_header) + (uint64_t)labels * sizeof(float);
	if (image_at > payload.size)
		return fail(EBADMSG,
			    "its %lu bytes cannot hold an image header with %u labels (if the file "
			    "has no such headers, set record_header=none)",
			    payload.size, MAX(labels, 1));
	if (label_count_is_damaged(payload.data, payload.size, image_at))
		return fail(EBADMSG,
			    "its header counts %u labels, but its image starts in their place",
			    labels);
	err = sink_put(
		sink, RECORDIO_IMAGE,
		(struct value){ payload.data + image_at, payload.size - image_at, RF_UINT8 });
	return err < 0 ? err : put_labels(shard, payload.data, labels, sink);
}

struct inference {
	unsigned readable;
	unsigned with_header;
	unsigned blank; /* with nothing but zeroes where a header would be, and no image after it */
	uint32_t fewest_labels, most_labels;
	struct box_layout layout; /* the first that was seen */
	unsigned with_layout, with_objects;
};

static void infer_layout(struct inference *inference, const uint8_t *labels, uint32_t count)
{
	struct box_layout layout;

	if (!boxes_find_layout(labels, count, &layout))
		return;
	if (!inference->with_layout)
		inference->layout = layout;
	if (layout.header == inference->layout.header &&
	    layout.object == inference->layout.object) {
		inference->with_layout++;
		inference->with_objects += count > layout.header;
	}
}

/* The header has no signature of its own. Text, tokens and noise fail on its wide zero fields. */
static void infer_from_payload(struct inference *inference, const uint8_t *payload, size_t seen,
			       uint64_t size, bool has_header)
{
	struct image_header header;
	uint64_t image_at;
	bool has_image;

	inference->readable++;
	if (seen < sizeof(header))
		return;
	memcpy(&header, payload, sizeof(header));
	image_at = sizeof(header) + (uint64_t)header.labels * sizeof(float);
	if (label_count_is_damaged(payload, seen, image_at)) {
		inference->with_header++;
		return;
	}
	has_image = image_at < seen && has_image_signature(payload + image_at, seen - image_at);
	if (image_at > size ||
	    !(has_header || has_image ||
	      (header.id >> 48 == 0 && !header.id2 && fpclassify(header.label) != FP_SUBNORMAL)))
		return;
	inference->with_header++;
	inference->blank += !has_image && !load_u64(payload) && !header.id;
	inference->fewest_labels = MIN(inference->fewest_labels, MAX(header.labels, 1));
	inference->most_labels = MAX(inference->most_labels, header.labels);
	if (seen >= sizeof(header) + 2 * sizeof(float))
		infer_layout(inference, payload + sizeof(header), header.labels);
}

static int infer_from_record(struct scanner *scanner, const struct shard *shard, uint64_t record,
			     struct inference *inference)
{
	uint64_t offset = shard->offsets.at[record];
	uint64_t extent = shard->offsets.at[record + 1] - offset;
	size_t seen = MIN(extent, SAMPLED_BYTES);
	const uint8_t *bytes;
	struct part part;
	uint64_t size;
	int err = scanner_peek(scanner, offset, seen, &bytes);

	/* Damage is reported when the record is read, where on_error applies. */
	if (err < 0 || seen < RECORDIO_PART_HEADER || part_check(bytes, true) < 0)
		return err;
	part = part_decode(bytes);
	size = part.kind == PART_WHOLE ? part.length : extent;
	if (part.kind == PART_FIRST && part.length < sizeof(struct image_header))
		return 0;
	infer_from_payload(inference, bytes + RECORDIO_PART_HEADER,
			   MIN(seen - RECORDIO_PART_HEADER, part.length), size,
			   scanner->options->record_header != RF_RECORD_HEADER_AUTO);
	return 0;
}

static int infer_from_records(struct scanner *scanner, const struct shard *shard, uint64_t wanted,
			      struct inference *inference)
{
	uint64_t count = MIN(shard->count, wanted);

	*inference = (struct inference){ .fewest_labels = UINT32_MAX, .most_labels = 1 };
	for (uint64_t i = 0; i < count; i++) {
		int err = infer_from_record(scanner, shard, spread_pick(i, count, shard->count),
					    inference);

		if (err < 0)
			return err;
	}
	return 0;
}

/* Where there are several labels a few records often differ, so it looks harder. */
static int infer_labels(struct scanner *scanner, const struct shard *shard,
			const struct odd_records *odd, struct inference *inference)
{
	int err = 0;

	if (scanner->file->size <= SCANNED_WHOLE)
		return infer_from_records(scanner, shard, shard->count, inference);
	if (inference->most_labels > 1)
		err = infer_from_records(scanner, shard,
					 (uint64_t)SAMPLED_RECORDS * SAMPLED_RECORDS, inference);
	for (size_t i = 0; err == 0 && i < odd->count; i++)
		err = infer_from_record(scanner, shard, odd->at[i], inference);
	return err;
}

static int add_label_field(struct scanner *scanner, struct shard *shard,
			   const struct odd_records *odd, struct inference *inference)
{
	struct field label = { .name = "label", .dtype = RF_FLOAT32, .rule = FIELD_LIST };

	if (shard->variant == VARIANT_FACES)
		return vec_push(&shard->fields, label);
	label.ragged = scanner->options->ragged_labels || shard->variant == VARIANT_BOXES;
	if (!label.ragged && inference->fewest_labels == inference->most_labels) {
		int err = infer_labels(scanner, shard, odd, inference);

		if (err < 0)
			return err;
	}
	label.ragged |= inference->fewest_labels < inference->most_labels;
	if (!label.ragged && inference->most_labels > 1)
		label.shape[label.ndim++] = inference->most_labels;
	return vec_push(&shard->fields, label);
}

/* Returns the variant, or a negative errno. */
static int choose_variant(struct scanner *scanner, struct shard *shard,
			  const struct inference *inference)
{
	int faces;

	switch (scanner->options->record_header) {
	case RF_RECORD_HEADER_NONE:
		return VARIANT_BARE;
	case RF_RECORD_HEADER_IMAGE:
		return VARIANT_IMAGE;
	case RF_RECORD_HEADER_DETECTION:
		return VARIANT_BOXES;
	case RF_RECORD_HEADER_INSIGHTFACE:
		break;
	case RF_RECORD_HEADER_AUTO:
		if (inference->with_header * 2 <= inference->readable)
			return VARIANT_BARE;
		if (inference->blank == inference->with_header)
			return fail(EINVAL,
				    "its records begin with zeroes, which could be headers with a "
				    "label of 0, or data: set record_header=image or "
				    "record_header=none");
		/* A few damaged records mustn't change the fields. */
		if (inference->with_objects &&
		    inference->with_layout * 8 >= inference->with_header * 7)
			return VARIANT_BOXES;
	}
	faces = faces_open(scanner, shard);
	if (faces < 0)
		return faces;
	return faces ? VARIANT_FACES : VARIANT_IMAGE;
}

static int index_recordio(struct scanner *scanner, struct shard *shard)
{
	struct inference inference = { 0 };
	struct odd_records odd = { 0 };
	int variant = recordio_index(scanner, shard, &odd)
		       ?: infer_from_records(scanner, shard, SAMPLED_RECORDS, &inference)
		       ?: choose_variant(scanner, shard, &inference);
	int err;

	if (variant < 0)
		return variant;
	shard->variant = (uint32_t)variant;
	if (variant == VARIANT_BARE)
		return fields_add(&shard->fields, "data", 4, bytes_field(FIELD_FIXED));
	err = fields_add(&shard->fields, "image", 5, bytes_field(FIELD_FIXED))
		      ?: add_label_field(scanner, shard, &odd, &inference);
	return err == 0 && variant == VARIANT_BOXES ? boxes_add_fields(shard) : err;
}

static bool recordio_can_parse(const struct shard *shard)
{
	return shard->variant == VARIANT_BARE ||
	       shard->fields.count >
		       (shard->variant == VARIANT_BOXES ? RECORDIO_BOX_CLASSES : RECORDIO_LABEL);
}

const struct format_ops format_recordio = {
	.name = "recordio",
	.probe = recordio_probe,
	.index = index_recordio,
	.parse = recordio_parse,
	.can_parse = recordio_can_parse,
	.if_lengths_differ = " (if they may differ, set ragged_labels)",
};
