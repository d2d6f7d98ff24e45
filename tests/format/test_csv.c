#include "order/permutation.h"
#include "support/samples.h"

/* "name=value|name=value\n" for each sample. */
static const char *read_table(const char *path, const char *settings)
{
	struct rf_dataset *dataset = open_dataset(path, settings);
	char *table;
	size_t size;
	FILE *stream = open_memstream(&table, &size);

	for (uint64_t i = 0; i < rf_dataset_sample_count(dataset); i++) {
		struct rf_batch *batch;
		size_t shown = 0;

		assert_ok(rf_dataset_read(dataset, i, &batch));
		for (size_t j = 0; j < rf_batch_field_count(batch); j++) {
			const struct rf_field *field = rf_batch_field_at(batch, j);
			size_t length;
			const void *value = rf_field_sample(field, 0, &length);

			if (field->dtype != RF_TEXT)
				continue;
			fprintf(stream, "%s%s=", shown++ ? "|" : "", field->name);
			fwrite(value, 1, length, stream);
		}
		fputc('\n', stream);
		rf_batch_release(batch);
	}
	rf_dataset_close(dataset);
	fclose(stream);
	return keep_until_test_ends(table);
}

static const char *write_table(const char *content)
{
	static unsigned count;

	return write_text(text("%u.csv", count++), content);
}

#define assert_table(content, settings, expected) \
	assert_string_equal(read_table(write_table(content), settings), expected)

#define assert_refused(content, settings, code, needle) \
	assert_fails(try_reading(write_table(content), settings), code, needle)

