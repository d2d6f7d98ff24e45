/* The conventions that give RecordIO's labels a meaning: InsightFace's, and detection. */
#include <math.h>

#include "support/samples.h"

struct writer {
	FILE *data, *index;
};

static struct writer start_file(const char *stem, bool with_index)
{
	return (struct writer){ create_file(text("%s.rec", stem)),
				with_index ? create_file(text("%s.idx", stem)) : NULL };
}

static void add(struct writer writer, uint64_t id, const float *labels, uint32_t count,
		const char *image)
{
	size_t image_at = 24 + (count > 1 ? 4 * (size_t)count : 0);
	uint8_t *payload = keep_until_test_ends(calloc(1, image_at + strlen(image) + 1));

	if (count > 1)
		memcpy(payload, &count, 4);
	memcpy(payload + (count > 1 ? 24 : 4), labels, 4 * (size_t)count);
	memcpy(payload + 8, &id, 8);
	memcpy(payload + image_at, image, strlen(image) + 1);
	if (writer.index)
		fprintf(writer.index, "%lu\t%ld\n", id, ftell(writer.data));
	append_record(writer.data, payload, image_at + strlen(image));
}

static void add_pair(struct writer writer, uint64_t id, uint64_t a, uint64_t b, const char *image)
{
	add(writer, id, (float[]){ (float)a, (float)b }, 2, image);
}

static void finish_file(struct writer writer)
{
	fclose(writer.data);
	if (writer.index)
		fclose(writer.index);
}

static uint64_t draw(uint64_t *seed, uint64_t limit)
{
	*seed = *seed * 6364136223846793005 + 1442695040888963407;
	return (*seed >> 33) % limit;
}

/* Some of these make a record just as long as a metadata record. */
static const char *face(uint64_t i)
{
	return text("\xff\xd8\xff%0*lu", (int)(i % 9), i);
}

/* Two faces to an identity, with or without the second label that says they are aligned. */
static void add_face(struct writer writer, uint64_t i)
{
	add(writer, 1 + i, (float[]){ (float)(i >> 1), 1 }, i % 3 ? 1 : 2, face(i));
}

static void check_faces(const char *stem, const char *settings, uint64_t count)
{
	struct rf_dataset *dataset = open_dataset(scratch(text("%s.rec", stem)), settings);

	assert_int_equal(rf_dataset_sample_count(dataset), count);
	for (uint64_t i = 0; i < count; i++) {
		assert_value(dataset, i, "image", "uint8[]", face(i), strlen(face(i)));
		assert_array(dataset, i, "label", "float32", float, (float)(i >> 1));
	}
	rf_dataset_close(dataset);
}

static uint64_t count_samples(const char *name, const char *settings)
{
	struct rf_dataset *dataset = open_dataset(scratch(name), settings);
	uint64_t count = rf_dataset_sample_count(dataset);

	rf_dataset_close(dataset);
	return count;
}

static void metadata_is_no_sample_wherever_it_lies(void **state)
{
	uint64_t seed = 1;

	for (unsigned round = 0; round < 80; round++) {
		const char *stem = text("%u", round);
		struct writer writer = start_file(stem, round % 2);
		uint64_t identities = 1 + draw(&seed, 40), faces = 2 * identities;
		uint64_t key_0_at = draw(&seed, 3 * identities + 1);
		uint64_t face_count = 0, identity = 0;
		bool is_mixed = round % 4 > 1;

		for (uint64_t i = 0; i <= 3 * identities; i++) {
			if (i == key_0_at) {
				add_pair(writer, 0, faces + 1, faces + 1 + identities, "");
			} else if (face_count == faces ||
				   (is_mixed && identity < identities && draw(&seed, 2))) {
				add_pair(writer, faces + 1 + identity, 2 * identity + 1,
					 2 * identity + 3, "");
				identity++;
			} else {
				add_face(writer, face_count++);
			}
		}
		finish_file(writer);
		check_faces(stem, "", faces);
		check_faces(stem, "record_header=insightface", faces);
		assert_int_equal(count_samples(text("%s.rec", stem), "record_header=image"),
				 3 * identities + 1);
	}
}

static const char *write_faces(const char *stem, uint64_t first_identity, uint64_t end)
{
	struct writer writer = start_file(stem, true);

	for (uint64_t i = 0; i < 4; i++)
		add_face(writer, i);
	add_pair(writer, 0, first_identity, end, "");
	add_pair(writer, first_identity, 1, 3, "");
	add_pair(writer, first_identity + 1, 3, 5, "");
	finish_file(writer);
	return stem;
}

static void keys_must_count_the_images_or_the_identities(void **state)
{
	check_faces(write_faces("images_left_out", 8, 10), "", 4);
	check_faces(write_faces("identities_left_out", 5, 20), "", 4);
	check_faces(write_faces("neither", 2, 9), "record_header=insightface", 4);
	assert_int_equal(count_samples("neither.rec", "record_header=image"), 7);
	assert_fails(try_reading(scratch("neither.rec"), ""), EINVAL, "record_header=insightface");
}

static void a_property_file_marks_faces_without_metadata(void **state)
{
	struct writer writer = start_file("train", true);
	struct rf_dataset *dataset;

	for (uint64_t i = 0; i < 6; i++)
		add_pair(writer, i, i >> 1, 1, face(i));
	finish_file(writer);
	write_text("property", "of somebody\n");
	dataset = open_dataset(scratch("train.rec"), "");
	assert_array(dataset, 5, "label", "float32[2]", float, 2, 1);
	rf_dataset_close(dataset);
	write_text("property", "3,112,112\n6\n");
	check_faces("train", "", 6);
}

