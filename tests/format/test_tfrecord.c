#include "order/permutation.h"
#include "support/samples.h"

/* Protobuf messages are built from the inside out. */
struct bytes {
	const uint8_t *at;
	size_t size;
};

#define RAW(literal) ((struct bytes){ (const uint8_t *)(literal), sizeof(literal) - 1 })
#define JOIN(...) join((struct bytes[]){ __VA_ARGS__, { NULL } })
#define NEST(number, ...) nest(number, JOIN(__VA_ARGS__))
#define NOTHING RAW("")

#define STRING(literal) NEST(1, RAW(literal))
#define STRINGS(...) NEST(1, __VA_ARGS__)
#define FLOATS(...) \
	NEST(2, nest(1, (struct bytes){ (const uint8_t *)(float[]){ __VA_ARGS__ }, \
					sizeof((float[]){ __VA_ARGS__ }) }))
#define INTS(...) NEST(3, NEST(1, __VA_ARGS__))
#define STEP(feature) nest(1, feature)
#define ENTRY(name, ...) NEST(1, STRING(name), NEST(2, __VA_ARGS__))
#define FEATURES(...) NEST(1, __VA_ARGS__)
#define SEQUENCES(...) NEST(2, __VA_ARGS__)

#define WRITE(name, ...) write_payloads(name, (struct bytes[]){ __VA_ARGS__, { NULL } })

/* Lists of them end with one that is NULL. */
static struct bytes join(const struct bytes *parts)
{
	size_t size = 0;
	uint8_t *joined, *to;

	for (size_t i = 0; parts[i].at; i++)
		size += parts[i].size;
	to = joined = keep_until_test_ends(malloc(size + 1));
	for (size_t i = 0; parts[i].at; i++)
		to = mempcpy(to, parts[i].at, parts[i].size);
	return (struct bytes){ joined, size };
}

static struct bytes varint(int64_t value)
{
	uint8_t encoded[10];
	uint64_t rest = (uint64_t)value;
	size_t size = 0;

	for (; rest > 127; rest /= 128)
		encoded[size++] = (uint8_t)(128 + rest % 128);
	encoded[size++] = (uint8_t)rest;
	return JOIN({ encoded, size });
}

static struct bytes nest(int64_t number, struct bytes content)
{
	return JOIN(varint(number * 8 + 2), varint((int64_t)content.size), content);
}

static struct bytes masked_crc(struct bytes data)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < data.size * 8; i++)
		crc = crc >> 1 ^ ((crc ^ data.at[i / 8] >> i % 8) & 1 ? 0x82f63b78 : 0);
	crc = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
	return JOIN({ (const uint8_t *)&crc, 4 });
}

static struct bytes framed(struct bytes payload)
{
	struct bytes length = { (const uint8_t *)&payload.size, 8 };

	return JOIN(length, masked_crc(length), payload, masked_crc(payload));
}

static const char *write_payloads(const char *name, const struct bytes *payloads)
{
	FILE *stream = create_file(name);

	for (size_t i = 0; payloads[i].at; i++) {
		struct bytes record = framed(payloads[i]);

		fwrite(record.at, 1, record.size, stream);
	}
	fclose(stream);
	return scratch(name);
}

#define NUMBERED_SIZE ((uint64_t)26)

/* Records of NUMBERED_SIZE bytes, with the payloads "record 000" and so on. */
static const char *write_numbered(const char *name, size_t count)
{
	struct bytes *payloads = keep_until_test_ends(calloc(count + 1, sizeof(*payloads)));

	for (size_t i = 0; i < count; i++)
		payloads[i] = (struct bytes){ (const uint8_t *)text("record %03zu", i), 10 };
	return write_payloads(name, payloads);
}

static void write_numbered_index(const char *name, size_t count)
{
	FILE *stream = create_file(name);

	for (size_t i = 0; i < count; i++)
		fprintf(stream, "%lu %lu\r\n", i * NUMBERED_SIZE, NUMBERED_SIZE);
	fclose(stream);
}

/* Checks that there are `count` records, and that all but `damaged` are right. */
static void check_numbered(const char *path, const char *settings, size_t count, size_t damaged)
{
	struct rf_dataset *dataset = open_dataset(path, settings);
	struct rf_batch *batch;

	assert_int_equal(rf_dataset_sample_count(dataset), count);
	for (size_t i = 0; i < count; i++) {
		if (i == damaged)
			assert_fails(rf_dataset_read(dataset, i, &batch), EBADMSG, "checksum");
		else
			assert_value(dataset, i, "data", "uint8[]", text("record %03zu", i), 10);
	}
	rf_dataset_close(dataset);
}

