/* COCO's JSON: a list of image files, with the objects in each. */
#include "base/cleanup.h"
#include "format/images/coco_elements.h"
#include "format/json/array.h"
#include "format/json/cursor.h"
#include "format/words.h"

#define MAX_NAMED_CATEGORY 65535

static bool first_element_has(struct json_cursor json, const char *name)
{
	struct json_string key;
	bool goes_on = json_take(&json, '[') && json_take(&json, '{');

	while (goes_on && json_peek(&json) == '"' && json_take_key(&json, &key) == 0) {
		if (same_text(lower_case((const char *)key.text, key.size).text, name))
			return true;
		goes_on = json_skip_value(&json, 3) == 0 && json_take(&json, ',');
	}
	return false;
}

/* A line of JSON Lines may have a list of images too, but then another line follows. */
static bool coco_probe(const struct probe_data *probe)
{
	struct json_cursor json = json_cursor_on(probe->head, probe->size);
	bool goes_on = same_text(probe->extension, "json") && json_take(&json, '{');
	unsigned marks = 0;
	struct json_string key;

	while (goes_on && json_peek(&json) == '"' && json_take_key(&json, &key) == 0) {
		struct word name = lower_case((const char *)key.text, key.size);

		marks += (same_text(name.text, "images") && first_element_has(json, "file_name")) ||
			 (same_text(name.text, "annotations") &&
			  first_element_has(json, "image_id")) ||
			 (same_text(name.text, "categories") && first_element_has(json, "name"));
		if (json_skip_value(&json, 1) < 0)
			return marks && probe->size < probe->content_size;
		goes_on = json_take(&json, ',');
	}
	return marks > 1 && json_take(&json, '}') && !json_peek(&json);
}

/* Those of one image stay in the file's order. */
static int compare_annotations(const void *left, const void *right)
{
	const struct coco_annotation *a = *(struct coco_annotation *const *)left;
	const struct coco_annotation *b = *(struct coco_annotation *const *)right;

	return (a->image > b->image) - (a->image < b->image) ?: (a > b) - (a < b);
}

static int compare_ids(const void *left, const void *right)
{
	return (*(const int64_t *)left > *(const int64_t *)right) -
	       (*(const int64_t *)left < *(const int64_t *)right);
}

struct assembly {
	struct coco coco;
	struct file_list_builder builder;
	VEC(struct coco_annotation *) sorted;
	VEC(int64_t) ids;
	struct annotations_header common;
	uint16_t mirror_order[MAX_KEYPOINTS];
};

static void assembly_free(struct assembly *it)
{
	coco_free(&it->coco);
	file_list_builder_free(&it->builder);
	vec_free(&it->sorted);
	vec_free(&it->ids);
}

static int sort_by_image(struct assembly *it)
{
	vec_each (image, &it->coco.images)
		if (vec_push(&it->ids, image->id) < 0)
			return -ENOMEM;
	qsort(it->ids.at, it->ids.count, sizeof(int64_t), compare_ids);
	for (size_t i = 1; i < it->ids.count; i++)
		if (it->ids.at[i] == it->ids.at[i - 1])
			return fail(EBADMSG, "two of its images have the id %ld", it->ids.at[i]);
	vec_each (annotation, &it->coco.annotations) {
		if (!bsearch(&annotation->image, it->ids.at, it->ids.count, sizeof(int64_t),
			     compare_ids))
			return fail(EBADMSG,
				    "annotations: element %zu is of an image that isn't listed",
				    it->sorted.count);
		it->common.keypoints = MAX(it->common.keypoints, annotation->keypoints);
		it->common.has_shapes |= annotation->object.shape_size > 0;
		if (vec_push(&it->sorted, annotation) < 0)
			return -ENOMEM;
	}
	if (it->sorted.count)
		qsort((void *)it->sorted.at, it->sorted.count, sizeof(void *), compare_annotations);
	return 0;
}

/* As in left_eye, Left Eye and eye_left. */
static bool are_left_and_right(const char *left, const char *right)
{
	struct word a = lower_case(left, strlen(left)), b = lower_case(right, strlen(right));
	const char *word = strstr(a.text, "left");
	size_t at = word ? (size_t)(word - a.text) : 0;

	return word && strncmp(a.text, b.text, at) == 0 && strncmp(b.text + at, "right", 5) == 0 &&
	       same_text(word + 4, b.text + at + 5);
}

