#include "format/images/coco_elements.h"

#include <math.h>

#include "codec/outlines.h"
#include "format/json/cursor.h"

void coco_free(struct coco *coco)
{
	vec_free(&coco->images);
	vec_free(&coco->annotations);
	vec_free(&coco->categories);
	strings_free(&coco->keypoint_names);
	vec_free(&coco->data);
	vec_free(&coco->numbers);
}

/* The element is known to be sound JSON, so only its meaning can be wrong. */
static bool next_member(struct json_cursor *json, struct json_string *key)
{
	json_take(json, ',');
	if (json_take(json, '}') || json_peek(json) != '"' || json_take_key(json, key) < 0)
		return false;
	json_peek(json);
	return true;
}

static bool next_item(struct json_cursor *json)
{
	json_take(json, ',');
	return !json_take(json, ']') && json_peek(json);
}

static bool is_key(const struct json_string *key, const char *name)
{
	return key->size == strlen(name) && memcmp(key->text, name, key->size) == 0;
}

/* Some tools put quotes around numbers. */
static int take_real(struct json_cursor *json, double *real)
{
	bool is_quoted = json_take(json, '"');
	struct number number;

	if (!json_take_number(json, &number) || (is_quoted && !json_take(json, '"')))
		return fail(EBADMSG, "it isn't a number");
	*real = number.kind == NUMBER_SIGNED	 ? (double)number.whole
		: number.kind == NUMBER_UNSIGNED ? (double)number.large
						 : number.real;
	return isfinite(*real) ? 0 : fail(EBADMSG, "it isn't finite");
}

static int take_whole(struct json_cursor *json, double least, double most, int64_t *whole)
{
	double real = 0;
	int err = take_real(json, &real);

	if (err == 0 && (real < least || real > most || real != floor(real)))
		return fail(EBADMSG, "it isn't a whole number from %.0f to %.0f", least, most);
	*whole = (int64_t)real;
	return err;
}

static int take_side(struct json_cursor *json, uint32_t *side)
{
	int64_t whole = 0;
	int err = take_whole(json, 0, MAX_PIXELS, &whole);

	*side = (uint32_t)whole;
	return err;
}

static int take_text(struct json_cursor *json, struct json_string *text)
{
	int err = json_peek(json) == '"' ? json_take_string(json, text) ?: json_unescape(text)
					 : fail(EBADMSG, "it isn't a string");

	return err == 0 && memchr(text->text, 0, text->size) ? fail(EBADMSG, "it holds a NUL")
							     : err;
}

static int take_name(struct coco *coco, struct json_cursor *json, uint64_t *at)
{
	struct json_string text;

	*at = coco->data.count;
	return take_text(json, &text)
		       ?: bytes_append(&coco->data, text.text, text.size) ?: bytes_append(&coco->data, "", 1);
}

/* Returns whether it is a number. */
static int take_id(struct json_cursor *json, int64_t *id)
{
	const uint8_t *start = json->at;
	struct number number;
	size_t size;
	int err = json_skip_value(json, 1);

	size = (size_t)(json->at - start) - 2 * (size_t)(*start == '"');
	start += *start == '"';
	if (err < 0 || !size || number_parse((const char *)start, size, '.', &number) != size)
		number.kind = NUMBER_HUGE;
	if (number.kind == NUMBER_REAL && fabs(number.real) < 0x1p53 &&
	    number.real == floor(number.real))
		number = (struct number){ NUMBER_SIGNED, .whole = (int64_t)number.real };
	*id = number.kind == NUMBER_SIGNED ? number.whole : (int64_t)cache_hash_number(start, size);
	return err ?: number.kind == NUMBER_SIGNED;
}

/* Into `numbers`. */
static int take_reals(struct coco *coco, struct json_cursor *json)
{
	int err = json_take(json, '[') ? 0 : fail(EBADMSG, "it isn't a list");

	for (coco->numbers.count = 0; err == 0 && next_item(json);)
		err = vec_push(&coco->numbers, 0)
			      ?: take_real(json, &coco->numbers.at[coco->numbers.count - 1]);
	return err;
}

static int fail_in(int err, const struct json_string *key)
{
	return fail_within(err, "%.*s", (int)MIN(key->size, 40), key->text);
}