static void features_become_scalars_arrays_or_ragged(void **state)
{
	struct rf_dataset *dataset = open_dataset(
		WRITE("a",
		      FEATURES(ENTRY("image/encoded", STRINGS(STRING("jpeg"))),
			       ENTRY("label", INTS(varint(-3))), ENTRY("box", FLOATS(1, 2)),
			       ENTRY("ids", INTS(varint(300))), ENTRY("gone", NOTHING),
			       ENTRY("rare", FLOATS(7))),
		      FEATURES(ENTRY("gone", FLOATS(5)), ENTRY("box", FLOATS(3, 4)),
			       ENTRY("ids", INTS(varint(INT64_MIN), varint(INT64_MAX))),
			       ENTRY("label", INTS(varint(8))),
			       ENTRY("image/encoded", NEST(1, NOTHING)))),
		"");

	assert_bytes(dataset, 0, "image/encoded", "jpeg");
	assert_bytes(dataset, 1, "image/encoded", "");
	assert_array(dataset, 0, "label", "int64", int64_t, -3);
	assert_array(dataset, 1, "box", "float32[2]", float, 3, 4);
	assert_array(dataset, 0, "ids", "int64[]", int64_t, 300);
	assert_array(dataset, 1, "ids", "int64[]", int64_t, INT64_MIN, INT64_MAX);
	assert_value(dataset, 0, "gone", "float32[]", "", 0);
	assert_array(dataset, 1, "gone", "float32[]", float, 5);
	assert_value(dataset, 1, "rare", "float32[]", "", 0);
	rf_dataset_close(dataset);
}

static void every_encoding_that_protobuf_allows_is_read(void **state)
{
	const struct bytes unknown = RAW("\x78\x96\x01\x71........\x6d....\x62\x01.");
	struct rf_dataset *dataset = open_dataset(
		WRITE("a",
		      JOIN(unknown,
			   FEATURES(unknown, ENTRY("twice", STRINGS(STRING("a"), STRING("b"))),
				    NEST(1, NEST(2, INTS(varint(1))), unknown, STRING("backwards")),
				    ENTRY("ints", NEST(3, RAW("\x08\x01"), unknown,
						       NEST(1, RAW("\2\3")), RAW("\x08\x04")))),
			   FEATURES(ENTRY("floats", NEST(2, RAW("\x0d\0\0\x80\x3f")), unknown,
					  FLOATS(2, 3)),
				    ENTRY("replaced", FLOATS(1), INTS(varint(9))),
				    ENTRY("twice", FLOATS(6))))),
		"");

	assert_array(dataset, 0, "backwards", "int64", int64_t, 1);
	assert_array(dataset, 0, "ints", "int64[4]", int64_t, 1, 2, 3, 4);
	assert_array(dataset, 0, "floats", "float32[3]", float, 1, 2, 3);
	assert_array(dataset, 0, "replaced", "int64", int64_t, 9);
	assert_array(dataset, 0, "twice", "float32", float, 6);
	rf_dataset_close(dataset);
}

static void lists_of_lists_come_with_their_lengths(void **state)
{
	const char *path = WRITE(
		"a",
		JOIN(FEATURES(ENTRY("tags", STRINGS(STRING("ab"), STRING(""), STRING("cde")))),
		     SEQUENCES(ENTRY("audio", STEP(FLOATS(1, 2)), STEP(NOTHING), STEP(FLOATS(3))),
			       ENTRY("words", STEP(STRINGS(STRING("x"), STRING("yy"))),
				     STEP(STRINGS(STRING("z")))))),
		JOIN(FEATURES(ENTRY("tags", STRINGS(STRING("lone")))),
		     SEQUENCES(ENTRY("audio", NOTHING),
			       ENTRY("words", STEP(STRINGS(STRING("w")))))));
	struct rf_dataset *dataset = open_dataset(path, "");

	assert_bytes(dataset, 0, "tags", "abcde");
	assert_array(dataset, 0, "tags.lengths", "int64[]", int64_t, 2, 0, 3);
	assert_array(dataset, 1, "tags.lengths", "int64[]", int64_t, 4);
	assert_array(dataset, 0, "audio", "float32[]", float, 1, 2, 3);
	assert_array(dataset, 0, "audio.lengths", "int64[]", int64_t, 2, 0, 1);
	assert_value(dataset, 1, "audio.lengths", "int64[]", "", 0);
	assert_bytes(dataset, 0, "words", "xyyz");
	assert_array(dataset, 0, "words.lengths", "int64[]", int64_t, 1, 2, 1);
	assert_array(dataset, 0, "words.counts", "int64[]", int64_t, 2, 1);
	assert_array(dataset, 1, "words.counts", "int64[]", int64_t, 1);
	rf_dataset_close(dataset);

	dataset = open_dataset(path, "fields=tags.lengths,words.counts");
	assert_array(dataset, 0, "tags.lengths", "int64[]", int64_t, 2, 0, 3);
	assert_array(dataset, 0, "words.counts", "int64[]", int64_t, 2, 1);
	rf_dataset_close(dataset);
}

