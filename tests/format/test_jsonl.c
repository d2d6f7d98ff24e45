#include "format/json_files.h"

static void each_kind_of_value_has_its_type(void **state)
{
	struct rf_dataset *dataset = open_dataset(
		write_lines("{`i`: -9223372036854775808, `u`: 18446744073709551615, `f`: -1.5e3, "
			    "`b`: true, `s`: `x`, `v`: [1, 2], `m`: [[1, 2.5], [3, 4], [5, 6]], "
			    "`o`: {`k`: [null, `\\n`]}, `w`: [`a`], `r`: [[1], [2, 3]], "
			    "`signs`: [-1, 9223372036854775808], `odd`: [Infinity, -Infinity]}"),
		"");

	assert_array(dataset, 0, "i", "int64", int64_t, INT64_MIN);
	assert_array(dataset, 0, "u", "uint64", uint64_t, UINT64_MAX);
	assert_array(dataset, 0, "f", "float64", double, -1500);
	assert_array(dataset, 0, "b", "bool", bool, true);
	assert_string(dataset, 0, "s", "x");
	assert_array(dataset, 0, "v", "int64[2]", int64_t, 1, 2);
	assert_array(dataset, 0, "m", "float64[3,2]", double, 1, 2.5, 3, 4, 5, 6);
	assert_string(dataset, 0, "o", "{\"k\": [null, \"\\n\"]}");
	assert_string(dataset, 0, "w", "[\"a\"]");
	assert_string(dataset, 0, "r", "[[1], [2, 3]]");
	assert_array(dataset, 0, "signs", "float64[2]", double, -1, 0x1p63);
	assert_array(dataset, 0, "odd", "float64[2]", double, INFINITY, -INFINITY);
	rf_dataset_close(dataset);
}

static void lines_that_disagree_widen_their_field(void **state)
{
	struct rf_dataset *dataset = open_dataset(
		write_lines("{`n`: 1, `ids`: [], `mixed`: 1.50, `f`: NaN, `s`: null, `u`: 1}\n"
			    "{`f`: null, `mixed`: `a`, `ids`: [7, 8], `n`: 0.5, `s`: `b`, "
			    "`u`: 18446744073709551615}\n"
			    "{`n`: 2, `n`: 3, `mixed`: false, `f`: 1.0, `u`: 2}\n"),
		"");

	assert_array(dataset, 0, "n", "float64", double, 1);
	assert_array(dataset, 2, "n", "float64", double, 3);
	assert_array(dataset, 0, "u", "uint64", uint64_t, 1);
	assert_array(dataset, 1, "u", "uint64", uint64_t, UINT64_MAX);
	assert_value(dataset, 0, "ids", "int64[]", "", 0);
	assert_array(dataset, 1, "ids", "int64[]", int64_t, 7, 8);
	assert_value(dataset, 2, "ids", "int64[]", "", 0);
	assert_string(dataset, 0, "mixed", "1.50");
	assert_string(dataset, 1, "mixed", "a");
	assert_string(dataset, 2, "mixed", "false");
	assert_string(dataset, 0, "s", "");
	assert_true(isnan(*(const double *)read_value(dataset, 0, "f").data));
	assert_true(isnan(*(const double *)read_value(dataset, 1, "f").data));
	rf_dataset_close(dataset);
}

static void dtype_converts_numbers_and_parses_strings(void **state)
{
	const char *path = write_lines("{`ids`: [1, 65535], `label`: `7`, `big`: 1e2}\n");
	struct rf_dataset *dataset = open_dataset(path, "dtype=ids:uint16,label:int32,big:text");

	assert_array(dataset, 0, "ids", "uint16[2]", uint16_t, 1, 65535);
	assert_array(dataset, 0, "label", "int32", int32_t, 7);
	assert_string(dataset, 0, "big", "1e2");
	rf_dataset_close(dataset);
	assert_fails(try_reading(path, "dtype=ids:int16"), EBADMSG, "65535");
}