static void a_table_is_the_same_however_it_was_saved(void **state)
{
	static const char *const spellings[] = {
		"id,text\n1,caf\u00e9\n2,\"a, b\"\n",
		"id,text\n1,caf\u00e9\n2,\"a, b\"",
		"id,text\r\n1,caf\u00e9\r\n2,\"a, b\"\r\n",
		"id,text\r1,caf\u00e9\r2,\"a, b\"\r",
		"id,text\r\r\n1,caf\u00e9\r2,\"a, b\"\n",
		"\ufeff\"id\",\"text\"\n\"1\",\"caf\u00e9\"\n\"2\",\"a, b\" \n",
		"\n \nid,text\n\n1,caf\u00e9\n , \n\t\n2,\"a, b\"\n,\n,\n\n",
		"id;text\n1;caf\u00e9\n2;a, b\n",
		"id\ttext\n1\tcaf\u00e9\n2\ta, b\n",
		"id|text\n1|caf\u00e9\n2|a, b\n",
		"sep=:\r\nid:text\n1:caf\u00e9\n2:a, b\n",
		"id, text\n1, caf\u00e9\n2,  \"a, b\"\n",
		" id ,text\u00a0\n1,caf\u00e9\n2,\"a, b\"\n",
		"id,text,\n1,caf\u00e9,\n2,\"a, b\",\n",
		"id,text\n1,caf\u00e9,\n2,\"a, b\",\n",
		"id,text,\n1,caf\u00e9\n2,\"a, b\"\n",
		"Report\nid,text\n1,caf\u00e9\n2,\"a, b\"\n",
		"Report;\n;\nid;text\n1;caf\u00e9\n2;a, b\n",
		"# Exported: 2016\n# By: a, b, c\n# End\nid,text\n1,caf\u00e9\n2,\"a, b\"\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		assert_table(spellings[i], "", "id=1|text=caf\u00e9\nid=2|text=a, b\n");
}

static void quotes_are_special_only_where_a_cell_starts(void **state)
{
	assert_table("a,b\n\"x\r\n\ny\",\"\"\"q\"\"\"\n5'3\", \"k\n\"\",\"\"\n", "",
		     "a=x\r\n\ny|b=\"q\"\na=5'3\"|b= \"k\na=|b=\n");
	assert_table("a,b\n'it''s, so',\"x\n", "quote='", "a=it's, so|b=\"x\n");
	assert_table("a\tb\n\"Hi\" she said\t\"x\n", "quote=none", "a=\"Hi\" she said|b=\"x\n");
}

static void a_stray_quote_never_hides_rows(void **state)
{
	const char *paired = "text,label\nw,0\n\"x,1\ny,2\n5\",3\n";

	assert_refused("a,b\nx,1\n\"y,2\nz,3\n", "on_error=skip", EBADMSG,
		       "line 3 is never closed");
	assert_refused("\"a,b\nx,1\n", "", EBADMSG, "line 1 is never closed");
	assert_refused("a,b\n\"y,2\n\"z\",3\n", "on_error=skip", EBADMSG, "line 2 runs on");
	assert_refused("a,b\n\"Hi\" she said,2\n", "", EBADMSG, "quote=none");
	assert_refused(paired, "", EBADMSG, "lines 3 to 5");
	assert_table(paired, "quote=\"", "text=w|label=0\ntext=x,1\ny,2\n5|label=3\n");
	assert_table("text,label\n\"Hello, you\nthere\",1\n", "",
		     "text=Hello, you\nthere|label=1\n");
}

static void a_ragged_row_is_one_damaged_record(void **state)
{
	const char *path = write_table("a,b\nx,1\ny\nz,3,4\nv,5,\nw,6\nu,7\n");
	struct rf_dataset *dataset = open_dataset(path, "dtype=b:int64");
	struct rf_batch *batch;

	assert_int_equal(rf_dataset_sample_count(dataset), 6);
	assert_fails(rf_dataset_read(dataset, 1, &batch), EBADMSG, "it has 1 column ");
	assert_fails(rf_dataset_read(dataset, 2, &batch), EBADMSG, "it has 3 columns");
	assert_fails(rf_dataset_read(dataset, 3, &batch), EBADMSG, "it has 3 columns");
	assert_array(dataset, 4, "b", "int64", int64_t, 6);
	rf_dataset_close(dataset);
	assert_refused("a,b\nx,1\ny,2\na,b\nz,3\n", "", EBADMSG, "repeats the header");
	assert_refused("a,b\nr1,x,1\nr2,y,2\n", "", EINVAL, "line 1 has 2 columns");
}

static void the_delimiter_is_the_one_that_fits(void **state)
{
	const char *either = "a,b;c\nd,e;f\n";

	assert_table("x;y\n1,5;2,5\n3,5;4,5\n", "", "x=1,5|y=2,5\nx=3,5|y=4,5\n");
	assert_table("\"a;b\",\"c;d\"\n\"e;f\",\"g;h\"\n", "", "a;b=e;f|c;d=g;h\n");
	assert_table("text\na b\nc;d\ne\n", "", "text=a b\ntext=c;d\ntext=e\n");
	assert_refused(either, "", EINVAL, "by ',' or by ';': set delimiter");
	assert_table(either, "delimiter=;", "a,b=d,e|c=f\n");
	assert_table("a,b\tc\nd,e\tf\n", "format=tsv", "a,b=d,e|c=f\n");
	assert_table("a\1b\nx\1y\n", "delimiter=\1", "a=x|b=y\n");
	assert_string_equal(read_table(write_text("a.TSV", "a,b\tc\nd,e\tf\n"), ""),
			    "a,b=d,e|c=f\n");
	assert_refused("tags\na|b\nc|d\n", "", EINVAL, "delimiter, if that isn't '|'");
	assert_table("tags\na|b\nc|d\n", "delimiter=,", "tags=a|b\ntags=c|d\n");
	assert_refused(either, "delimiter=ab", EINVAL, "one ASCII character");
	assert_refused(either, "delimiter=; quote=;", EINVAL, "must differ");
}

static void a_first_row_of_data_is_never_taken_for_names(void **state)
{
	assert_refused("x,1\ny,2\n", "", EINVAL, "header=off");
	assert_refused("x,2020-01-31\ny,2020-02-01\n", "", EINVAL, "header=off");
	assert_refused("good,pos\nbad,neg\nfine,pos\n", "", EINVAL, "repeat a value");
	assert_refused(text("%0*d words,pos\nbad,neg\n", 90, 0), "", EINVAL, "a long text");
	assert_refused("Go.\tVa !\nHi.\tSalut !\n", "", EINVAL, "sentences");
	assert_refused("1a.wav,yes\n2b.wav,no\n", "", EINVAL, "names a file");
	assert_table("No.,Why?\nA1,So.\n", "", "No.=A1|Why?=So.\n");
	assert_table("x,1\ny,2\n", "header=off", "0=x|1=1\n0=y|1=2\n");
	assert_table("x,1\ny,2\n", "header=on", "x=y|1=2\n");
	assert_table("#x,\n#y,2\nz,3\n", "header=off", "0=#x|1=\n0=#y|1=2\n0=z|1=3\n");
	assert_table("word,count\nword,2\n", "", "word=word|count=2\n");
}

static void lines_above_the_header_are_left_out_only_if_that_is_clear(void **state)
{
	const char *unclear = "Report\na,b\nx,y\n";
	const char *units = "a,b\nm,kg\n1,2\n3,4\n5,6\n";

	assert_table("Report\n\na,b\nx,y\n", "", "a=x|b=y\n");
	assert_refused(unclear, "", EINVAL, "skip_rows=1");
	assert_table(unclear, "skip_rows=1", "a=x|b=y\n");
	assert_table("\"Report\r\n\r\na,b\nx,y\n", "skip_rows=2", "a=x|b=y\n");
	assert_refused("Sales, 2020\na,b,c\n1,2,3\n4,5,6\n", "", EINVAL, "skip_rows");
	assert_refused("# by a, b\nc,d\nx,y\n", "", EINVAL, "skip_rows=1");
	assert_table("#x,y\n1,2\n", "", "#x=1|y=2\n");
	assert_refused("Details,,Values\na,b,c\nx,y,z\n", "", EINVAL, "unnamed");
	assert_refused(units, "", EINVAL, "line 2 looks like a second header");
	assert_table(units, "header=off skip_rows=4", "0=5|1=6\n");
	assert_refused("a,b\nx,#REF!\ny,2\nx,4\ny,6\n", "dtype=b:int64", EBADMSG, "isn't a number");
	assert_refused(units, "skip_rows=9", EBADMSG, "no rows");
}

static void every_column_gets_a_name_of_its_own(void **state)
{
	assert_table(",Text\n0,x\n", "", "0=0|Text=x\n");
	assert_table("a,A,a\nx,y,z\n", "", "a=x|A.1=y|a.2=z\n");
	assert_table("\"a\nb\",\"c\"\"\"\nx,y\n", "", "a b=x|c\"=y\n");
	assert_refused(text("%0*d,b\nx,y\n", 300, 0), "header=on", EINVAL, "limit of 255 bytes");
}

static void keep_warning(void *context, enum rf_log_level level, const char *message)
{
	if (level == RF_LOG_WARNING)
		*(const char **)context = text("%s", message);
}

static const char *warning_from(const char *content)
{
	struct rf_options options = options_from("");
	const char *path = write_table(content), *warning = "";
	struct rf_dataset *dataset;

	options.log = keep_warning;
	options.log_context = (void *)&warning;
	assert_ok(rf_dataset_open_sources(&path, 1, &options, &dataset));
	rf_dataset_close(dataset);
	return warning;
}

static void a_guess_comes_with_a_warning(void **state)
{
	assert_string_equal(warning_from("a,b\n\"x, y\nz\",w\n"), "");
	assert_contains(warning_from("Report\n\na,b\nx,y\n"), "above line 3 is left out");
	assert_contains(warning_from("a,a\nx,y\n"), "is called 'a.1'");
	assert_contains(warning_from("a,b\nx,1\ny,2\nTotal,3\n"), "last row is left out");
	assert_contains(warning_from("a,b\n\"u,v\nw,x\ny\",z\n"), "lines 2 to 4");
}

static void files_may_order_their_columns_differently(void **state)
{
	write_text("a.csv", "text,label\nx,1\n");
	write_text("b.csv", "Label;Text\n2;y\n");
	assert_string_equal(read_table(scratch("{a,b}.csv"), ""),
			    "text=x|label=1\ntext=y|label=2\n");
}

static void other_names_are_tables_only_by_their_content_or_on_request(void **state)
{
	const char *table = "a,b\nx,1\ny,2\n";

	assert_string_equal(read_table(write_text("a.data", table), ""), "a=x|b=1\na=y|b=2\n");
	assert_string_equal(read_table(write_gzip("a.csv.gz", table, 8), ""), "a=x|b=1\n");
}

static const char *write_txt(const char *content)
{
	static unsigned count;

	return write_text(text("%u.txt", count++), content);
}

static void a_txt_file_with_a_header_is_never_taken_for_lines(void **state)
{
	static const char *const tables[] = { "a\tb\r\nx\t1\r\ny\t2\r\n", "a,b\nx,1\ny,2\n",
					      "Report\n\na\tb\nx\t1\ny\t2\nTotal\t3\n" };
	static const char *const prose[] = { "Well, yes\nNo, never\nOh, why\n",
					     "x\t1\ny\t2\nz\t1\n",
					     "1,5\n2,5\n3,25\n",
					     "One\t\nTwo\t\n",
					     "red,small,round\n",
					     "a;\nb;\nc;\n",
					     "\tOne\n\tTwo\n",
					     "a\tb\nc\nd\ne\tf\n" };
	const char *unclear = write_txt("a\tb\nx\tu\ny\tv\n");

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		assert_string_equal(read_table(write_txt(tables[i]), ""), "a=x|b=1\na=y|b=2\n");
	for (size_t i = 0; i < ARRAY_SIZE(prose); i++)
		assert_string_equal(read_table(write_txt(prose[i]), ""),
				    read_table(write_txt(prose[i]), "format=lines"));
	assert_fails(try_reading(unclear, ""), EINVAL, "format=csv or format=lines");
	assert_string_equal(read_table(unclear, "format=csv"), "a=x|b=u\na=y|b=v\n");
	assert_string_equal(read_table(unclear, "delimiter=tab"), "a=x|b=u\na=y|b=v\n");
	assert_string_equal(read_table(unclear, "format=lines"),
			    "text=a\tb\ntext=x\tu\ntext=y\tv\n");
}

static void columns_under_an_unclear_header_are_never_taken_for_lines(void **state)
{
	static const char *const unclear[] = {
		"name\t2020\t2021\na\t1\t2\nb\t3\t4\n",
		"name,2020,2021\na,1,2\nb,3,4\n",
		"0\t1\nx\t1\ny\t0\n",
		"\"x\"\t\"y\"\n\"1\"\t0.5\t\"a\"\n\"2\"\t0.7\t\"b\"\n",
		"name\tscore\tnote\na\t1\tx\nb\t2\nc\t5\ty\nd\t6\n",
		"a, b\tscore\tnote\nc, d\t1\tx\ne, f\t2\ng, h\t3\n",
		"text,label\nit is good,pos\nit is bad,neg\n",
		"Hello, world\nIn May, 1990\nIn June, 1991\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(unclear); i++)
		assert_fails(try_reading(write_txt(unclear[i]), ""), EINVAL,
			     "format=csv or format=lines");
	assert_string_equal(read_table(write_txt("# a\tb\n1\t2\n3\t4\n"), ""),
			    "# a=1|b=2\n# a=3|b=4\n");
	write_text("d/0.txt", "a\tb\n");
	write_text("d/1.txt", "a\tb\nx\t1\n");
	assert_fails(try_reading(scratch("d"), ""), EINVAL, "set format=csv");
	assert_string_equal(read_table(scratch("d"), "format=csv"), "a=x|b=1\n");
}

static void a_row_of_totals_is_no_sample(void **state)
{
	static const char *const unclear[] = {
		"Total,4\n", "Total,$3\n",
		",3\n",	     "Total,3\nAverage,1.5\n",
		"All,1.5\n", "Subtotal,3\nz,4\nSubtotal,4\nTotal,7\n"
	};
	const char *rows = "a=x|b=1\na=y|b=2\n";

	assert_table("a,b\nx,1\ny,2\nTotal,3\n", "", rows);
	assert_table("a,b\nx,1\ny,2\nAll,3\n", "", rows);
	assert_table("a,b\nx,1\ny,2\nTotal (2),3\n", "", rows);
	assert_refused("a,b\nTotal,3\nx,1\ny,2\n", "", EINVAL, "the rows below it");
	assert_table("a,b\nx,1\ny,2\n\n\"GRAND TOTAL:\",3.0\n,\n", "", rows);
	assert_table("Report\na,b\nx,1\ny,2\nSum,3", "skip_rows=1 header=on", rows);
	assert_table("a;b;c\n1;x;0,1\n2;y;0,2\n;Total;0,3\n", "", "a=1|b=x|c=0,1\na=2|b=y|c=0,2\n");
	for (size_t i = 0; i < ARRAY_SIZE(unclear); i++)
		assert_refused(text("a,b\nx,1\ny,2\n%s", unclear[i]), "", EINVAL, "skip_rows=0");
	assert_table("a,b\nx,1\ny,2\nTotal,3\n", "skip_rows=0", text("%sa=Total|b=3\n", rows));
}

static void a_row_that_only_resembles_totals_is_a_sample(void **state)
{
	static const char *const tables[] = {
		"a,b\nx,1\ny,2\nz,3\n",
		"a,b\nx,1\ny,2\n,4\n",
		"a,b\nx,1\ntotal,5\ny,2\n",
		"a,b\nx,u\ny,v\ntotal,w\n",
		"a,b\nTotal,1\ny,2\nTotal,3\n",
		"a,b\nTotal,9\nx,1\ny,2\n",
		"a,b,c\n1,101,5\n2,1134,7\n3,1235,9\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		assert_int_equal(count_occurrences(read_table(write_table(tables[i]), ""), "\n"),
				 3);
}

static void a_row_may_outgrow_any_buffer(void **state)
{
	const char *cell = text("%0*d", 3 << 20, 0);
	struct rf_dataset *dataset =
		open_dataset(write_table(text("a,b\n\"%s\n\",x\ny,%s\nz,w", cell, cell)), "");

	assert_int_equal(rf_dataset_sample_count(dataset), 3);
	assert_int_equal(read_value(dataset, 0, "a").size, (3 << 20) + 1);
	assert_value(dataset, 1, "b", "text", cell, 3 << 20);
	assert_value(dataset, 2, "b", "text", "w", 1);
	rf_dataset_close(dataset);
}

static void a_row_has_a_limit(void **state)
{
	const char *path = write_table(text("a,b\n1,2\n3,4\n\"%0*d\n\n\n\n\n", 1 << 20, 0));
	FILE *stream = fopen(path, "r+");

	require(stream && ftruncate(fileno(stream), 257 << 20) == 0);
	fclose(stream);
	assert_fails(try_reading(path, ""), EFBIG, "line 4 is longer than the limit of 256");
}

static uint64_t below(uint64_t *key, uint64_t bound)
{
	*key = key_derive(*key, 1);
	return *key % bound;
}

static void write_random_cell(uint64_t *key, char delimiter, FILE *file, FILE *expected)
{
	static const char *const pieces[] = { "a",	"a longer run of words",
					      "7",	" ",
					      "\u00e9", "'",
					      "\\",	",",
					      ";",	"\t",
					      "|",	"\"",
					      "\n",	"\r",
					      "\r\n" };
	const char *cell = "";

	for (uint64_t count = below(key, 5); count; count--)
		cell = text("%s%s", cell, pieces[below(key, ARRAY_SIZE(pieces))]);
	fputs(cell, expected);
	if (*cell != '"' && !strpbrk(cell, "\r\n") && !strchr(cell, delimiter) &&
	    cell[strspn(cell, " \t")] && below(key, 4)) {
		fputs(cell, file);
		return;
	}
	fputc('"', file);
	for (; *cell; cell++)
		fprintf(file, *cell == '"' ? "\"%c" : "%c", *cell);
	fputc('"', file);
}

/* Returns what read_table() should. */
static const char *write_random_table(uint64_t key, const char *name, uint64_t rows)
{
	static const char *const endings[] = { "\n", "\r\n", "\r", "\n\n" };
	char delimiter = ",;\t|"[below(&key, 4)];
	const char *ending = endings[below(&key, ARRAY_SIZE(endings))];
	uint64_t columns = 2 + below(&key, 5);
	char *table;
	size_t size;
	FILE *expected = open_memstream(&table, &size);
	FILE *file = create_file(name);

	for (uint64_t column = 0; column < columns; column++)
		fprintf(file, "%.*sc%lu", column > 0, &delimiter, column);
	for (uint64_t row = 0; row < rows; row++) {
		fputs(ending, file);
		for (uint64_t column = 0; column < columns; column++) {
			fprintf(file, "%.*s", column > 0, &delimiter);
			fprintf(expected, "%sc%lu=", column ? "|" : "", column);
			write_random_cell(&key, delimiter, file, expected);
		}
		fputc('\n', expected);
	}
	fputs(below(&key, 2) ? ending : "", file);
	fclose(file);
	fclose(expected);
	return keep_until_test_ends(table);
}

static void random_tables_round_trip(void **state)
{
	for (uint64_t seed = 0; seed < 200; seed++) {
		const char *name = text("%lu.csv", seed);
		const char *expected = write_random_table(seed, name, seed < 4 ? 15000 : 1 + seed);

		assert_string_equal(read_table(scratch(name), "quote=\" header=on"), expected);
	}
}

/* Text has no checksum, so a changed byte may change a value, but not how many rows there are. */
static void random_damage_is_an_error_or_keeps_the_rows(void **state)
{
	unsigned errors = 0;

	for (uint64_t seed = 0; seed < 500; seed++) {
		const char *name = text("%lu.csv", seed);
		FILE *file = create_file(name);
		uint64_t key = seed;
		long size;

		fputs("id,text,label\n", file);
		for (int row = 0; row < 20; row++)
			fprintf(file, row % 3 ? "%d,word,1\n" : "%d,\"a, \"\"b\"\"\nc\",0\n", row);
		size = ftell(file);
		fclose(file);
		overwrite(scratch(name), below(&key, (uint64_t)size),
			  &"\",\n\r\xff#x"[below(&key, 8)], 1);
		if (try_reading(scratch(name), "") < 0) {
			errors++;
		} else {
			struct rf_dataset *dataset = open_dataset(scratch(name), "");

			assert_int_equal(rf_dataset_sample_count(dataset), 20);
			rf_dataset_close(dataset);
		}
	}
	assert_in_range(errors, 200, 499);
}

static void random_punctuation_is_read_or_refused(void **state)
{
	static const char *const settings[] = { "", "header=off", "header=on", "skip_rows=1",
						"quote=none" };
	static const char alphabet[] = "ab1,,,;\t \"\"#\n\n\n\r";
	const char *paths[3000];
	unsigned read = 0;

	/* All are written first, because opening waits for a new file's time stamp to settle. */
	for (uint64_t seed = 0; seed < ARRAY_SIZE(paths); seed++) {
		uint64_t key = seed;
		char content[48] = "";

		for (uint64_t size = 1 + below(&key, sizeof(content) - 1); size--;)
			content[size] = alphabet[below(&key, sizeof(alphabet) - 1)];
		paths[seed] = write_table(content);
	}
	for (uint64_t seed = 0; seed < ARRAY_SIZE(paths); seed++) {
		int err = try_reading(paths[seed], settings[seed % ARRAY_SIZE(settings)]);

		if (err != 0 && err != -EINVAL && err != -EBADMSG && err != -ENODATA)
			fail_test("seed %lu: %s", seed, rf_last_error());
		read += err == 0;
	}
	assert_in_range(read, 100, 2900);
}

static void totals_under_any_label_show_in_their_figures(void **state)
{
	static const char *const rows = "1,3,1.5\n2,5,-2.25\n3,7,0.1\n4,11,9\n";
	static const char *const labels[] = { "Yhteens\u00e4", "10", "5" };
	FILE *stream = create_file("long.csv");

	for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
		assert_refused(text("a,b,c\n%s%s,26,8.35\n", rows, labels[i]), "", EINVAL,
			       "record 4 of 5");
		assert_refused(text("a,b,c\n%s,26,8.35\n%s", labels[i], rows), "", EINVAL,
			       "record 0 of 5");
	}
	fputs("a,b\n", stream);
	for (int i = 1; i <= 1000; i++)
		fprintf(stream, "x,%d\n", i);
	fputs("World,500500\n", stream);
	fclose(stream);
	assert_fails(try_reading(scratch("long.csv"), ""), EINVAL, "record 1000 of 1001");
	assert_ok(try_reading(scratch("long.csv"), "skip_rows=0"));
}

static void labels_that_add_up_by_chance_are_data(void **state)
{
	assert_ok(try_reading(write_table("a,b\nu,0\nv,1\nw,0\nx,0\ny,0\nz,1\n"), ""));
	assert_ok(try_reading(write_table("a,b\ns,1\nt,-1\nu,1\nv,-1\nw,1\nx,1\ny,-1\nz,1\n"), ""));
	assert_ok(try_reading(write_table("a,b\nw,1\nx,2\ny,3\nz,6\n"), ""));
}

static void rows_of_empty_cells_never_shift_a_join(void **state)
{
	const char *early = write_table("a,b\n,\nx,1\ny,2\n");
	const char *late = write_table("a,b\nx,1\n,\ny,2\n");
	const char *trailing = write_table("a,b\nx,1\n\ny,2\n,\n,\n");
	const char *three = write_table("c\n1\n2\n3\n");

	assert_fails(try_reading(text("l=%s|r=%s", early, late), ""), EINVAL, "empty cells");
	assert_fails(try_reading(text("l=%s|r=%s", three, late), ""), EINVAL, "empty cells");
	assert_ok(try_reading(text("l=%s|r=%s", trailing, late), ""));
}

TEST_MAIN(TEST(totals_under_any_label_show_in_their_figures),
	  TEST(labels_that_add_up_by_chance_are_data), TEST(rows_of_empty_cells_never_shift_a_join),
	  TEST(a_table_is_the_same_however_it_was_saved),
	  TEST(quotes_are_special_only_where_a_cell_starts), TEST(a_stray_quote_never_hides_rows),
	  TEST(a_ragged_row_is_one_damaged_record), TEST(the_delimiter_is_the_one_that_fits),
	  TEST(a_first_row_of_data_is_never_taken_for_names),
	  TEST(lines_above_the_header_are_left_out_only_if_that_is_clear),
	  TEST(every_column_gets_a_name_of_its_own),
	  TEST(files_may_order_their_columns_differently),
	  TEST(other_names_are_tables_only_by_their_content_or_on_request),
	  TEST(a_txt_file_with_a_header_is_never_taken_for_lines),
	  TEST(columns_under_an_unclear_header_are_never_taken_for_lines),
	  TEST(a_row_of_totals_is_no_sample), TEST(a_row_that_only_resembles_totals_is_a_sample),
	  TEST(a_guess_comes_with_a_warning), TEST(a_row_may_outgrow_any_buffer),
	  TEST(a_row_has_a_limit), TEST(random_tables_round_trip),
	  TEST(random_damage_is_an_error_or_keeps_the_rows),
	  TEST(random_punctuation_is_read_or_refused))
