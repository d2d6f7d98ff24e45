#include "support/orders.h"
#include "support/token_files.h"

static const struct sequences three = { MEGATRON, 4, 4, 3, (const uint32_t[]){ 2, 0, 5 } };

static void check_sequences(struct rf_dataset *dataset, const struct sequences *sequences,
			    const char *dtype)
{
	assert_int_equal(rf_dataset_sample_count(dataset), sequences->count);
	for (uint64_t i = 0, at = 0; i < sequences->count; at += sequences->lengths[i++])
		assert_value(dataset, i, "tokens", text("%s[]", dtype),
			     tokens(at, sequences->lengths[i], sequences->width),
			     sequences->lengths[i] * sequences->width);
	rf_dataset_close(dataset);
}

static void check_single_tokens(struct rf_dataset *dataset, uint64_t count, const char *dtype,
				size_t width)
{
	assert_int_equal(rf_dataset_sample_count(dataset), count);
	for (uint64_t i = 0; i < count; i++)
		assert_value(dataset, i, "tokens", dtype, tokens(i, 1, width), width);
	rf_dataset_close(dataset);
}

static void a_headerless_file_needs_its_format_named(void **state)
{
	const char *path = write_bare("a.bin", 9, 2);

	assert_fails(try_reading(path, ""), ENOTSUP, "format=tokens");
	check_single_tokens(open_dataset(path, "format=tokens"), 9, "uint16", 2);
	assert_fails(try_reading(path, "format=tokens token_dtype=int32"), EBADMSG,
		     "18 bytes aren't a whole number of int32 tokens");
	assert_fails(try_reading(path, "format=megatron"), ENOENT, "no Megatron .idx");
	check_single_tokens(
		open_dataset(write_bare("b.bin", 5, 4), "format=tokens token_dtype=uint32"), 5,
		"uint32", 4);
	assert_fails(try_reading(write_bare("c.bin", 5, 1), "format=tokens"), EBADMSG, "truncated");
}

/* Tokens below `vocabulary`, after `padding` zeroes, and with every seventh -100 if `masked`. */
struct vocabulary_file {
	size_t width;
	uint64_t vocabulary, padding;
	bool masked;
	const char *advice; /* NULL if it is read as uint16 */
};

static const char *write_vocabulary(const char *name, const struct vocabulary_file *file,
				    uint64_t count)
{
	FILE *stream = create_file(name);
	uint64_t seed = 4;

	for (uint64_t i = 0; i < count; i++) {
		uint64_t value = i < file->padding ? 0 : draw(&seed, file->vocabulary);

		fwrite(file->masked && i % 7 == 0 ? &(uint64_t){ (uint64_t)-100 } : &value,
		       file->width, 1, stream);
	}
	fclose(stream);
	return scratch(name);
}