static void two_features_never_share_a_field(void **state)
{
	const struct bytes lengths = ENTRY("a.lengths", INTS(varint(77)));
	struct rf_dataset *dataset =
		open_dataset(WRITE("a", FEATURES(lengths, ENTRY("a", STRINGS(STRING("x"))))), "");

	assert_array(dataset, 0, "a.lengths", "int64", int64_t, 77);
	rf_dataset_close(dataset);
	WRITE("b", FEATURES(lengths, ENTRY("a", STRINGS(STRING("x"), STRING("y")))));
	assert_fails(try_reading(scratch("b"), ""), ENOTSUP, "needs the name 'a.lengths'");
	WRITE("c", JOIN(FEATURES(ENTRY("a", FLOATS(1))), SEQUENCES(ENTRY("a", STEP(FLOATS(2))))));
	assert_fails(try_reading(scratch("c"), ""), ENOTSUP, "both a feature and a feature list");
	assert_ok(try_reading(scratch("c"), "record_header=none"));
}

static void a_rare_feature_of_a_large_file_is_a_field(void **state)
{
	struct bytes large = { keep_until_test_ends(calloc(1, 16 * KIB)), 16 * KIB };
	struct bytes usual =
		framed(FEATURES(ENTRY("a", STRINGS(nest(1, large))), ENTRY("b", FLOATS(1))));
	struct bytes rare = framed(
		FEATURES(ENTRY("a", STRINGS(STRING("x"), STRING("yz"))), ENTRY("c", FLOATS(2))));
	FILE *stream = create_file("a");
	struct rf_dataset *dataset;

	for (int i = 0; i < 2000; i++)
		fwrite(i == 1001 ? rare.at : usual.at, 1, i == 1001 ? rare.size : usual.size,
		       stream);
	fclose(stream);
	dataset = open_dataset(scratch("a"), "");
	assert_array(dataset, 1001, "a.lengths", "int64[]", int64_t, 1, 2);
	assert_value(dataset, 1001, "b", "float32[]", "", 0);
	assert_array(dataset, 1001, "c", "float32[]", float, 2);
	rf_dataset_close(dataset);
}

static void a_feature_of_two_types_is_settled_on_opening(void **state)
{
	const struct bytes other = ENTRY("b", FLOATS(1));
	const char *path = WRITE("a", FEATURES(ENTRY("a", FLOATS(0.5F)), other),
				 FEATURES(ENTRY("a", INTS(varint(3))), other));
	struct rf_dataset *dataset;

	for (int pass = 0; pass < 2; pass++)
		assert_fails(try_open_dataset(path, "", &dataset), EINVAL, "dtype=a:float32");
	assert_ok(try_reading(path, "fields=b"));
	assert_fails(try_reading(path, "on_error=skip"), EBADMSG, "where others have float32");
	dataset = open_dataset(path, "dtype=a:float32");
	assert_array(dataset, 1, "a", "float32", float, 3);
	rf_dataset_close(dataset);
}

static void other_payloads_are_data(void **state)
{
	const struct bytes example = FEATURES(ENTRY("a", FLOATS(1)));
	const struct bytes others[] = {
		RAW("plain text"),
		RAW("hi"), /* a well-formed message, of one unknown field */
		NOTHING,
		JOIN(RAW("\x09........"), NEST(3, RAW("brain.Event:2"))),
		NEST(1, example), /* a list of Examples */
		NEST(1, NEST(1, STRING("a name with no value"))),
		{ keep_until_test_ends(calloc(1, 0x8b1f)),
		  0x8b1f }, /* its length is gzip's magic */
	};
	struct rf_dataset *dataset;
	struct rf_batch *batch;

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		dataset = open_dataset(WRITE(text("%zu", i), others[i], others[i]), "");
		assert_value(dataset, 1, "data", "uint8[]", others[i].at, others[i].size);
		rf_dataset_close(dataset);
	}
	dataset = open_dataset(WRITE("few", example, others[0], others[0]), "");
	assert_value(dataset, 0, "data", "uint8[]", example.at, example.size);
	rf_dataset_close(dataset);

	dataset = open_dataset(WRITE("most", others[1], NOTHING, NOTHING, example, example), "");
	assert_fails(rf_dataset_read(dataset, 0, &batch), EBADMSG, "record_header=none");
	assert_value(dataset, 1, "a", "float32[]", "", 0);
	assert_array(dataset, 4, "a", "float32[]", float, 1);
	rf_dataset_close(dataset);
}