static void escapes_become_utf8_in_strings_and_keys(void **state)
{
	struct rf_dataset *dataset = open_dataset(
		write_lines("{`caf\\u00E9`: `\\`\\\\\\/\\b\\f\\n\\r\\t\\u0000\\u007f\\u0080\\u07ff"
			    "\\u0800\\uffff\\ud83d\\ude00\\ud836\\udc00\\udbff\\udfff\xc3\xa9`}"),
		"");

	assert_string(dataset, 0, "caf\xc3\xa9",
		      "\"\\/\b\f\n\r\t\0\x7f\xc2\x80\xdf\xbf\xe0\xa0\x80\xef\xbf\xbf"
		      "\xf0\x9f\x98\x80\xf0\x9d\xa0\x80\xf4\x8f\xbf\xbf\xc3\xa9");
	rf_dataset_close(dataset);
}

static void the_way_a_file_was_saved_makes_no_difference(void **state)
{
	static const char *const contents[] = {
		"{`a`:1}\n{`a`:2}",
		"\xef\xbb\xbf{`a`: 1}\r\n{`a`: 2}\r\n",
		"\xef\xbb\xbf{`a`: 1}\n\xef\xbb\xbf{`a`: 2}\n",
		"{`a`: 1}\r{`a`: 2}\r",
		"\n \n\t{ `a` : 1 } \n\n\r\n{`a`: 2}\n\n  ",
	};
	static const char *const extensions[] = { ".jsonl", ".JSON", ".txt", "" };

	for (size_t i = 0; i < ARRAY_SIZE(contents) * 4; i++) {
		struct rf_dataset *dataset =
			open_dataset(write_named(extensions[i % 4], contents[i / 4]), "");

		assert_int_equal(rf_dataset_sample_count(dataset), 2);
		assert_array(dataset, 0, "a", "int64", int64_t, 1);
		assert_array(dataset, 1, "a", "int64", int64_t, 2);
		rf_dataset_close(dataset);
	}
}

static void lines_that_are_not_objects_give_one_field(void **state)
{
	struct rf_dataset *dataset = open_dataset(write_lines("[1, 2]\n[3]\n"), "");

	assert_array(dataset, 1, "data", "int64[]", int64_t, 3);
	rf_dataset_close(dataset);
	dataset = open_dataset(write_lines("`a\\tb`\n`c`\n"), "");
	assert_string(dataset, 0, "data", "a\tb");
	rf_dataset_close(dataset);
	dataset = open_dataset(write_lines("[{`a`: 1}]\n"), "format=jsonl");
	assert_string(dataset, 0, "data", "[{\"a\": 1}]");
	rf_dataset_close(dataset);
	assert_fails(try_reading(write_lines("[1]\n{`a`: 1}\n"), ""), EBADMSG,
		     "expected an object");
}

static void assert_numbered(const char *path, const char *settings, int64_t count)
{
	struct rf_dataset *dataset = open_dataset(path, settings);

	assert_int_equal(rf_dataset_sample_count(dataset), count);
	for (int64_t i = 0; i < count; i++) {
		assert_array(dataset, (uint64_t)i, "n", "int64", int64_t, i);
		assert_string(dataset, (uint64_t)i, "s", "a, [\"]");
	}
	rf_dataset_close(dataset);
}

#define ROW(n) "{`n`: " #n ", `s`: `a, [\\`]`}"

static void an_array_has_a_sample_for_each_element(void **state)
{
	static const char *const arrays[] = {
		"[" ROW(0) "," ROW(1) "]",
		"\xef\xbb\xbf\r\n[\r\n  " ROW(0) " ,\r\n  " ROW(1) "\r\n]\r\n\r\n",
		"[" ROW(0) "\n," ROW(1) "]\n",
		"[\n  {\n    `n`: 0,\n    `s`: `a, [\\`]`\n  },\n" ROW(1) "\n]",
	};
	static const char *const extensions[] = { ".json", ".txt", "" };
	const char *one_line = write_lines(arrays[0]);
	struct rf_dataset *dataset;

	for (size_t i = 0; i < ARRAY_SIZE(arrays) * 3; i++)
		assert_numbered(write_named(extensions[i % 3], arrays[i / 3]), "", 2);
	assert_numbered(write_lines(arrays[1]), "", 2);
	assert_fails(try_reading(one_line, ""), EINVAL, "set format=json if each element");
	assert_numbered(one_line, "format=json", 2);

	dataset = open_dataset(write_named(".json", "[1, 2.5]"), "");
	assert_array(dataset, 1, "data", "float64", double, 2.5);
	rf_dataset_close(dataset);
	dataset = open_dataset(write_lines("[1, 2]\n"), "");
	assert_array(dataset, 0, "data", "int64[2]", int64_t, 1, 2);
	rf_dataset_close(dataset);
	dataset = open_dataset(write_named(".json", "[1, 2]\n[3, 4]\n"), "");
	assert_array(dataset, 1, "data", "int64[2]", int64_t, 3, 4);
	rf_dataset_close(dataset);
}