static int add_image(struct coco *coco, struct json_cursor *json)
{
	struct coco_image image = { .name_at = UINT64_MAX };
	struct json_string key;
	bool has_id = false;

	while (next_member(json, &key)) {
		int result = is_key(&key, "id")		 ? take_id(json, &image.id)
			     : is_key(&key, "file_name") ? take_name(coco, json, &image.name_at)
			     : *json->at == 'n'		 ? json_skip_value(json, 1)
			     : is_key(&key, "width")	 ? take_side(json, &image.size.width)
			     : is_key(&key, "height")	 ? take_side(json, &image.size.height)
							 : json_skip_value(json, 1);

		if (result < 0)
			return fail_in(result, &key);
		has_id |= is_key(&key, "id");
		image.has_number |= result > 0;
	}
	if (!has_id || image.name_at == UINT64_MAX)
		return fail(EBADMSG, "it has no %s", has_id ? "file_name" : "id");
	if (!image.size.width || !image.size.height)
		image.size = (struct size){ 0 };
	/* As tools on Windows write them. */
	for (char *at = (char *)coco->data.at + image.name_at; (at = strchr(at, '\\'));)
		*at = '/';
	return vec_push(&coco->images, image);
}

static int put_polygon(struct coco *coco)
{
	int64_t last[2] = { 0 };
	int err = coco->numbers.count % 2 ? fail(EBADMSG, "a polygon has an odd count of numbers")
					  : outline_put(&coco->data, OUTLINE_POLYGON)
						    ?: outline_put(&coco->data, (int64_t)coco->numbers.count);

	for (size_t i = 0; err == 0 && i < coco->numbers.count; i++) {
		double scaled = OUTLINE_GRAIN * coco->numbers.at[i];
		int64_t grains;

		if (fabs(coco->numbers.at[i]) > MAX_OUTLINE_COORDINATE)
			return fail(EBADMSG, "a polygon reaches past %d", MAX_OUTLINE_COORDINATE);
		grains = (int64_t)(scaled + 0.5);
		err = outline_put(&coco->data, grains - last[i % 2]);
		last[i % 2] = grains;
	}
	return err;
}

/*
 * A character less 48 has five bits of a number, lowest first, and a sixth if more follow. The last
 * five have the sign. From the fourth on, a number is a difference from the last but one.
 */
static int take_packed_runs(struct coco *coco, struct json_cursor *json)
{
	struct json_string text;
	int64_t number = 0;
	unsigned shift = 0;
	int err = take_text(json, &text);

	coco->numbers.count = 0;
	for (size_t i = 0; err == 0 && i < text.size; i++) {
		int64_t bits = text.text[i] - 48;
		size_t count = coco->numbers.count;

		if (bits < 0 || bits > 63 || shift > 30)
			return fail(EBADMSG, "its counts aren't COCO's runs");
		number += (bits & 31) << shift;
		shift += 5;
		if (bits & 32)
			continue;
		number -= bits & 16 ? (int64_t)1 << shift : 0;
		err = vec_push(&coco->numbers,
			       (double)number + (count > 2 ? coco->numbers.at[count - 2] : 0));
		number = shift = 0;
	}
	return err;
}

static int take_runs(struct coco *coco, struct json_cursor *json)
{
	struct size size = { 0 };
	struct json_string key;
	int err = 0;

	coco->numbers.count = 0;
	while (err == 0 && next_member(json, &key)) {
		if (is_key(&key, "counts"))
			err = (*json->at == '"' ? take_packed_runs : take_reals)(coco, json);
		else if (!is_key(&key, "size"))
			err = json_skip_value(json, 2);
		else if (!json_take(json, '[') || !next_item(json) ||
			 take_side(json, &size.height) < 0 || !next_item(json) ||
			 take_side(json, &size.width) < 0 || next_item(json))
			err = fail(EBADMSG, "its size isn't a height and a width");
	}
	err = err ?: outline_put(&coco->data, OUTLINE_RUNS)
		      ?: outline_put(&coco->data, (int64_t)coco->numbers.count + 2)
		      ?: outline_put(&coco->data, size.height) ?: outline_put(&coco->data, size.width);
	vec_each (length, &coco->numbers)
		err = err ?: outline_put(&coco->data, (int64_t)CLAMP(*length, -1, MAX_PIXELS + 1));
	return err;
}

static int take_shape(struct coco *coco, struct json_cursor json)
{
	struct json_cursor inside = json;
	int err = 0;

	if (json_take(&json, '{'))
		return take_runs(coco, &json);
	if (!json_take(&inside, '[') || json_peek(&inside) != '[')
		return take_reals(coco, &json) ?: coco->numbers.count ? put_polygon(coco) : 0;
	while (err == 0 && next_item(&inside))
		err = take_reals(coco, &inside) ?: coco->numbers.count ? put_polygon(coco) : 0;
	return err;
}

static int take_box(struct coco *coco, struct json_cursor *json, float box[4])
{
	int err = take_reals(coco, json);

	if (err == 0 && coco->numbers.count != 4)
		return fail(EBADMSG, "it isn't x, y, width and height");
	for (int i = 0; err == 0 && i < 4; i++) {
		/* A box that was dragged backwards has negative sides. */
		double side = coco->numbers.at[2 + i % 2];
		double corner = coco->numbers.at[i % 2] + (i < 2 ? MIN(side, 0) : MAX(side, 0));

		box[i] = (float)CLAMP(corner, -1e30, 1e30);
	}
	return err;
}

