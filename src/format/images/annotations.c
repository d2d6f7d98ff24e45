#include "format/images/annotations.h"

#include "base/cleanup.h"
#include "codec/outlines.h"

static const struct field described[ANNOTATION_FIELDS] = {
	[ANNOTATION_BOXES] = { "boxes", RF_FLOAT32, .ragged = true },
	[ANNOTATION_LABELS] = { "labels", RF_INT64, .ragged = true },
	[ANNOTATION_IMAGE_ID] = { "image_id", RF_INT64 },
	[ANNOTATION_CROWDS] = { "iscrowd", RF_BOOL, .ragged = true },
	[ANNOTATION_KEYPOINTS] = { "keypoints", RF_FLOAT32, .ragged = true },
	[ANNOTATION_MASKS] = { "masks", RF_UINT8, .ragged = true, .opaque = true },
	[ANNOTATION_CLASS_MASK] = { "class_mask", RF_UINT8, .ragged = true, .opaque = true },
};

struct annotations annotations_of(const struct shard *shard, uint64_t record)
{
	struct annotations it = { 0 };
	const char *name;
	size_t size;

	if (!shard_lists_files(shard) || shard->variant != LABELS_OBJECTS)
		return it;
	name = sample_file_name(shard, record);
	name += strlen(name) + 1;
	size = sample_file(shard, record)->label;
	if (size < sizeof(it.header) ||
	    size > file_list_names_size(shard) - (size_t)(name - file_list_names(shard)))
		return it;
	memcpy(&it.header, name, sizeof(it.header));
	if (it.header.keypoints > MIN(MAX_KEYPOINTS, (size - sizeof(it.header)) / sizeof(uint16_t)))
		return (struct annotations){ 0 };
	it.mirror_order = (const uint8_t *)name + sizeof(it.header);
	it.at = it.mirror_order + it.header.keypoints * sizeof(uint16_t);
	it.end = (const uint8_t *)name + size;
	return it;
}

int annotations_end_file(struct file_list_builder *builder)
{
	struct sample_file *file = &builder->files.at[builder->files.count - 1];
	const char *name = (const char *)builder->names.at + file->name_at;
	size_t size = builder->names.count - file->name_at - strlen(name) - 1;

	file->label = (uint32_t)size;
	return size > RECORD_MAX ? fail(EFBIG, "%s has over 2 GiB of annotations", name) : 0;
}

int annotations_finish(struct file_list_builder *builder, struct scanner *scanner, uint32_t fields,
		       struct shard *shard)
{
	scoped_free char *root = NULL;
	int err = file_list_root(scanner->file, shard->format, scanner->options, &root)
			  ?: file_list_finish(builder, scanner, root, shard);

	shard->variant = LABELS_OBJECTS;
	for (uint32_t i = ANNOTATION_BOXES; err == 0 && i < fields; i++)
		err = vec_push(&shard->fields, described[i]);
	return err;
}

bool annotations_can_parse(const struct shard *shard)
{
	return shard->variant == LABELS_OBJECTS && shard->fields.count > ANNOTATION_LABELS &&
	       shard->fields.count <= ANNOTATION_FIELDS;
}

static int add_value(const struct stored_object *object, const uint8_t *rest, size_t points_size,
		     uint32_t field, byte_vec *to)
{
	switch (field) {
	case ANNOTATION_BOXES:
		return bytes_append(to, object->box, sizeof(object->box));
	case ANNOTATION_LABELS:
		return bytes_append(to, &object->label, sizeof(object->label));
	case ANNOTATION_CROWDS:
		return bytes_append(to, &(bool){ object->is_crowd }, sizeof(bool));
	case ANNOTATION_KEYPOINTS:
		return bytes_append(to, rest, points_size);
	default:
		return outline_put(to, object->label)
			       ?: outline_put(to, object->shape_size)
			       ?: bytes_append(to, rest + points_size, object->shape_size);
	}
}

static int gather(struct annotations it, uint32_t field, bool has_crowds, byte_vec *to)
{
	size_t points_size = 3 * sizeof(float) * it.header.keypoints;
	struct stored_object object;
	int err = 0;

	if (field >= ANNOTATION_MASKS ? !it.header.has_shapes
				      : field == ANNOTATION_KEYPOINTS && !points_size)
		return fail(EINVAL, "no annotation has %s",
			    field >= ANNOTATION_MASKS ? "a segmentation" : "keypoints");
	if (field >= ANNOTATION_MASKS)
		err = outline_put(to, it.header.size.width)
			      ?: outline_put(to, it.header.size.height);
	while (err == 0 && (size_t)(it.end - it.at) >= sizeof(object)) {
		memcpy(&object, it.at, sizeof(object));
		it.at += sizeof(object);
		if (points_size + object.shape_size > (size_t)(it.end - it.at))
			return fail(EILSEQ, "its index is damaged");
		if (!object.is_crowd || has_crowds)
			err = add_value(&object, it.at, points_size, field, to);
		it.at += points_size + object.shape_size;
	}
	return err;
}

int annotations_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	struct annotations it = annotations_of(shard, record.number);
	bool has_crowds = shard->fields.count > ANNOTATION_CROWDS &&
			  sink_wants(sink, shard_field(shard, ANNOTATION_CROWDS));
	int err = it.at ? file_list_parse(shard, record, sink)
			: fail(EILSEQ, "its index is damaged");

	for (uint32_t i = ANNOTATION_BOXES; err == 0 && i < shard->fields.count; i++) {
		if (!sink_wants(sink, shard_field(shard, i)))
			continue;
		sink->scratch.count = 0;
		err = i == ANNOTATION_IMAGE_ID
			      ? bytes_append(&sink->scratch, &it.header.id, sizeof(it.header.id))
			      : gather(it, i, has_crowds || i == ANNOTATION_CLASS_MASK,
				       &sink->scratch);
		if (err == 0)
			err = sink_put(sink, shard_field(shard, i),
				       (struct value){ sink->scratch.at, sink->scratch.count,
						       described[i].dtype });
	}
	return err;
}