static void an_element_may_outgrow_any_buffer(void **state)
{
	FILE *stream = create_file("a.json");

	for (int i = 0; i < 3000; i++)
		fprintf(stream, "%c{\"n\": %d,%*s\"s\": \"a, [\\\"]\"}", i ? ',' : '[', i,
			i == 1000 ? 3 << 20 : i % 700, "");
	fputc(']', stream);
	fclose(stream);
	assert_numbered(scratch("a.json"), "", 3000);
}

static void damage_to_an_array_never_hides_elements(void **state)
{
	const char *whole = "[\n" ROW(0) ",\n" ROW(1) "\n]";

	for (int cut = 1; whole[cut]; cut++)
		assert_fails(try_reading(write_named(".json", text("%.*s", cut, whole)),
					 "on_error=skip"),
			     EBADMSG, "truncated");
	assert_fails(try_reading(write_named(".json", "[{`a`: `x}, {`a`: `y`}]"), "on_error=skip"),
		     EBADMSG, "record 0 at offset 1: invalid JSON");
	assert_fails(try_reading(write_named(".json", text("%s\n%s", whole, whole)), ""), EBADMSG,
		     "more follows its array");
}

static void a_json_document_is_told_from_json_lines(void **state)
{
	assert_fails(try_reading(write_named("", "{\n  `a`: 1\n}\n{\n  `a`: 2\n}\n"), ""), ENOTSUP,
		     "pretty-printed");
	assert_fails(try_reading(write_lines("{`a`:\n{`a`: 2}\n{`a`: 3}\n"), ""), EBADMSG,
		     "the record ends where a value should be");
	assert_fails(try_reading(write_named(".json", "// note\n[\n{\n`a`: 1\n}\n]\n"), ""),
		     EBADMSG, "found `// note`");
}

static void a_bad_line_is_named_and_spoils_no_other(void **state)
{
	static const char *const cases[][2] = {
		{ "{`s`: `\\ud83d`}", "\\ud83d is half of a surrogate pair" },
		{ "{`s`: `\\ude00\\ud83d`}", "\\ude00 is half" },
		{ "{`s`: `\\ud83d\\u0041`}", "\\ud83d is half" },
		{ "{`s`: `caf\xe9`}", "not UTF-8" },
		{ "{`s`: `a\tb`}", "control character" },
		{ "{`s`: `\\x41`}", "after a backslash" },
		{ "{`s`: `\\u12`}", "four hexadecimal digits" },
		{ "{`s`: `a", "a closing quote" },
		{ "{`s`: `a`} junk", "byte 12 of the record: expected the end" },
		{ "{`s`: `a`}{`s`: `b`}", "the end of the record" },
		{ "{`s`: `a`,}", "a name in double quotes" },
		{ "{'s': 'a'}", "a name in double quotes" },
		{ "{`s` `a`}", "a colon" },
		{ "{`s`: None}", "expected a value, found `None}`" },
		{ "{`s`: `a`, `s`: null}", "twice" },
		{ "{`v`: [1, 02, 3, 4, 5, 6]}", "invalid JSON at byte" },
		{ "{`v`: [1, 2,]}", "invalid JSON at byte" },
		{ "{`s`: {`k`: [1}}", "a comma or ]" },
		{ "{`s`: {`k`: 1,}}", "a name in double quotes" },
		{ "{`v`: [1.]}", "expected a number" },
		{ "{`v`: [+1]}", "invalid JSON at byte 8" },
		{ "{`v`: [18446744073709551616]}",
		  "18446744073709551616 exactly; set dtype=v:text" },
		{ "{`v`: [-9223372036854775809]}", "-9223372036854775809 exactly" },
		{ "{`v`: [0.5, 9007199254740993]}", "float64 cannot hold the integer" },
		{ "{`f`: 9007199254740993}", "float64 cannot hold the integer" },
	};
	const char *good = "{`s`: `x`, `v`: [1, 2, 3], `f`: 0.5}";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rf_dataset *dataset =
			open_dataset(write_lines(text("%s\n%s\n%s\n", good, cases[i][0], good)),
				     "on_error=skip");
		struct rf_batch *batch;

		assert_fails(rf_dataset_read(dataset, 1, &batch), EBADMSG, cases[i][1]);
		assert_string(dataset, 2, "s", "x");
		rf_dataset_close(dataset);
	}
}

