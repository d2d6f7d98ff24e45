#include "format/columnar/huggingface.h"

#include "base/json_tree.h"

#define KEY "huggingface"

int huggingface_take_metadata(struct columnar_file *file, const uint8_t *key, size_t key_size,
			      const uint8_t *value, size_t value_size)
{
	int err;

	if (file->description || key_size != strlen(KEY) || memcmp(key, KEY, key_size) != 0)
		return 0;
	err = json_tree_parse(value, value_size, &file->description);
	return err < 0 ? fail_within(err, "its Hugging Face metadata") : 0;
}

static bool is_member(const struct leaf *leaf, const char *parent, size_t length, const char *name)
{
	return strncmp(leaf->name, parent, length) == 0 && leaf->name[length] == '.' &&
	       (!name || same_text(leaf->name + length + 1, name));
}

/* It goes by the shape, since other programs drop the metadata when they rewrite a file. */
void huggingface_name_media(struct columnar_file *file)
{
	struct leaf *leaves = file->leaves.at;

	for (size_t i = 0; i + 1 < file->leaves.count; i++) {
		bool has_path_first = leaves[i].type.kind == LEAF_TEXT;
		struct leaf *bytes = &leaves[i + has_path_first],
			    *path = &leaves[i + !has_path_first];
		const char *name = path->name, *dot = strrchr(name, '.');
		size_t length = dot ? (size_t)(dot - name) : 0;

		if (!length || bytes->type.kind != LEAF_BYTES ||
		    !is_member(bytes, name, length, "bytes") ||
		    !is_member(path, name, length, "path") ||
		    (i && is_member(&leaves[i - 1], name, length, NULL)) ||
		    (i + 2 < file->leaves.count && is_member(&leaves[i + 2], name, length, NULL)))
			continue;
		bytes->name[length] = '\0';
		bytes->type.is_media = path->is_extra = true;
	}
}

static bool has_type(struct json_object *feature)
{
	return json_tree_member(feature, "_type", json_type_string);
}

/* A list is an array of one feature, or an object that has a "feature". */
static struct json_object *within_lists(struct json_object *feature)
{
	for (;;) {
		struct json_object *inner = NULL;

		if (json_object_is_type(feature, json_type_array))
			inner = json_object_array_get_idx(feature, 0);
		else if (has_type(feature))
			json_object_object_get_ex(feature, "feature", &inner);
		if (!inner)
			return feature;
		feature = inner;
	}
}

/* A member's own name may have dots. */
static struct json_object *find_feature(struct json_object *feature, const char *name)
{
	for (const char *end = name; feature && *name;) {
		struct json_object *member = NULL;
		char key[FIELD_NAME_MAX];

		end = strchrnul(end + 1, '.');
		snprintf(key, sizeof(key), "%.*s", (int)(end - name), name);
		if (!json_object_object_get_ex(feature, key, &member) && *end)
			continue;
		feature = within_lists(member);
		name = end += *end == '.';
	}
	return feature;
}

int huggingface_add_classes(const struct columnar_file *file, const struct leaf *leaf,
			    byte_vec *names)
{
	struct json_object *info = json_tree_member(file->description, "info", json_type_object);
	struct json_object *feature =
		find_feature(json_tree_member(info, "features", json_type_object), leaf->name);
	struct json_object *list = json_tree_member(feature, "names", json_type_array);
	const char *type = json_tree_text(json_tree_member(feature, "_type", json_type_string));

	if (!list || !type || !same_text(type, "ClassLabel") || leaf->type.kind != LEAF_NUMBER)
		return 0;
	for (size_t i = 0; i < json_object_array_length(list); i++) {
		const char *name = json_object_get_string(json_object_array_get_idx(list, i)) ?: "";

		if (bytes_append(names, name, strlen(name) + 1) < 0)
			return -ENOMEM;
	}
	return 0;
}
