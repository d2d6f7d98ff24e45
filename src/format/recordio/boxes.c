/*
 * MXNet's detection labels: a header that begins with its own width and an object's, then objects
 * that each begin with a class, xmin, ymin, xmax and ymax.
 */
#include "format/recordio/recordio.h"

struct object {
	float class;
	struct {
		float xmin, ymin, xmax, ymax;
	} box;
};

static bool load_width(const uint8_t *label, uint32_t least, uint32_t *width)
{
	float value;

	memcpy(&value, label, sizeof(value));
	if (!(value >= (float)least && value < 1 << 24))
		return false;
	*width = (uint32_t)value;
	return (float)*width == value;
}

bool boxes_find_layout(const uint8_t *labels, uint32_t count, struct box_layout *layout)
{
	return count >= 2 && load_width(labels, 2, &layout->header) &&
	       load_width(labels + sizeof(float), 5, &layout->object) && layout->header <= count &&
	       (count - layout->header) % layout->object == 0;
}

int boxes_add_fields(struct shard *shard)
{
	struct field boxes = { .name = "boxes", .dtype = RF_FLOAT32, .ragged = true };
	struct field classes = { .name = "box_classes", .dtype = RF_FLOAT32, .ragged = true };

	return vec_push(&shard->fields, boxes) < 0 ? -ENOMEM : vec_push(&shard->fields, classes);
}

int boxes_put(const uint8_t *labels, uint32_t count, struct sink *sink)
{
	struct box_layout layout;
	struct object object;
	uint8_t *boxes, *classes;
	size_t objects, kept = 0;

	if (!sink_wants(sink, RECORDIO_BOXES) && !sink_wants(sink, RECORDIO_BOX_CLASSES))
		return 0;
	if (!boxes_find_layout(labels, count, &layout))
		return fail(
			EBADMSG,
			"its %u labels aren't a detection header and whole objects (if the file "
			"holds no boxes, set record_header=image)",
			count);
	objects = (count - layout.header) / layout.object;
	if (vec_resize(&sink->scratch, MAX(objects, 1) * sizeof(object)) < 0)
		return -ENOMEM;
	boxes = sink->scratch.at;
	classes = boxes + objects * sizeof(object.box);
	for (size_t at = layout.header; at < count; at += layout.object) {
		memcpy(&object, labels + at * sizeof(float), sizeof(object));
		if (object.box.xmax > object.box.xmin && object.box.ymax > object.box.ymin) {
			memcpy(boxes + kept * sizeof(object.box), &object.box, sizeof(object.box));
			memcpy(classes + kept++ * sizeof(float), &object.class, sizeof(float));
		}
	}
	return sink_put(sink, RECORDIO_BOXES,
			(struct value){ boxes, kept * sizeof(object.box), RF_FLOAT32 })
		       ?: sink_put(sink, RECORDIO_BOX_CLASSES,
				   (struct value){ classes, kept * sizeof(float), RF_FLOAT32 });
}