static void a_value_that_cannot_be_delivered_can_be_left_out_or_taken_as_text(void **state)
{
	const char *path = write_lines("{`id`: 123456789012345678901234567890, `s`: `\\ud800`}\n");
	struct rf_dataset *dataset = open_dataset(path, "fields=id dtype=id:text");

	assert_string(dataset, 0, "id", "123456789012345678901234567890");
	rf_dataset_close(dataset);
}

static void every_record_of_a_large_file_is_typed(void **state)
{
	FILE *stream = create_file("a.jsonl");

	for (int i = 0; i < 2000; i++)
		fprintf(stream, "{%s}%10000s\n",
			i == 1001 ? "\"n\": 0.5, \"box\": [[1, 2], [3, 4]], \"v\": [1], \"rare\": 7"
				  : "\"n\": 1, \"box\": [[1, 2]], \"v\": [[1]], \"usual\": 3",
			"");
	fclose(stream);
	/* The second time, from the cache. */
	for (int pass = 0; pass < 2; pass++) {
		struct rf_dataset *dataset = open_dataset(scratch("a.jsonl"), "");

		assert_array(dataset, 1001, "n", "float64", double, 0.5);
		assert_array(dataset, 1001, "box", "int64[]", int64_t, 1, 2, 3, 4);
		assert_string(dataset, 1001, "v", "[1]");
		assert_array(dataset, 1001, "rare", "float64", double, 7);
		assert_array(dataset, 0, "usual", "float64", double, 3);
		rf_dataset_close(dataset);
	}
}

static void integers_that_no_type_holds_together_are_refused_on_opening(void **state)
{
	const char *ids = write_lines("{`id`: 1}\n{`id`: 1234567890123456789}\n");
	const char *const sources[] = {
		text("%s|%s", ids, write_lines("{`id`: null}\n")),
		write_lines("{`id`: 0.5}\n{`id`: 1234567890123456789}\n"),
		write_lines("{`id`: -1}\n{`id`: 18446744073709551615}\n"),
	};
	struct rf_dataset *dataset;

	assert_ok(try_reading(ids, ""));
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sources); i++) {
		assert_fails(try_open_dataset(sources[i / 2], "", &dataset), EINVAL,
			     "dtype=id:text");
		assert_ok(try_reading(sources[i / 2], "dtype=id:text"));
	}
}

static void nesting_has_a_limit(void **state)
{
	for (int depth = 255; depth <= 256; depth++) {
		char nest[513] = "";
		int result;

		memset(nest, '[', (size_t)depth);
		memset(nest + depth, ']', (size_t)depth);
		result = try_reading(write_lines(text("{`a`: %s}\n", nest)), "");
		if (depth == 255)
			assert_ok(result);
		else
			assert_fails(result, EBADMSG, "limit of 256");
	}
}

static void a_file_that_ends_inside_a_line_is_truncated(void **state)
{
	const char *line = "{`a`: [true, null, -1.5e+3, -Infinity], `b`: `\\u00e9`}";

	for (int cut = 1; line[cut]; cut++) {
		struct rf_dataset *dataset;

		assert_fails(try_open_dataset(write_lines(text("%s\n%.*s", line, cut, line)), "",
					      &dataset),
			     EBADMSG, "truncated");
	}
}

static void numbers_that_become_text_are_pointed_out(void **state)
{
	const char *mixed = write_lines("{`n`: 1, `s`: []}\n{`n`: `n/a`, `s`: [`a`]}\n{`n`: 3}\n");
	const char *numbers = write_lines("{`n`: 1}\n"), *strings = write_lines("{`n`: `a`}\n");

	for (int pass = 0; pass < 2; pass++)
		assert_contains(ringfeed("info %s", mixed).err, "n is delivered as text");
	assert_contains(ringfeed("info %s %s", strings, numbers).err, "n is delivered as text");
	assert_string_equal(ringfeed("info %s --dtype n:text", mixed).err, "");
	assert_string_equal(ringfeed("info %s --fields s", mixed).err, "");
}