static void gzipped_and_empty_shards_are_read(void **state)
{
	size_t size;
	const char *content = read_file(write_numbered("plain", 3), &size);

	write_text("shards/b.tfrecord", "");
	write_gzip("shards/a.tfrecord.gz", content, size);
	check_numbered(scratch("shards"), "", 3, SIZE_MAX);
}

static void damage_to_any_byte_costs_one_record(void **state)
{
	for (uint64_t at = 0; at < 3 * NUMBERED_SIZE; at++) {
		const char *path = write_numbered(text("%lu", at), 3);

		overwrite(path, at, &(char){ (char)(read_text(path)[at] ^ 1 << at % 8) }, 1);
		assert_fails(try_reading(path, "format=tfrecord"), EBADMSG, "checksum");
		check_numbered(path, "format=tfrecord on_error=skip", 3, at / NUMBERED_SIZE);
	}
}

static void records_within_a_damaged_one_are_not_samples(void **state)
{
	const char *path = WRITE("a", RAW("record 000"), JOIN(framed(RAW("x")), framed(RAW("y"))),
				 RAW("record 002"));

	overwrite(path, NUMBERED_SIZE, "twelve bytes", 12);
	check_numbered(path, "on_error=skip", 3, 1);
}

static void lost_records_are_never_skipped(void **state)
{
	const char *path = write_numbered("a", 6);

	overwrite(path, NUMBERED_SIZE, (char[2 * NUMBERED_SIZE]){ 0 }, 2 * NUMBERED_SIZE);
	assert_fails(try_reading(path, "on_error=skip"), EBADMSG, "too much to be one record");

	write_numbered("a", 3);
	for (uint64_t size = 3 * NUMBERED_SIZE - 1; size >= 12; size--) {
		require(truncate(path, (off_t)size) == 0);
		if (size % NUMBERED_SIZE)
			assert_fails(try_reading(path, "on_error=skip"), EBADMSG, "truncated");
	}
}

static void an_index_is_used_and_shows_truncation(void **state)
{
	static const char *const names[] = { "a.idx", "a.tfindex", "a.tfrecord.idx" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *path = write_numbered(text("%zu/a.tfrecord", i), 100);

		/* A scan would stop at this. */
		overwrite(path, 50 * NUMBERED_SIZE, "!", 1);
		write_numbered_index(text("%zu/%s", i, names[i]), 100);
		check_numbered(path, "", 100, 50);
		require(truncate(path, 40 * NUMBERED_SIZE) == 0);
		assert_fails(try_reading(path, "on_error=skip"), EBADMSG, "lists 100 records");
		assert_int_equal(ringfeed("verify %s", path).status, 1);
	}
}

static void a_wrong_index_is_ignored_with_a_warning(void **state)
{
	static const char *const indexes[] = {
		"",
		"nonsense\n",
		"0 26\n26 26\n",
		"0 26\n52 26\n",
		"0 52\n52 26\n",
		"0 39\n39 39\n78 39\n",
		"0 26\n26 18446744073709551590\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(indexes); i++) {
		const char *path = write_numbered(text("%zu.tfrecord", i), 3);

		write_text(text("%zu.idx", i), indexes[i]);
		assert_contains(ringfeed("info %s", path).err, "ignoring its index");
		check_numbered(path, "", 3, SIZE_MAX);
	}
}

static struct bytes random_ints(uint64_t key, int64_t *ints, size_t *count)
{
	struct bytes list = NOTHING;

	*count = key % 9;
	for (size_t i = 0; i < *count; i++) {
		key = key_derive(key, i);
		ints[i] = (int64_t)key >> key % 64;
		list = JOIN(list, key & 64 ? nest(1, varint(ints[i]))
					   : JOIN(RAW("\x08"), varint(ints[i])));
	}
	return nest(3, list);
}