static void bytes_that_fit_a_wider_type_need_token_dtype(void **state)
{
	static const struct vocabulary_file files[] = {
		{ 4, 128000, .advice = "token_dtype=uint32" },
		{ 4, 50257, .advice = "token_dtype=uint32" },
		{ 4, 4, .advice = "token_dtype=uint32" },
		{ 4, 3000000, .advice = "token_dtype=uint32" },
		{ 4, 50257, .masked = true, .advice = "token_dtype=int32" },
		{ 8, 50257, .advice = "token_dtype=int64" },
		{ 8, 262144, .masked = true, .advice = "token_dtype=int64" },
		{ 2, 50257 },
		{ 2, 256 },
		{ 2, 65 },
		{ 2, 50257, .padding = 90000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const char *path = write_vocabulary(text("%zu.bin", i), &files[i], 100000);
		const char *advice = files[i].advice;
		struct rf_dataset *dataset;

		if (advice)
			assert_fails(try_reading(path, "format=tokens"), EINVAL, advice);
		dataset = open_dataset(path, text("format=tokens %s", advice ? advice : ""));
		assert_int_equal(rf_dataset_sample_count(dataset), 100000);
		assert_value(dataset, 99999, "tokens", advice ? strchr(advice, '=') + 1 : "uint16",
			     read_text(path) + 99999 * files[i].width, files[i].width);
		rf_dataset_close(dataset);
	}
}

static void notes_are_never_read_as_tokens(void **state)
{
	static const char *const notes[][3] = {
		{ "input.txt", "the text", "holds text" },
		{ "meta.pkl", "\x80\x04}\x94X.", "pickled" },
		{ "train.csv", "0,9\n", "holds text" },
		{ "lengths.idx", "\1\2\3\4", "index" },
		{ "prepare.py", "import numpy as np # \xc3\xa9\n", "holds text" },
	};
	static const char *const sweeps[] = { "d", "d/*", "d/*.*" };

	write_bare("d/train.bin", 9, 2);
	for (size_t i = 0; i < ARRAY_SIZE(notes); i++)
		assert_fails(try_reading(write_text(text("d/%s", notes[i][0]), notes[i][1]),
					 "format=tokens"),
			     EINVAL, notes[i][2]);
	write_gzip("d/documents.JSON.gz", "[]", 2);
	for (size_t i = 0; i < ARRAY_SIZE(sweeps); i++) {
		check_single_tokens(open_dataset(scratch(sweeps[i]), "format=tokens"), 9, "uint16",
				    2);
		check_single_tokens(
			open_dataset(scratch(sweeps[i]), "format=tokens token_dtype=uint16"), 9,
			"uint16", 2);
	}
	write_bare("d/train.loss", 9, 2);
	assert_fails(try_reading(scratch("d"), "format=tokens"), EINVAL,
		     "train.loss differ in extension");
	assert_fails(
		try_reading(write_text("lfs.bin", "version https://git-lfs.github.com/spec/v1"),
			    "format=tokens"),
		EINVAL, "holds text");
}

static uint64_t count_samples(const char *name, const char *settings)
{
	struct rf_dataset *dataset = open_dataset(scratch(name), settings);
	uint64_t count = rf_dataset_sample_count(dataset);

	rf_dataset_close(dataset);
	return count;
}

static void uint16_is_believed_when_it_is_given(void **state)
{
	write_vocabulary("dna.bin", &(struct vocabulary_file){ 2, 4 }, 100);
	assert_fails(try_reading(scratch("dna.bin"), "format=tokens"), EINVAL,
		     "token_dtype=uint16");
	assert_int_equal(count_samples("dna.bin", "format=tokens token_dtype=uint16"), 100);
	write_bare("a.bin", 9, 2);
	assert_int_equal(ringfeed("index a.bin --format tokens -o x.index").status, 0);
	assert_int_equal(
		count_samples("a.bin", text("token_dtype=uint16 index=%s", scratch("x.index"))), 9);
}

static void numbered_parts_and_bytes_of_text_are_data(void **state)
{
	write_bare("parts/a.bin.000", 3, 2);
	write_bare("parts/a.bin.001", 5, 2);
	assert_int_equal(count_samples("parts", "format=tokens"), 8);
	write_text("books/1.txt", "one");
	write_text("books/2.txt", "three");
	assert_int_equal(count_samples("books", "format=tokens token_dtype=uint8"), 8);
	write_bare("books/train.bin", 5, 1);
	assert_int_equal(count_samples("books", "format=tokens token_dtype=uint8"), 5);
}

static void a_headerless_npy_gets_advice(void **state)
{
	const char *path = write_bare("part-0.npy", 9, 2);

	assert_fails(try_reading(path, ""), ENOTSUP, "set format=tokens and token_dtype");
	assert_fails(try_reading(path, "format=npy"), EBADMSG, "set format=tokens and token_dtype");
	assert_fails(try_reading(write_file("part-1.npy", "a\0b\0c\0d\0", 8), ""), ENOTSUP,
		     "set format=tokens and token_dtype");
	check_single_tokens(open_dataset(path, "format=tokens"), 9, "uint16", 2);
}

static void tokens_may_begin_as_other_formats_do(void **state)
{
	static const char starts[][5] = { "\x1f\x8b\x08\x00", "\x78\x9c\x01\x00",
					  "\x28\xb5\x2f\xfd", "\x0a\x23\xd7\xce",
					  "\x00\x00\x08\x01", "\xff\xfe\x41\x00" };

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		const char *paths[] = { write_bare(text("bare%zu.bin", i), 100, 4),
					write_sequences(text("indexed%zu", i), &three) };

		for (size_t indexed = 0; indexed < 2; indexed++) {
			struct rf_dataset *dataset;

			overwrite(paths[indexed], 0, starts[i], 4);
			dataset = open_dataset(paths[indexed],
					       indexed ? "" : "format=tokens token_dtype=int32");
			assert_memory_equal(read_value(dataset, 0, "tokens").data, starts[i], 4);
			rf_dataset_close(dataset);
		}
	}
}