static void one_object_is_never_taken_for_one_sample(void **state)
{
	static const char *const documents[] = {
		"{`a`:{`0`:1,`1`:2},`b`:{`0`:3,`1`:4}}",
		"{`a`: [1, 2], `b`: [3, 4]}\n",
		"{`version`: `1`, `data`: [{`a`: 1}, {`a`: 2}]}",
	};

	for (size_t i = 0; i < ARRAY_SIZE(documents); i++) {
		const char *path = write_named(".json", documents[i]);

		assert_fails(try_reading(path, ""), EINVAL, "one JSON object");
		assert_fails(try_reading(path, "format=json"), EINVAL, "one JSON object");
		assert_fails(try_reading(text("%s|%s", path, write_named("", documents[i])), ""),
			     EINVAL, "one JSON object");
		assert_ok(try_reading(path, "format=jsonl"));
		assert_ok(try_reading(write_lines(documents[i]), ""));
	}
	assert_fails(try_reading(write_named(".json", "{`x.jpg`: 1, `y.jpg`: 0}"), ""), EINVAL,
		     "one JSON object");
	assert_int_equal(ringfeed("verify %s", write_named(".json", documents[0])).status != 0, 1);
}

static void one_object_is_a_sample_among_its_like(void **state)
{
	write_text("flat/1.json", "{\"a\": 1}");
	write_text("flat/2.json", "{\"a\": 2}");
	assert_ok(try_reading(scratch("flat"), ""));
	write_text("boxes/1.json", "{\"a\": [1]}");
	write_text("boxes/2.json", "{\"a\": [2], \"b\": 1}");
	assert_ok(try_reading(text("x=%s|y=%s", scratch("flat"), scratch("boxes")), ""));
	write_text("parts/0.json", "{\"a\": [1]}\n");
	write_text("parts/1.json", "{\"a\": [2]}\n{\"a\": [3]}\n");
	assert_ok(try_reading(scratch("parts"), ""));
}

static void a_note_among_shards_is_no_sample(void **state)
{
	static const char *const notes[] = { "{\"n\": 2}", "{\"id\": 7, \"n\": 2}",
					     "[\"cat\", \"dog\"]", "{\n\"n\": 2\n}" };

	for (size_t i = 0; i < ARRAY_SIZE(notes); i++) {
		write_text(text("%zu/metadata.json", i), notes[i]);
		write_text(text("%zu/train.jsonl", i), "{\"id\": 1}\n{\"id\": 2}\n");
		assert_true(try_reading(scratch(text("%zu", i)), "") < 0);
		assert_contains(rf_last_error(), "metadata.json");
		assert_contains(rf_last_error(), "a pattern that leaves it out");
	}
}

TEST_MAIN(TEST(one_object_is_never_taken_for_one_sample),
	  TEST(one_object_is_a_sample_among_its_like), TEST(a_note_among_shards_is_no_sample),
	  TEST(each_kind_of_value_has_its_type), TEST(lines_that_disagree_widen_their_field),
	  TEST(dtype_converts_numbers_and_parses_strings),
	  TEST(escapes_become_utf8_in_strings_and_keys),
	  TEST(the_way_a_file_was_saved_makes_no_difference),
	  TEST(lines_that_are_not_objects_give_one_field),
	  TEST(a_json_document_is_told_from_json_lines),
	  TEST(a_bad_line_is_named_and_spoils_no_other),
	  TEST(a_value_that_cannot_be_delivered_can_be_left_out_or_taken_as_text),
	  TEST(every_record_of_a_large_file_is_typed),
	  TEST(integers_that_no_type_holds_together_are_refused_on_opening),
	  TEST(an_array_has_a_sample_for_each_element), TEST(an_element_may_outgrow_any_buffer),
	  TEST(damage_to_an_array_never_hides_elements), TEST(nesting_has_a_limit),
	  TEST(a_file_that_ends_inside_a_line_is_truncated),
	  TEST(numbers_that_become_text_are_pointed_out))
