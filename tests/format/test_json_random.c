/* Random and damaged lines, against json-c's reading. */
#include "format/json_files.h"

static uint64_t random_state;

static uint64_t below(uint64_t limit)
{
	return (random_state = key_derive(random_state, 1)) % limit;
}

#define PICK(...) \
	((const char *[]){ __VA_ARGS__ }[below(ARRAY_SIZE(((const char *[]){ __VA_ARGS__ })))])

static void write_number(FILE *stream, bool may_be_real)
{
	uint64_t limit = 10;

	for (uint64_t digits = below(below(4) ? 8 : 15); digits; digits--)
		limit *= 10;
	fputs(below(10) ? "" : "-", stream);
	fprintf(stream, "%lu", below(limit));
	if (may_be_real)
		fputs(PICK("", ".25", ".1234567890123456789", "e-7", ".5E+20"), stream);
}

static void write_array(FILE *stream, uint64_t count, bool may_be_real)
{
	fputc('[', stream);
	for (uint64_t i = 0; i < count; i++) {
		if (i)
			fputs(PICK(",", ",", ", ", ", ", ", ", " ,", ",\t "), stream);
		write_number(stream, may_be_real);
	}
	fputs(PICK("]", " ]"), stream);
}

static void write_string(FILE *stream)
{
	fputc('"', stream);
	for (uint64_t count = below(12); count; count--)
		fputs(PICK("a", "seventeen letters", "]}, ", "\\\"", "\\\\", "\\n", "\\u00e9",
			   "\\u4e2d", "\\ud83d\\ude00", "\xe4\xb8\xad"),
		      stream);
	fputc('"', stream);
}

static char *random_line(uint64_t most_ids)
{
	char *line = NULL;
	size_t size;
	FILE *stream = open_memstream(&line, &size);

	require(stream);
	fputs("{\"ids\": ", stream);
	write_array(stream, below(most_ids), false);
	fputs(",\"s\":", stream);
	write_string(stream);
	fputs(", \"grid\": [", stream);
	write_array(stream, 3, true);
	fputc(',', stream);
	write_array(stream, 3, false);
	fputs("], \"o\": {\"k\": [true, null, {}, ", stream);
	write_string(stream);
	fputs("]}}", stream);
	fclose(stream);
	return keep_until_test_ends(line);
}

static struct json_object *parse_with_json_c(const char *line)
{
	struct json_object *tree = json_tokener_parse(line);
	size_t end;

	if (!tree ||
	    json_check_nested((const uint8_t *)line, strlen(line), JSON_TOKENER_DEFAULT_DEPTH,
			      &end) != json_tokener_success ||
	    line[end + strspn(line + end, " \t\r\n")])
		fail_test("json-c refuses %s", line);
	return tree;
}

static void write_elements(FILE *stream, struct json_object *tree, bool as_real)
{
	if (json_object_is_type(tree, json_type_array))
		for (size_t i = 0; i < json_object_array_length(tree); i++)
			write_elements(stream, json_object_array_get_idx(tree, i), as_real);
	else if (as_real)
		fwrite(&(double){ json_object_get_double(tree) }, 8, 1, stream);
	else
		fwrite(&(int64_t){ json_object_get_int64(tree) }, 8, 1, stream);
}

static void check_member(struct sample_value value, struct json_object *tree)
{
	scoped_free char *elements = NULL;
	FILE *stream;
	size_t size;

	if (json_object_is_type(tree, json_type_string)) {
		check_value(__FILE__, __LINE__, value, "text", json_object_get_string(tree),
			    (size_t)json_object_get_string_len(tree));
	} else if (same_text(value.type, "text")) {
		struct json_object *again = parse_with_json_c(value.data);

		assert_true(json_object_equal(again, tree));
		json_object_put(again);
	} else {
		stream = open_memstream(&elements, &size);
		require(stream);
		write_elements(stream, tree, value.type[0] == 'f');
		fclose(stream);
		check_value(__FILE__, __LINE__, value, value.type, elements, size);
	}
}