static void pair_keypoints(struct assembly *it)
{
	const string_vec *names = &it->coco.keypoint_names;
	uint16_t named = (uint16_t)MIN(names->count, it->common.keypoints);

	for (uint32_t i = 0; i < it->common.keypoints; i++)
		it->mirror_order[i] = (uint16_t)i;
	for (uint16_t i = 0; i < named; i++) {
		for (uint16_t j = 0; j < named; j++) {
			if (are_left_and_right(names->at[i], names->at[j])) {
				it->mirror_order[i] = j;
				it->mirror_order[j] = i;
			}
		}
	}
	if (it->coco.keypoints_differ)
		it->mirror_order[0] = NO_MIRROR_ORDER;
}

/* A class's number is its id, so those that no category has get no name. */
static int add_classes(struct assembly *it)
{
	scoped_free const char **names = (const char **)calloc(MAX_NAMED_CATEGORY + 1,
							       sizeof(char *));
	int64_t count = 0;
	int err = 0;

	if (!names)
		return fail_no_memory();
	vec_each (category, &it->coco.categories) {
		if (category->id > MAX_NAMED_CATEGORY)
			return 0;
		if (category->id >= 0)
			names[category->id] = (const char *)it->coco.data.at + category->name_at;
		count = MAX(count, category->id + 1);
	}
	for (int64_t id = 0; err == 0 && id < count; id++)
		err = file_list_add_class(&it->builder, names[id] ?: "");
	return err;
}

static int add_object(struct assembly *it, const struct coco_annotation *annotation)
{
	static const float absent[3 * MAX_KEYPOINTS];
	const uint8_t *data = it->coco.data.at + annotation->at;
	size_t own = 3 * sizeof(float) * annotation->keypoints;
	byte_vec *to = &it->builder.names;

	return bytes_append(to, &annotation->object, sizeof(annotation->object))
		       ?: bytes_append(to, data, own)
		       ?: bytes_append(to, absent, 3 * sizeof(float) * it->common.keypoints - own)
		       ?: bytes_append(to, data + own, annotation->object.shape_size);
}

static int add_file(struct assembly *it, const struct coco_image *image)
{
	struct annotations_header header = it->common;
	size_t first = 0;
	int err;

	header.id = image->has_number ? image->id : image - it->coco.images.at;
	header.size = image->size;
	err = file_list_add_file(&it->builder, (const char *)it->coco.data.at + image->name_at, 0)
		      ?: bytes_append(&it->builder.names, &header, sizeof(header))
		      ?: bytes_append(&it->builder.names, it->mirror_order, header.keypoints * sizeof(uint16_t));
	for (size_t end = it->sorted.count; first < end;)
		if (it->sorted.at[(first + end) / 2]->image < image->id)
			first = (first + end) / 2 + 1;
		else
			end = (first + end) / 2;
	for (; err == 0 && first < it->sorted.count && it->sorted.at[first]->image == image->id;
	     first++)
		err = add_object(it, it->sorted.at[first]);
	return err ?: annotations_end_file(&it->builder);
}

static int index_coco(struct scanner *scanner, struct shard *shard)
{
	scoped(assembly_free) struct assembly it = { 0 };
	int err = json_walk_members(scanner, coco_add_element, &it.coco);

	if (err == 0 && !it.coco.images.count)
		return fail(EBADMSG, "it lists no images");
	err = err ?: sort_by_image(&it) ?: add_classes(&it);
	pair_keypoints(&it);
	for (size_t i = 0; err == 0 && i < it.coco.images.count; i++)
		err = scanner_heartbeat(scanner) ?: add_file(&it, &it.coco.images.at[i]);
	coco_free(&it.coco);
	err = err ?: annotations_finish(&it.builder, scanner, ANNOTATION_FIELDS, shard);
	if (err == -ENOENT && !scanner->options->root)
		return fail(ENOENT, "%s; set root to the images' folder", rf_last_error());
	return err;
}

const struct format_ops format_coco = {
	"coco",		  coco_probe,
	index_coco,	  annotations_parse,
	file_list_locate, .can_parse = annotations_can_parse,
	.is_text = true,  .has_file_per_sample = true,
};
