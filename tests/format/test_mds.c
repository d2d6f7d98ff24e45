#include "base/cleanup.h"
#include "base/crc32c.h"
#include "format/mds/mds.h"
#include "order/permutation.h"
#include "support/samples.h"

struct blob {
	const void *data;
	size_t size;
};

#define PIECE(literal) { literal, sizeof(literal) - 1 }

struct column {
	const char *name, *encoding;
	uint32_t size; /* 0 if it varies */
};

static const char *describe(const struct column *columns, size_t count)
{
	const char *names = "", *encodings = "", *sizes = "";

	for (size_t i = 0; i < count; i++) {
		const char *comma = i ? ", " : "";

		names = text("%s%s\"%s\"", names, comma, columns[i].name);
		encodings = text("%s%s\"%s\"", encodings, comma, columns[i].encoding);
		sizes = text("%s%s%s", sizes, comma,
			     columns[i].size ? text("%u", columns[i].size) : "null");
	}
	return text("{\"column_encodings\": [%s], \"column_names\": [%s], \"column_sizes\": [%s], "
		    "\"format\": \"mds\", \"version\": 2}",
		    encodings, names, sizes);
}

static void write_u32(FILE *stream, size_t value)
{
	fwrite(&(uint32_t){ (uint32_t)value }, 4, 1, stream);
}

/* `cells` has a row of `width` for each record. */
static const char *write_shard(const char *name, const struct column *columns, size_t width,
			       const struct blob *cells, size_t records)
{
	const char *description = describe(columns, width);
	scoped_stream FILE *stream = create_file(name);
	size_t offset = 8 + 4 * records + strlen(description);

	write_u32(stream, records);
	write_u32(stream, offset);
	for (size_t record = 0; record < records; record++) {
		for (size_t i = 0; i < width; i++)
			offset += cells[record * width + i].size + (columns[i].size ? 0 : 4);
		write_u32(stream, offset);
	}
	fputs(description, stream);
	for (const struct blob *row = cells; row < cells + records * width; row += width) {
		for (size_t i = 0; i < width; i++)
			if (!columns[i].size)
				write_u32(stream, row[i].size);
		for (size_t i = 0; i < width; i++)
			fwrite(row[i].data, 1, row[i].size, stream);
	}
	return scratch(name);
}

static const char *write_cell(const char *encoding, uint32_t size, struct blob cell)
{
	static int serial;

	return write_shard(text("%d.mds", serial++), &(struct column){ "x", encoding, size }, 1,
			   &cell, 1);
}

#define CELL(encoding, size, literal) write_cell(encoding, size, (struct blob)PIECE(literal))