static void random_examples_round_trip(void **state)
{
	struct bytes payloads[201] = { 0 };
	int64_t ints[200][8];
	size_t counts[200];
	uint8_t blob[300];
	struct rf_dataset *dataset;

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		uint64_t key = key_derive(1, i);
		struct bytes first = ENTRY("ints", random_ints(key, ints[i], &counts[i]));
		struct bytes second;

		fill_sample(blob, i, i);
		second = ENTRY("blob", STRINGS(nest(1, (struct bytes){ blob, i })));
		payloads[i] = key >> 63 ? FEATURES(first, second) : FEATURES(second, first);
	}
	dataset = open_dataset(write_payloads("a", payloads), "");
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		fill_sample(blob, i, i);
		assert_value(dataset, i, "blob", "uint8[]", blob, i);
		assert_value(dataset, i, "ints", "int64[]", ints[i], counts[i] * sizeof(int64_t));
	}
	rf_dataset_close(dataset);
}

/* The checksums are right, so the damage reaches the parser. */
static void malformed_examples_fail_cleanly(void **state)
{
	const struct bytes good =
		JOIN(FEATURES(ENTRY("a", INTS(varint(-1), varint(5))), ENTRY("b", FLOATS(1, 2))),
		     SEQUENCES(ENTRY("c", STEP(STRINGS(STRING("x"), STRING("y"))), STEP(NOTHING))));
	unsigned refused = 0;

	for (uint64_t seed = 0; seed < 300; seed++) {
		uint64_t key = key_derive(2, seed);
		struct bytes bad = JOIN(good);
		int err;

		require(bad.size);
		((uint8_t *)bad.at)[key % bad.size] = (uint8_t)(key >> 32);
		bad.size -= seed % 4 ? 0 : (key >> 40) % bad.size;
		err = try_reading(WRITE(text("%lu", seed), good, bad, good), "");
		assert_true(err == 0 || err == -EBADMSG || err == -EINVAL || err == -ENOTSUP);
		refused += err < 0;
	}
	assert_true(refused > 150);
}

static void shards_that_differ_in_a_type_are_settled_by_dtype(void **state)
{
	struct rf_dataset *dataset;

	WRITE("d/0", FEATURES(ENTRY("a", INTS(varint(3)))));
	WRITE("d/1", FEATURES(ENTRY("a", FLOATS(0.5F))));
	assert_fails(try_reading(scratch("d"), ""), EINVAL, "dtype=a:float32");
	assert_contains(rf_last_error(), "d/1: ");
	dataset = open_dataset(scratch("d"), "dtype=a:float32");
	assert_array(dataset, 0, "a", "float32", float, 3);
	assert_array(dataset, 1, "a", "float32", float, 0.5F);
	rf_dataset_close(dataset);
}

static void an_empty_list_fits_any_type(void **state)
{
	const struct bytes none = NEST(3, NOTHING);
	struct rf_dataset *dataset = open_dataset(
		WRITE("a", FEATURES(ENTRY("a", none), ENTRY("b", none)),
		      JOIN(FEATURES(ENTRY("a", FLOATS(1.5F))),
			   SEQUENCES(ENTRY("s", STEP(none), STEP(FLOATS(2)), STEP(none))))),
		"");

	assert_value(dataset, 0, "a", "float32[]", "", 0);
	assert_array(dataset, 1, "a", "float32[]", float, 1.5F);
	assert_value(dataset, 0, "b", "int64[]", "", 0);
	assert_array(dataset, 1, "s", "float32[]", float, 2);
	assert_array(dataset, 1, "s.lengths", "int64[]", int64_t, 0, 1, 0);
	rf_dataset_close(dataset);
}

TEST_MAIN(TEST(shards_that_differ_in_a_type_are_settled_by_dtype),
	  TEST(an_empty_list_fits_any_type), TEST(features_become_scalars_arrays_or_ragged),
	  TEST(every_encoding_that_protobuf_allows_is_read),
	  TEST(lists_of_lists_come_with_their_lengths), TEST(two_features_never_share_a_field),
	  TEST(a_rare_feature_of_a_large_file_is_a_field),
	  TEST(a_feature_of_two_types_is_settled_on_opening), TEST(other_payloads_are_data),
	  TEST(gzipped_and_empty_shards_are_read), TEST(damage_to_any_byte_costs_one_record),
	  TEST(records_within_a_damaged_one_are_not_samples), TEST(lost_records_are_never_skipped),
	  TEST(an_index_is_used_and_shows_truncation),
	  TEST(a_wrong_index_is_ignored_with_a_warning), TEST(random_examples_round_trip),
	  TEST(malformed_examples_fail_cleanly))