static void a_header_or_an_index_overrules_token_dtype(void **state)
{
	const char *gpt2 = write_llmc("gpt2.bin", 20240520, 1, 7, 2);
	const char *llama = write_llmc("llama.bin", 20240801, 7, 7, 4);

	check_single_tokens(open_dataset(gpt2, ""), 7, "uint16", 2);
	check_single_tokens(open_dataset(llama, ""), 7, "uint32", 4);
	check_single_tokens(open_dataset(llama, "format=tokens"), 7, "uint32", 4);
	check_single_tokens(open_dataset(write_sequences("a", &three), "format=tokens"), 7, "int32",
			    4);
	assert_contains(ringfeed("info gpt2.bin --format tokens --token-dtype int32").err,
			"its tokens are uint16, so token_dtype=int32 is ignored");
	assert_fails(
		try_reading(write_npy("b.npy",
				      "{'descr': '<u2', 'fortran_order': False, 'shape': (1,)}",
				      "ab", 2),
			    "format=tokens"),
		EINVAL, "has a .npy header");
}

static void an_llmc_header_is_checked(void **state)
{
	const char *path = write_llmc("a.bin", 20240520, 1, 7, 2);

	overwrite(path, 1038, "xx", 2);
	assert_fails(try_reading(path, ""), EBADMSG, "2 bytes at offset 1038 follow the 7 tokens");
	for (off_t size = 1036; size >= 4; size -= 12) {
		require(truncate(path, size) == 0);
		assert_fails(try_reading(path, ""), EBADMSG, "truncated");
	}
	assert_fails(try_reading(write_llmc("b.bin", 20240520, 7, 7, 2), ""), ENOTSUP, "version 7");
	path = write_llmc("c.bin", 20240522, 1, 7, 2);
	assert_fails(try_reading(path, ""), ENOTSUP, "evaluation examples");
	assert_fails(try_reading(path, "format=tokens"), ENOTSUP, "evaluation examples");
}

static void random_sequences_read_back_in_every_layout_and_type(void **state)
{
	static const struct {
		uint8_t code, width;
		const char *dtype;
	} types[] = {
		{ 1, 1, "uint8" },  { 2, 1, "int8" },	 { 3, 2, "int16" },   { 4, 4, "int32" },
		{ 5, 8, "int64" },  { 6, 8, "float64" }, { 6, 4, "float32" }, { 7, 8, "float64" },
		{ 8, 2, "uint16" }, { 9, 4, "uint32" },	 { 10, 8, "uint64" }, { 6, 2, "uint16" },
		{ 8, 8, "uint64" },
	};
	static uint32_t lengths[9000];
	uint64_t seed = 1;

	for (size_t round = 0; round < 3 * ARRAY_SIZE(types); round++) {
		struct sequences sequences = { round % 3, types[round / 3].code,
					       types[round / 3].width,
					       round ? 1 + draw(&seed, 30) : ARRAY_SIZE(lengths),
					       lengths };

		for (uint64_t i = 0; i < sequences.count; i++)
			lengths[i] = !i + (uint32_t)draw(&seed, 20);
		check_sequences(open_dataset(write_sequences(text("%zu", round), &sequences), ""),
				&sequences, types[round / 3].dtype);
	}
}