/* A file is often packed beside its images, one of whose classes may have any name. */
static void a_folder_named_property_means_nothing(void **state)
{
	struct records records = { .count = 3, .least = 40 };

	write_records(&records, "train");
	write_text("property/1.jpg", "an image");
	assert_int_equal(count_samples("train.rec", ""), 3);
}

static void ordinary_pairs_of_labels_are_not_metadata(void **state)
{
	for (int kind = 0; kind < 3; kind++) {
		struct writer writer = start_file(text("%d", kind), false);
		struct rf_dataset *dataset;

		/* Labels like key 0's, with images; with none at all; and with one missing. */
		for (uint64_t i = 0; i < 5; i++)
			add_pair(writer, i, 5, 5,
				 kind == 1 || (kind == 2 && i == 3) ? "" : face(i));
		finish_file(writer);
		dataset = open_dataset(scratch(text("%d.rec", kind)), "");
		assert_int_equal(rf_dataset_sample_count(dataset), 5);
		assert_array(dataset, 0, "label", "float32[2]", float, 5, 5);
		rf_dataset_close(dataset);
	}
}

static void random_objects_give_their_boxes(void **state)
{
	uint64_t seed = 2;

	for (unsigned round = 0; round < 20; round++) {
		struct writer writer = start_file(text("%u", round), round % 2);
		uint32_t header = 2 + (uint32_t)draw(&seed, 4),
			 width = 5 + (uint32_t)draw(&seed, 3);
		struct {
			float labels[220], boxes[30][4], classes[30];
			uint32_t count;
			size_t kept;
		} samples[12] = { 0 };
		struct rf_dataset *dataset;

		for (uint64_t i = 0; i < ARRAY_SIZE(samples); i++) {
			__auto_type sample = &samples[i];

			sample->count = header + width * (uint32_t)draw(&seed, 31);
			for (uint32_t at = 2; at < sample->count; at++)
				sample->labels[at] = (float)draw(&seed, 6) / 4;
			sample->labels[0] = (float)header;
			sample->labels[1] = (float)width;
			for (uint32_t at = header; at < sample->count; at += width) {
				const float *object = sample->labels + at;

				if (object[3] <= object[1] || object[4] <= object[2])
					continue;
				memcpy(sample->boxes[sample->kept], object + 1, 16);
				sample->classes[sample->kept++] = object[0];
			}
			add(writer, i, sample->labels, sample->count, face(i));
		}
		finish_file(writer);
		dataset = open_dataset(scratch(text("%u.rec", round)), "");
		for (uint64_t i = 0; i < ARRAY_SIZE(samples); i++) {
			assert_value(dataset, i, "image", "uint8[]", face(i), strlen(face(i)));
			assert_value(dataset, i, "label", "float32[]", samples[i].labels,
				     4 * (size_t)samples[i].count);
			assert_value(dataset, i, "boxes", "float32[]", samples[i].boxes,
				     16 * samples[i].kept);
			assert_value(dataset, i, "box_classes", "float32[]", samples[i].classes,
				     4 * samples[i].kept);
		}
		rf_dataset_close(dataset);
	}
}

static void a_label_that_is_not_objects_is_damage(void **state)
{
	static const float widths[][2] = { { 2, 6 },	{ 1, 6 },  { 3, 4 },   { 12, 5 },
					   { 2.5f, 5 }, { -3, 5 }, { NAN, 5 }, { 2, INFINITY } };

	for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
		struct writer writer = start_file(text("%zu", i), true);
		const char *path = scratch(text("%zu.rec", i));
		float labels[] = { 2, 5, 1, 0, 0, 1, 1 };

		for (uint64_t id = 0; id < 20; id++)
			add(writer, id, labels, 7, face(id));
		memcpy(labels, widths[i], 8);
		add(writer, 20, labels, 7, face(20));
		finish_file(writer);
		assert_fails(try_reading(path, ""), EBADMSG, "set record_header=image");
		assert_ok(try_reading(path, "fields=image,label"));
		assert_ok(try_reading(path, "record_header=image"));
	}
}

static void labels_that_only_sometimes_look_like_objects_are_left_alone(void **state)
{
	struct writer writer = start_file("a", true);
	struct rf_dataset *dataset;

	for (uint64_t i = 0; i < 10; i++)
		add(writer, i, (float[]){ (float)(2 + i % 3), 5, 1, 0, 0, 1, 1 }, 7, face(i));
	finish_file(writer);
	dataset = open_dataset(scratch("a.rec"), "");
	assert_array(dataset, 0, "label", "float32[7]", float, 2, 5, 1, 0, 0, 1, 1);
	rf_dataset_close(dataset);
	dataset = open_dataset(scratch("a.rec"), "record_header=detection");
	assert_array(dataset, 0, "boxes", "float32[]", float, 0, 0, 1, 1);
	rf_dataset_close(dataset);

	writer = start_file("b", true);
	add_pair(writer, 0, 2, 5, face(0));
	finish_file(writer);
	dataset = open_dataset(scratch("b.rec"), "");
	assert_array(dataset, 0, "label", "float32[2]", float, 2, 5);
	rf_dataset_close(dataset);
}

TEST_MAIN(TEST(metadata_is_no_sample_wherever_it_lies),
	  TEST(keys_must_count_the_images_or_the_identities),
	  TEST(a_property_file_marks_faces_without_metadata),
	  TEST(a_folder_named_property_means_nothing),
	  TEST(ordinary_pairs_of_labels_are_not_metadata), TEST(random_objects_give_their_boxes),
	  TEST(a_label_that_is_not_objects_is_damage),
	  TEST(labels_that_only_sometimes_look_like_objects_are_left_alone))