static void scalars_text_and_bytes_arrive_as_their_encodings_say(void **state)
{
	static const struct {
		const char *encoding;
		uint32_t size;
		struct blob stored;
		const char *type;
		struct blob delivered; /* if it differs */
	} cases[] = {
		{ "int", 8, PIECE("\xfe\xff\xff\xff\xff\xff\xff\xff"), "int64" },
		{ "uint8", 1, PIECE("a"), "uint8" },
		{ "int8", 1, PIECE("a"), "int8" },
		{ "uint16", 2, PIECE("ab"), "uint16" },
		{ "int16", 2, PIECE("ab"), "int16" },
		{ "float16", 2, PIECE("ab"), "float16" },
		{ "uint32", 4, PIECE("abcd"), "uint32" },
		{ "int32", 4, PIECE("abcd"), "int32" },
		{ "float32", 4, PIECE("abcd"), "float32" },
		{ "uint64", 8, PIECE("abcdefgh"), "uint64" },
		{ "int64", 8, PIECE("abcdefgh"), "int64" },
		{ "float64", 8, PIECE("abcdefgh"), "float64" },
		{ "ndarray:int16:2,3", 12, PIECE("abcdefghijkl"), "int16[2,3]" },
		{ "str", 0, PIECE("caf\xc3\xa9"), "text" },
		{ "str", 0, PIECE(""), "text" },
		{ "json", 0, PIECE("{\"a\": [1]}"), "text" },
		{ "str_decimal", 0, PIECE("1.10"), "text" },
		{ "str_int", 0, PIECE("258"), "int64", PIECE("\2\1\0\0\0\0\0\0") },
		{ "str_float", 0, PIECE("-2.0"), "float64", PIECE("\0\0\0\0\0\0\0\xc0") },
		{ "bytes", 0, PIECE("\0\xff"), "uint8[]" },
		{ "jpeg", 0, PIECE("\xff\xd8\xff"), "uint8[]" },
		{ "png", 0, PIECE("\x89PNG"), "uint8[]" },
		{ "somebody's own", 3, PIECE("abc"), "uint8[]" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct blob expected = cases[i].delivered.data ? cases[i].delivered
							       : cases[i].stored;
		struct rf_dataset *dataset = open_dataset(
			write_cell(cases[i].encoding, cases[i].size, cases[i].stored), "");

		assert_value(dataset, 0, "x", cases[i].type, expected.data, expected.size);
		rf_dataset_close(dataset);
	}
}

static void a_shape_larger_than_the_shard_is_refused_on_opening(void **state)
{
	assert_fails(try_reading(CELL("ndarray:uint8:2000000000", 2000000000, "a"), ""), EBADMSG,
		     "it gives x as uint8[2000000000], which its");
}

static void an_index_cannot_send_a_column_to_a_field_that_is_missing(void **state)
{
	const char *path = write_shard("a.mds", &(struct column){ "x", "abc", 0x636261 }, 1,
				       &(struct blob)PIECE("a"), 1);
	char *index, *size_word;
	size_t size;

	assert_int_equal(ringfeed("index a.mds -o x.index").status, 0);
	index = (char *)read_file(scratch("x.index"), &size);
	size_word = memmem(index, size, "abc\0\0\0\0", 8);
	require(size_word);
	size_word[4] = 1;
	memcpy(index + 12, &(uint32_t){ crc32c(0, index + 16, size - 16) }, 4);
	assert_fails(try_reading(path, text("index=%s", write_file("x.index", index, size))),
		     EBADMSG, "its index: it is damaged");
}

static void arrays_that_vary_come_with_their_shapes(void **state)
{
	const struct column columns[] = { { "a", "ndarray:uint8" }, { "b", "ndarray" } };
	const struct blob cells[] = {
		PIECE("\x08\2\3uvwxyz"),
		PIECE("\x11\x04\2\1\0\xff\xff"),
		PIECE("\x05\2\0xy"),
		PIECE("\x08\x0b\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\7"),
	};
	struct rf_dataset *dataset = open_dataset(write_shard("a", columns, 2, cells, 2),
						  "dtype=b:int16");

	assert_bytes(dataset, 0, "a", "uvwxyz");
	assert_array(dataset, 0, "a.shape", "int64[]", int64_t, 2, 3);
	assert_array(dataset, 0, "b", "int16[]", int16_t, 1, -1);
	assert_array(dataset, 0, "b.shape", "int64[]", int64_t, 2);
	assert_bytes(dataset, 1, "a", "xy");
	assert_array(dataset, 1, "a.shape", "int64[]", int64_t, 2);
	assert_array(dataset, 1, "b", "int16[]", int16_t, 7);
	assert_array(dataset, 1, "b.shape", "int64[]", int64_t, 1, 1);
	rf_dataset_close(dataset);
}

static void an_array_is_never_rounded_to_the_type_of_an_earlier_one(void **state)
{
	const struct blob cells[] = { PIECE("\x22\x04\1\0\0\x80\x3f"),
				      PIECE("\x42\x04\1\x9a\x99\x99\x99\x99\x99\xb9\x3f") };
	const char *path = write_shard("a", &(struct column){ "x", "ndarray" }, 1, cells, 2);
	struct rf_dataset *dataset;

	assert_fails(try_reading(path, ""), EBADMSG, "dtype=x:TYPE");
	dataset = open_dataset(path, "dtype=x:float64");
	assert_array(dataset, 0, "x", "float64[]", double, 1);
	assert_array(dataset, 1, "x", "float64[]", double, 0.1);
	rf_dataset_close(dataset);
	dataset = open_dataset(path, "dtype=x:float32");
	assert_array(dataset, 1, "x", "float32[]", float, 0.1F);
	rf_dataset_close(dataset);
}

#define RGB_2X1 "\2\0\0\0\1\0\0\0\3\0\0\0RGBrgbRGB"
#define GRAY_1X3 "\1\0\0\0\3\0\0\0\1\0\0\0Lxyz"

static void images_and_lists_of_them_lose_their_headers(void **state)
{
	const struct column columns[] = {
		{ "bits", "pil" },	 { "jpegs", "jpeg_array" }, { "none", "list[jpeg]" },
		{ "pils", "list[pil]" }, { "pngs", "list[png]" },   { "rgb", "pil" },
	};
	const struct blob cells[] = {
		PIECE("\x09\0\0\0\1\0\0\0\1\0\0\0\x31xy"),
		PIECE("\2\0\0\0\1\0\0\0\2\0\0\0xyz"),
		PIECE("\0\0\0\0\0\0\0\0"),
		PIECE("\0\0\0\0\2\0\0\0\x15\0\0\0\x10\0\0\0" RGB_2X1 GRAY_1X3),
		PIECE("\0\0\0\0\2\0\0\0\3\0\0\0\0\0\0\0uvw"),
		PIECE(RGB_2X1),
	};
	struct rf_dataset *dataset = open_dataset(write_shard("a", columns, 6, cells, 1), "");

	assert_array(dataset, 0, "bits.shape", "int64[3]", int64_t, 1, 2, 1);
	assert_bytes(dataset, 0, "jpegs", "xyz");
	assert_array(dataset, 0, "jpegs.lengths", "int64[]", int64_t, 1, 2);
	assert_bytes(dataset, 0, "none", "");
	assert_value(dataset, 0, "none.lengths", "int64[]", "", 0);
	assert_bytes(dataset, 0, "pils", "rgbRGBxyz");
	assert_array(dataset, 0, "pils.lengths", "int64[]", int64_t, 6, 3);
	assert_array(dataset, 0, "pils.shape", "int64[]", int64_t, 1, 2, 3, 3, 1, 1);
	assert_bytes(dataset, 0, "pngs", "uvw");
	assert_array(dataset, 0, "pngs.lengths", "int64[]", int64_t, 3, 0);
	assert_bytes(dataset, 0, "rgb", "rgbRGB");
	assert_array(dataset, 0, "rgb.shape", "int64[3]", int64_t, 1, 2, 3);
	rf_dataset_close(dataset);
}

static void an_integer_beyond_int64_can_be_taken_as_text(void **state)
{
	const char *path = CELL("str_int", 0, "18446744073709551616");
	struct rf_dataset *dataset = open_dataset(path, "dtype=x:text");

	assert_value(dataset, 0, "x", "text", "18446744073709551616", 20);
	rf_dataset_close(dataset);
	assert_fails(try_reading(path, ""), EBADMSG, "set dtype=x:text");
}

static void a_pickled_column_is_refused_unless_it_is_left_out(void **state)
{
	const struct column columns[] = { { "object", "pkl" }, { "text", "str" } };
	const struct blob cells[] = { PIECE("\x80\4N."), PIECE("hello") };
	const char *path = write_shard("a.mds", columns, 2, cells, 1);
	struct rf_dataset *dataset;

	assert_fails(try_reading(path, ""), ENOTSUP, "pickle");
	dataset = open_dataset(path, "fields=text");
	assert_value(dataset, 0, "text", "text", "hello", 5);
	rf_dataset_close(dataset);
}

static void columns_that_contradict_themselves_are_errors(void **state)
{
	const struct column clash[] = { { "x", "ndarray:int8" }, { "x.shape", "str" } };
	const struct {
		const char *path, *message;
	} cases[] = {
		{ CELL("int", 4, "abcd"), "takes 8 bytes, but the shard says 4" },
		{ CELL("ndarray:int8:2,x", 2, "ab"), "shape is malformed" },
		{ CELL("ndarray:int8:65536,65536", 2, "ab"), "too large for a record" },
		{ CELL("ndarray:int8", 0, ""), "ends inside its shape" },
		{ CELL("ndarray:int8", 0, "\x0a\1\0\0\0"), "ends inside its shape" },
		{ CELL("ndarray:int16", 0, "\x04\2xyz"), "needs 4 bytes, but it has 3" },
		{ CELL("ndarray:int16", 0, "\x07\0\0\0\0\0\0\0\x80"), "too large for a record" },
		{ CELL("ndarray", 0, "\x07\x04\1x"), "a type that MDS defines" },
		{ CELL("pil", 0, "\1\0\0\0\1\0\0\0\3\0\0\0L"), "inside an image's header" },
		{ CELL("pil", 0, RGB_2X1 "x"), "not the pixels of a 2x1 image" },
		{ CELL("jpegarray", 0, "\xff\xff\xff\xffx"), "cannot hold a list" },
		{ CELL("list[png]", 0, "\0\0\0\0\1\0\0\0\2\0\0\0x"), "its items need 2 bytes" },
		{ CELL("list[png]", 0, "\1\0\0\0\0\0\0\0"), "reserved word" },
		{ CELL("str", 0, "caf\xe9"), "UTF-8" },
		{ CELL("str_int", 0, "1.5"), "int64 cannot hold" },
		{ CELL("a\", \"b", 0, ""), "a name, an encoding and a size" },
		{ CELL("a\"", 0, ""), "description of its columns is damaged" },
		{ write_shard("clash", clash, 2, &(struct blob){ "" }, 0),
		  "a field named x.shape" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(try_reading(cases[i].path, ""), EBADMSG, cases[i].message);
	assert_fails(try_reading(CELL("ndarray:int8:1,1,1,1,1,1,1,1,1", 1, "a"), ""), ENOTSUP,
		     "more than 8 dimensions");
	assert_fails(try_reading(write_text("a.txt", "not a shard at all"), "format=mds"), EBADMSG,
		     "not an MDS shard");
}

/* Records of a label and two runs of bytes, which are a function of the seed. */
static const struct column random_columns[] = { { "a", "bytes" },
						{ "b", "int", 8 },
						{ "c", "png" } };

static const struct blob *random_cells(uint64_t seed, size_t records)
{
	struct blob *cells = keep_until_test_ends(calloc(records * 3 + 1, sizeof(*cells)));
	uint8_t *pool = keep_until_test_ends(malloc(4096));

	fill_sample(pool, 4096, seed);
	for (size_t i = 0; i < records * 3; i++) {
		uint64_t random = key_derive(seed, i);

		cells[i] = (struct blob){ pool + random % 4000, i % 3 == 1 ? 8 : random >> 58 };
	}
	return cells;
}

static void check_record(struct rf_dataset *dataset, uint64_t index, const struct blob *row)
{
	assert_value(dataset, index, "a", "uint8[]", row[0].data, row[0].size);
	assert_value(dataset, index, "b", "int64", row[1].data, row[1].size);
	assert_value(dataset, index, "c", "uint8[]", row[2].data, row[2].size);
}

static void random_shards_are_recognised_and_read_back(void **state)
{
	/* The last two make a shard begin as gzip and zlib do. */
	static const size_t counts[] = { 1, 2, 123, 124, 125, 126, 127, 1000, 0x8b1f, 0x9c78 };

	for (uint64_t seed = 0; seed < ARRAY_SIZE(counts); seed++) {
		size_t count = counts[seed];
		const struct blob *cells = random_cells(seed, count);
		const char *path = write_shard(text("%lu", seed), random_columns, 3, cells, count);
		struct rf_dataset *dataset;
		size_t size;

		if (seed == 7) {
			const char *content = read_file(path, &size);

			path = write_gzip("packed.mds.gz", content, size);
		}
		dataset = open_dataset(path, "");
		assert_int_equal(rf_dataset_sample_count(dataset), count);
		for (size_t i = 0; i < count; i += 1 + count / 200)
			check_record(dataset, i, cells + 3 * i);
		check_record(dataset, count - 1, cells + 3 * (count - 1));
		rf_dataset_close(dataset);
	}
}

static void a_shard_of_the_wrong_length_is_an_error(void **state)
{
	size_t size;
	const char *content = read_file(write_shard("a", random_columns, 3, random_cells(1, 5), 5),
					&size);

	for (size_t cut = 8; cut < size; cut += 7)
		assert_fails(try_reading(write_file(text("%zu.mds", cut), content, cut), ""),
			     EBADMSG, "truncated");
	assert_fails(try_reading(write_file("long.mds", content, size + 1), ""), EBADMSG,
		     "its records end at offset");
}

static void damage_to_the_table_or_the_sizes_never_gives_other_values(void **state)
{
	const size_t count = 20;
	const struct blob *cells = random_cells(2, count);
	size_t size, damaged = 0;
	const char *content = read_file(write_shard("a", random_columns, 3, cells, count), &size);

	for (uint64_t seed = 0; seed < 300; seed++) {
		uint64_t random = key_derive(3, seed);
		uint64_t at = seed % 2 ? random % (8 + 4 * count)
				       : load_u32(content + 4 + random % count * 4) + seed / 2 % 8;
		const char *path = write_file(text("%lu.mds", seed), content, size);
		struct rf_dataset *dataset;
		size_t readable = 0;

		overwrite(path, at, &(uint8_t){ (uint8_t)(content[at] ^ 1 << (random >> 61)) }, 1);
		if (try_open_dataset(path, seed % 4 < 2 ? "" : "on_error=skip", &dataset) < 0)
			continue;
		assert_int_equal(rf_dataset_sample_count(dataset), count);
		for (size_t i = 0; i < count; i++) {
			struct rf_batch *batch = NULL;

			if (rf_dataset_read(dataset, i, &batch) < 0)
				continue;
			rf_batch_release(batch);
			check_record(dataset, i, cells + 3 * i);
			readable++;
		}
		assert_in_range(readable, count - 3, count - 1);
		damaged++;
		rf_dataset_close(dataset);
	}
	assert_true(damaged >= 150);
}

/* Raw files have 3 bytes, and compressed ones 2. */
static const char *entry(const char *name, const char *compression)
{
	const char *packed = compression ? text("{\"basename\": \"%s.z\", \"bytes\": 2}", name)
					 : "null";

	return text("{\"column_names\": [], \"compression\": %s, \"format\": \"mds\", "
		    "\"raw_data\": {\"basename\": \"%s\", \"bytes\": 3}, \"zip_data\": %s}",
		    compression ? text("\"%s\"", compression) : "null", name, packed);
}

static const char *write_index(const char *entries)
{
	return write_text("set/index.json", text("{\"shards\": [%s], \"version\": 2}\n", entries));
}

static int try_listing(const char *path)
{
	string_vec paths = { 0 };
	int result = mds_list_shards(path, &paths);

	strings_free(&paths);
	return result;
}

static void an_index_gives_its_shards_in_its_own_order(void **state)
{
	const char *expected[] = { write_text("set/c", "raw"), write_text("set/part/b.z", "zz"),
				   write_text("set/a", "raw") };
	const char *path = write_index(
		text("%s, %s, %s", entry("c", NULL), entry("part/b", "zstd:7"), entry("a", "br")));
	string_vec paths = { 0 };

	write_text("set/a.z", "zz");
	assert_int_equal(mds_list_shards(path, &paths), 1);
	assert_int_equal(paths.count, 3);
	for (size_t i = 0; i < 3; i++)
		assert_string_equal(paths.at[i], expected[i]);
	strings_free(&paths);
}

static void an_index_that_cannot_be_followed_says_why(void **state)
{
	write_text("set/short", "r");
	write_text("set/b.z", "zz");
	assert_fails(try_listing(write_index(entry("a", NULL))), ENOENT,
		     "shard a, which is missing");
	assert_fails(try_listing(write_index(entry("a", "gz"))), ENOENT, "a.z, which is missing");
	assert_fails(try_listing(write_index(entry("short", NULL))), EBADMSG,
		     "short has 3 bytes, but that file has 1");
	assert_fails(try_listing(write_index(entry("b", "bz2:9"))), ENOTSUP, "compressed with bz2");
	assert_fails(try_listing(write_index("{\"format\": \"csv\", \"raw_data\": {}}")), ENOTSUP,
		     "in the format 'csv'");
	assert_fails(try_listing(write_index(text("%s, 7", entry("b", "gz")))), ENOTSUP, "format");
	assert_fails(try_listing(write_index("{\"format\": \"mds\", \"raw_data\": {}}")), EBADMSG,
		     "lacks its file's name or size");
	assert_fails(try_listing(write_index("")), ENOENT, "lists no shards");
	assert_fails(try_listing(write_text("cut.json", "{\"shards\": [{\"column_names\": [")),
		     EBADMSG, "cut.json: the JSON is cut short");
	assert_fails(try_listing(write_text("old.json", "{\"shards\": [{\"raw_data\": {}}]}")),
		     ENOTSUP, "version 2");
}

static void other_files_named_index_json_are_not_indexes(void **state)
{
	static const char *const others[] = { "", "[1]", "{\"a\": 1}\n{\"a\": 2}\n",
					      "{\"version\": 2}",
					      "{\"shards\": [\"a.tar\"], \"version\": 2}" };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		assert_int_equal(try_listing(write_text("index.json", others[i])), 0);
}

TEST_MAIN(TEST(scalars_text_and_bytes_arrive_as_their_encodings_say),
	  TEST(a_shape_larger_than_the_shard_is_refused_on_opening),
	  TEST(an_index_cannot_send_a_column_to_a_field_that_is_missing),
	  TEST(arrays_that_vary_come_with_their_shapes),
	  TEST(an_array_is_never_rounded_to_the_type_of_an_earlier_one),
	  TEST(images_and_lists_of_them_lose_their_headers),
	  TEST(an_integer_beyond_int64_can_be_taken_as_text),
	  TEST(a_pickled_column_is_refused_unless_it_is_left_out),
	  TEST(columns_that_contradict_themselves_are_errors),
	  TEST(random_shards_are_recognised_and_read_back),
	  TEST(a_shard_of_the_wrong_length_is_an_error),
	  TEST(damage_to_the_table_or_the_sizes_never_gives_other_values),
	  TEST(an_index_gives_its_shards_in_its_own_order),
	  TEST(an_index_that_cannot_be_followed_says_why),
	  TEST(other_files_named_index_json_are_not_indexes))