static void check_against_json_c(struct rf_dataset *dataset, uint64_t index, const char *line)
{
	struct json_object *tree = parse_with_json_c(line);

	for (struct lh_entry *entry = lh_table_head(json_object_get_object(tree)); entry;
	     entry = lh_entry_next(entry))
		check_member(read_value(dataset, index, lh_entry_k(entry)), lh_entry_v(entry));
	json_object_put(tree);
}

static void random_lines_read_as_json_c_reads_them(void **state)
{
	FILE *stream = create_file("a.jsonl");
	struct rf_dataset *dataset;
	const char *lines[1000];

	random_state = 1;
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		lines[i] = random_line(i % 100 ? 40 : 20000);
		fprintf(stream, "%s\n", lines[i]);
	}
	fclose(stream);
	dataset = open_dataset(scratch("a.jsonl"), "");
	assert_string_equal(read_value(dataset, 0, "ids").type, "int64[]");
	assert_string_equal(read_value(dataset, 0, "grid").type, "float64[2,3]");
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		check_against_json_c(dataset, i, lines[i]);
	rf_dataset_close(dataset);
}

static void a_long_run_of_token_ids_reads_back(void **state)
{
	static int64_t ids[10000];
	FILE *stream = create_file("a.jsonl");
	struct rf_dataset *dataset;

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		ids[i] = (int64_t)(key_derive(2, i) % 200000);
		fprintf(stream, "%s%ld", i ? ", " : "{\"input_ids\": [", ids[i]);
	}
	fputs("]}\n", stream);
	fclose(stream);
	dataset = open_dataset(scratch("a.jsonl"), "");
	assert_value(dataset, 0, "input_ids", "int64[10000]", ids, sizeof(ids));
	rf_dataset_close(dataset);
}

static void a_damaged_line_is_refused_or_read_as_json_c_reads_it(void **state)
{
	static const char marks[] = "{}[],:\"\\ -+.eE019u\x01\xff";
	size_t accepted = 0;

	random_state = 3;
	for (int round = 0; round < 1000; round++) {
		char *line = random_line(30);
		size_t at = below(strlen(line));
		struct rf_dataset *dataset;
		const char *path;

		if (round % 4)
			line[at] = marks[below(sizeof(marks) - 1)];
		else
			memmove(line + at, line + at + 1, strlen(line + at));
		path = write_lines(text("%s\n", line));
		if (try_reading(path, "format=jsonl") < 0)
			continue;
		dataset = open_dataset(path, "format=jsonl");
		check_against_json_c(dataset, 0, line);
		rf_dataset_close(dataset);
		accepted++;
	}
	assert_in_range(accepted, 200, 800);
}

static void whatever_opens_can_be_read_to_its_end(void **state)
{
	const char *sources[400];

	random_state = 4;
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		const char *lines[4];

		for (size_t j = 0; j < ARRAY_SIZE(lines); j++)
			lines[j] = PICK("{}", "{`a`: null}", "{`a`: 1}", "{`a`: -1}", "{`a`: 0.5}",
					"{`a`: true}", "{`a`: []}", "{`a`: [[]]}", "{`a`: [1]}",
					"{`a`: [0.5, 2]}", "{`a`: [[1, 2]]}", "{`a`: [[1], [2]]}",
					"{`a`: [[], []]}", "{`a`: [[[3]]]}", "{`a`: `x`}");
		sources[i] = text("%s|%s", write_lines(text("%s\n%s\n", lines[0], lines[i % 2])),
				  write_lines(text("%s\n%s\n", lines[2], lines[2 + (i % 4 > 1)])));
	}
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sources); i++)
		assert_ok(try_reading(sources[i / 2], ""));
}

TEST_MAIN(TEST(whatever_opens_can_be_read_to_its_end), TEST(random_lines_read_as_json_c_reads_them),
	  TEST(a_long_run_of_token_ids_reads_back),
	  TEST(a_damaged_line_is_refused_or_read_as_json_c_reads_it))