static void a_code_7_of_four_bytes_is_told_by_its_values(void **state)
{
	const struct sequences seven = { MEGATRON, 7, 4, 1, (const uint32_t[]){ 3 } };
	const struct {
		const void *values;
		const char *settings, *type;
	} cases[] = {
		{ (uint32_t[]){ 0, 2, 100000 }, "", "uint32[]" },
		{ (uint32_t[]){ 0, 2, 100000 }, "format=tokens seq_len=2", "uint32[3]" },
		{ (float[]){ 0, -1.5F, 1e-30F }, "", "float32[]" },
		{ (float[]){ 0, 1, 1e-40F }, "token_dtype=float32", "float32[]" },
		{ (uint32_t[]){ 0, 2, 1 << 30 }, "token_dtype=uint32", "uint32[]" },
	};
	const char *path = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rf_dataset *dataset;

		path = write_sequences(text("%zu", i), &seven);
		overwrite(path, 0, cases[i].values, 12);
		dataset = open_dataset(path, cases[i].settings);
		assert_value(dataset, 0, "tokens", cases[i].type, cases[i].values, 12);
		rf_dataset_close(dataset);
	}
	assert_fails(try_reading(path, ""), EINVAL, "could be either; set token_dtype");
}

static void a_pair_is_named_by_either_file_its_prefix_or_its_folder(void **state)
{
	static const char *const names[] = { "d/a.v2.bin", "d/a.v2.idx", "d/a.v2", "d", "d/*" };

	write_sequences("d/a.v2", &three);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		check_sequences(open_dataset(scratch(names[i]), ""), &three, "int32");
}

