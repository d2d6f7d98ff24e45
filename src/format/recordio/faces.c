/*
 * InsightFace's RecordIO files. Beside the images are records of two labels and no image: one for
 * each identity, and one with id 0 whose labels are the first identity's key and one past the last.
 */
#include "base/cleanup.h"
#include "format/recordio/recordio.h"
#include "format/sidecar.h"

#define METADATA_LABELS 2
#define METADATA_LENGTH (sizeof(struct image_header) + METADATA_LABELS * sizeof(float))
#define METADATA_EXTENT (RECORDIO_PART_HEADER + METADATA_LENGTH)

struct metadata {
	uint64_t record;
	float keys[METADATA_LABELS];
	bool has_id_0;
};

typedef VEC(struct metadata) metadata_vec;

static bool is_metadata(const uint8_t *record)
{
	return load_u32(record) == RECORDIO_MAGIC && load_u32(record + 4) == METADATA_LENGTH &&
	       load_u32(record + RECORDIO_PART_HEADER) == METADATA_LABELS;
}

uint64_t faces_metadata_size(const uint8_t *bytes, uint64_t size)
{
	uint64_t at = 0;

	while (size - at >= METADATA_EXTENT && is_metadata(bytes + at))
		at += METADATA_EXTENT;
	return at;
}

/* Only a record of just the right size is read, so the images cost nothing. */
static int find_metadata(struct scanner *scanner, const struct shard *shard, metadata_vec *found)
{
	for (uint64_t i = 0; i < shard->count; i++) {
		struct metadata metadata = { .record = i };
		const uint8_t *bytes;
		int err;

		if (shard->offsets.at[i + 1] - shard->offsets.at[i] != METADATA_EXTENT)
			continue;
		err = scanner_peek(scanner, shard->offsets.at[i], METADATA_EXTENT, &bytes);
		if (err < 0)
			return err;
		if (!is_metadata(bytes))
			continue;
		bytes += RECORDIO_PART_HEADER;
		metadata.has_id_0 = !load_u64(bytes + offsetof(struct image_header, id));
		memcpy(metadata.keys, bytes + sizeof(struct image_header), sizeof(metadata.keys));
		if (vec_push(found, metadata) < 0)
			return -ENOMEM;
	}
	return 0;
}

/*
 * Whether the keys count the images, or else the identities, since a packer leaves out images that
 * it can't read. Above 2^24 the keys are rounded.
 */
static bool counts_the_file(const struct metadata *metadata, uint64_t images, uint64_t identities)
{
	const float *keys = metadata->keys;
	float after_images = (float)(images + 1);

	if (!metadata->has_id_0 || !images)
		return false;
	if (keys[0] == after_images)
		return keys[1] >= keys[0];
	return identities && keys[0] > after_images && keys[1] == keys[0] + (float)identities;
}

/* That file begins "classes,height,width". */
static int has_property_file(struct scanner *scanner)
{
	scoped(sidecar_close) struct sidecar property = { 0 };
	char line[64];
	const char *at = line;
	uint64_t number;
	int err = sidecar_open(&property, scanner, "/property", false);

	/* Something that is no file, such as a class's folder, may have the name too. */
	if (err <= 0)
		return err == -EINVAL ? 0 : err;
	if (!fgets(line, sizeof(line), property.stream))
		return 0;
	for (int i = 0; i < 3; i++) {
		if (!text_take_number(&at, &number) || (i < 2 && *at != ','))
			return 0;
		at += strspn(at, ", ");
	}
	return 1;
}

static int recognise(struct scanner *scanner, const struct shard *shard, const metadata_vec *found)
{
	uint64_t images = shard->count - found->count;
	const struct metadata *doubtful = NULL;
	int err;

	if (!images)
		return 0;
	vec_each (metadata, found) {
		if (counts_the_file(metadata, images, found->count - 1))
			return 1;
		if (metadata->has_id_0)
			doubtful = metadata;
	}
	err = has_property_file(scanner);
	/* Verifying goes on, since truncation also upsets the counts. */
	if (err == 0 && doubtful && scanner->tolerance != TOLERATE_LOSS)
		return fail(EINVAL,
			    "record %lu has two labels and no image, like InsightFace's metadata, "
			    "but its counts don't fit the file: set record_header=insightface, or "
			    "record_header=image if it is a sample",
			    doubtful->record);
	return err;
}

/* Metadata between two images becomes part of the first one's extent. */
static void drop_metadata(struct shard *shard, const metadata_vec *found)
{
	const struct metadata *next = found->at;
	uint64_t *offsets = shard->offsets.at;
	uint64_t kept = 0, end = 0;

	for (uint64_t i = 0; i < shard->count; i++) {
		if (next < found->at + found->count && next->record == i) {
			next++;
			continue;
		}
		end = offsets[i + 1];
		offsets[kept++] = offsets[i];
	}
	offsets[kept] = end;
	shard->count = kept;
	shard->offsets.count = kept + 1;
}

int faces_open(struct scanner *scanner, struct shard *shard)
{
	bool is_declared = scanner->options->record_header == RF_RECORD_HEADER_INSIGHTFACE;
	metadata_vec found = { 0 };
	int result = find_metadata(scanner, shard, &found);

	if (result == 0)
		result = is_declared ? 1 : recognise(scanner, shard, &found);
	if (result > 0 && found.count)
		drop_metadata(shard, &found);
	vec_free(&found);
	return result;
}