static int take_keypoints(struct coco *coco, struct json_cursor *json, uint32_t *count)
{
	int err = take_reals(coco, json);

	if (err == 0 &&
	    (*count || coco->numbers.count % 3 || coco->numbers.count / 3 > MAX_KEYPOINTS))
		return fail(EBADMSG, "they aren't up to %d of x, y and visibility", MAX_KEYPOINTS);
	*count = (uint32_t)(coco->numbers.count / 3);
	vec_each (number, &coco->numbers)
		err = err
			      ?: bytes_append(&coco->data,
					      &(float){ (float)CLAMP(*number, -1e30, 1e30) },
					      sizeof(float));
	return err;
}

static int add_annotation(struct coco *coco, struct json_cursor *json)
{
	static const char *const needed[] = { "image_id", "category_id", "bbox" };
	struct coco_annotation it = { .at = coco->data.count };
	struct json_cursor shape = { 0 };
	bool has[ARRAY_SIZE(needed)] = { 0 };
	struct json_string key;
	uint64_t shape_at;
	int err;

	while (next_member(json, &key)) {
		bool is_null = *json->at == 'n';

		for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
			has[i] |= !is_null && is_key(&key, needed[i]);
		if (is_key(&key, "segmentation") && !is_null)
			shape = *json;
		if (is_key(&key, "iscrowd"))
			it.object.is_crowd = strchr("1t", json->at[*json->at == '"']) != NULL;
		err = is_null			 ? json_skip_value(json, 1)
		      : is_key(&key, "image_id") ? take_id(json, &it.image)
		      : is_key(&key, "category_id")
			      ? take_whole(json, -0x1p53, 0x1p53, &it.object.label)
		      : is_key(&key, "bbox")	  ? take_box(coco, json, it.object.box)
		      : is_key(&key, "keypoints") ? take_keypoints(coco, json, &it.keypoints)
						  : json_skip_value(json, 1);
		if (err < 0)
			return fail_in(err, &key);
	}
	for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
		if (!has[i])
			return fail(EBADMSG,
				    "it has no %s; of COCO's files, only those of instances and "
				    "keypoints are read",
				    needed[i]);
	shape_at = coco->data.count;
	err = shape.at ? take_shape(coco, shape) : 0;
	/* That is an error only for those who draw it, and then on_error applies. */
	if (err == -EBADMSG) {
		coco->data.count = shape_at;
		err = outline_put(&coco->data, OUTLINE_DAMAGED);
	}
	if (err < 0)
		return err;
	it.object.shape_size = (uint32_t)(coco->data.count - shape_at);
	return vec_push(&coco->annotations, it);
}

static int take_keypoint_names(struct coco *coco, struct json_cursor *json)
{
	string_vec *names = &coco->keypoint_names;
	bool is_first = !names->count;
	int err = 0;

	if (!json_take(json, '['))
		return json_skip_value(json, 1);
	for (size_t i = 0; err == 0 && next_item(json); i++) {
		struct json_string text = { json->at };

		err = *json->at == '"' ? take_text(json, &text) : json_skip_value(json, 2);
		if (err == 0 && is_first)
			err = strings_add(names, "%.*s", (int)text.size, text.text);
		else if (err == 0)
			coco->keypoints_differ |= i >= names->count || !is_key(&text, names->at[i]);
	}
	return err;
}

static int add_category(struct coco *coco, struct json_cursor *json)
{
	struct coco_category it = { -1, UINT64_MAX };
	struct json_string key;

	while (next_member(json, &key)) {
		int err = is_key(&key, "id")	      ? take_whole(json, -0x1p53, 0x1p53, &it.id)
			  : is_key(&key, "keypoints") ? take_keypoint_names(coco, json)
			  : is_key(&key, "name") && *json->at == '"'
				  ? take_name(coco, json, &it.name_at)
				  : json_skip_value(json, 1);

		if (err < 0)
			return fail_in(err, &key);
	}
	return it.name_at == UINT64_MAX ? 0 : vec_push(&coco->categories, it);
}

int coco_add_element(void *coco, const char *member, struct record element)
{
	struct json_cursor json = json_cursor_on(element.data, element.size);
	int (*add)(struct coco *, struct json_cursor *) = same_text(member, "images") ? add_image
							  : same_text(member, "annotations")
								  ? add_annotation
							  : same_text(member, "categories")
								  ? add_category
								  : NULL;

	return !add		       ? 0
	       : json_take(&json, '{') ? add(coco, &json)
				       : fail(EBADMSG, "it isn't an object");
}