static void an_index_that_disagrees_is_an_error(void **state)
{
	static const struct {
		const char *extension;
		uint64_t offset;
		char bytes[9];
		size_t size;
		int code;
		const char *message;
	} cases[] = {
		{ "idx", 0, "TNTIDX\0\0", 8, ENOTSUP, "TNTIDX" },
		{ "idx", 9, "\2", 1, ENOTSUP, "version 2" },
		{ "idx", 17, "\13", 1, ENOTSUP, "type code is 11" },
		{ "idx", 17, "\10", 1, EBADMSG,
		  "7 uint16 tokens take 14 bytes, but the data has 28" },
		{ "idx", 25, "\x40", 1, EBADMSG, "its 86 bytes don't suit" },
		{ "idx", 33, "\x20", 1, EBADMSG, "its 86 bytes don't suit" },
		{ "idx", 38, "\xff\xff\xff\xff", 4, EBADMSG, "sequence 1 has a length of -1" },
		{ "idx", 34, "\1\0\0\0\1", 5, EBADMSG, "it puts sequence 1 at offset 8" },
		{ "bin", 28, "more", 4, EBADMSG, "take 28 bytes, but the data has 32" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *path = write_sequences(text("%zu", i), &three);

		overwrite(scratch(text("%zu.%s", i, cases[i].extension)), cases[i].offset,
			  cases[i].bytes, cases[i].size);
		assert_fails(try_reading(path, ""), cases[i].code, cases[i].message);
		assert_fails(try_reading(path, "format=tokens"), cases[i].code, cases[i].message);
	}
}

static void truncating_either_file_is_an_error(void **state)
{
	const char *path = write_sequences("a", &three);

	for (off_t size = 27; size > 0; size--) {
		require(truncate(path, size) == 0);
		assert_fails(try_reading(path, "on_error=skip"), EBADMSG, "truncated");
	}
	path = write_sequences("b", &three);
	for (off_t size = 85; size >= 8; size--) {
		require(truncate(scratch("b.idx"), size) == 0);
		assert_fails(try_reading(path, ""), EBADMSG, "b.idx");
	}
}

static void no_flipped_bit_in_an_index_is_misread(void **state)
{
	const struct sequences sequences = { MULTIMODAL, 8, 2, 3, (const uint32_t[]){ 3, 1, 4 } };
	uint64_t seed = 2;
	unsigned refused = 0;

	for (uint64_t offset = 0; offset < 89; offset++) {
		const char *path = write_sequences(text("%lu", offset), &sequences);
		const char *index = scratch(text("%lu.idx", offset));
		uint8_t byte = (uint8_t)(read_text(index)[offset] ^ 1 << draw(&seed, 8));
		struct rf_dataset *dataset;

		overwrite(index, offset, &byte, 1);
		if (try_open_dataset(path, "", &dataset) < 0)
			refused++;
		else
			check_sequences(dataset, &sequences, "uint16");
	}
	/* All but the magic's last byte, the document boundaries and the modes. */
	assert_int_equal(refused, 69);
}

static void floats_and_big_endian_ids_are_never_read_as_uint16(void **state)
{
	float narrow[1000];
	double wide[1000];
	uint32_t swapped[1000];
	uint64_t seed = 4;

	for (size_t i = 0; i < ARRAY_SIZE(narrow); i++) {
		uint32_t token = (uint32_t)draw(&seed, 128000);

		wide[i] = narrow[i] = (float)token;
		swapped[i] = __builtin_bswap32(token);
	}
	assert_fails(try_reading(write_file("a.bin", narrow, sizeof(narrow)), "format=tokens"),
		     EINVAL, "token_dtype=float32");
	assert_fails(try_reading(write_file("b.bin", wide, sizeof(wide)), "format=tokens"), EINVAL,
		     "float64");
	assert_fails(try_reading(write_file("c.bin", swapped, sizeof(swapped)), "format=tokens"),
		     EINVAL, "big-endian uint32");
}

static void an_archive_is_never_read_as_tokens(void **state)
{
	static const char starts[][11] = { "\3757zXZ\0\0\4", "BZh91AY&SY",
					   "\x04\x22\x4d\x18\x64\x40", "PK\3\4\x14",
					   "7z\xbc\xaf\x27\x1c" };

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		const char *path = write_bare(text("%zu.bin", i), 100, 2);

		overwrite(path, 0, starts[i], 10);
		assert_fails(try_reading(path, "format=tokens token_dtype=uint16"), ENOTSUP,
			     "unpack it");
	}
	assert_fails(try_reading(write_gzip("a.bin", "abcd", 4), "format=tokens"), EINVAL,
		     "add .gz to its name");
	overwrite(write_bare("a.tar", 512, 2), 257, "ustar", 5);
	assert_fails(try_reading(scratch("a.tar"), "format=tokens"), EINVAL, "tar archive");
}

static void a_folder_of_tokens_and_notes_gets_advice(void **state)
{
	write_bare("d/train.bin", 9, 2);
	write_text("d/meta.pkl", "\x80\x04}\x94X.");
	assert_fails(try_reading(scratch("d"), ""), ENOTSUP,
		     "if train.bin holds bare tokens, set format=tokens");
}

TEST_MAIN(TEST(floats_and_big_endian_ids_are_never_read_as_uint16),
	  TEST(an_archive_is_never_read_as_tokens), TEST(a_folder_of_tokens_and_notes_gets_advice),
	  TEST(a_headerless_file_needs_its_format_named),
	  TEST(bytes_that_fit_a_wider_type_need_token_dtype), TEST(notes_are_never_read_as_tokens),
	  TEST(uint16_is_believed_when_it_is_given),
	  TEST(numbered_parts_and_bytes_of_text_are_data), TEST(a_headerless_npy_gets_advice),
	  TEST(a_code_7_of_four_bytes_is_told_by_its_values),
	  TEST(tokens_may_begin_as_other_formats_do),
	  TEST(a_header_or_an_index_overrules_token_dtype), TEST(an_llmc_header_is_checked),
	  TEST(random_sequences_read_back_in_every_layout_and_type),
	  TEST(a_pair_is_named_by_either_file_its_prefix_or_its_folder),
	  TEST(an_index_that_disagrees_is_an_error), TEST(truncating_either_file_is_an_error),
	  TEST(no_flipped_bit_in_an_index_is_misread))
