/* Padding, packing, subsets and mixtures, from files to batches. */
#include "support/samples.h"

#define DOCUMENTS 60

static size_t length_of(int64_t document)
{
	return (size_t)(document * 37 % 29) + (document % 13 ? 0 : 40);
}

static int64_t token_of(int64_t document, size_t at)
{
	return document * 100 + (int64_t)at + 1;
}

static const char *write_documents(int64_t damaged)
{
	FILE *stream = create_file("a.jsonl");

	for (int64_t document = 0; document < DOCUMENTS; document++) {
		fprintf(stream, "{\"name\": \"d%ld\"", document);
		for (int sign = 1; sign >= -1; sign -= 2) {
			fprintf(stream, ", \"%s\": [", sign > 0 ? "input_ids" : "labels");
			for (size_t at = 0; at < length_of(document); at++)
				fprintf(stream, "%s%ld", at ? ", " : "",
					sign * token_of(document, at));
			fputs("]", stream);
		}
		fputs(document == damaged ? "!\n" : "}\n", stream);
	}
	fclose(stream);
	return scratch("a.jsonl");
}

static const char *write_megatron(void)
{
	FILE *bin = create_file("a.bin"), *idx = create_file("a.idx");
	uint64_t offset = 0;

	fwrite("MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08", 1, 18, idx);
	fwrite((uint64_t[]){ DOCUMENTS, DOCUMENTS + 1 }, 8, 2, idx);
	for (int64_t document = 0; document < DOCUMENTS; document++) {
		fwrite(&(uint32_t){ (uint32_t)length_of(document) }, 4, 1, idx);
		for (size_t at = 0; at < length_of(document); at++)
			fwrite(&(uint16_t){ (uint16_t)token_of(document, at) }, 2, 1, bin);
	}
	for (int64_t document = 0; document < DOCUMENTS; offset += 2 * length_of(document++))
		fwrite(&offset, 8, 1, idx);
	for (uint64_t document = 0; document <= DOCUMENTS; document++)
		fwrite(&document, 8, 1, idx);
	fclose(bin);
	fclose(idx);
	return scratch("a.bin");
}

static int try_opening(const char *source, const char *settings, struct rf_loader **loader)
{
	struct rf_options options = options_from(settings);

	return rf_open(source, &options, loader);
}

#define numbers(batch, name, row) \
	((const int64_t *)rf_field_sample(rf_batch_field(batch, name), row, NULL))

static void check_padded(const struct rf_batch *batch, uint64_t max_tokens)
{
	uint64_t width = rf_batch_field(batch, "labels")->shape[0];
	size_t longest = 0;

	for (size_t row = 0; row < rf_batch_size(batch); row++) {
		int64_t document = *numbers(batch, "__index__", row);

		longest = MAX(longest, length_of(document));
		assert_int_equal(*numbers(batch, "input_ids.length", row), length_of(document));
		for (size_t at = 0; at < width; at++) {
			bool is_real = at < length_of(document);

			assert_int_equal(numbers(batch, "input_ids", row)[at],
					 is_real ? token_of(document, at) : 7);
			assert_int_equal(numbers(batch, "labels", row)[at],
					 is_real ? -token_of(document, at) : -100);
			assert_int_equal(numbers(batch, "attention_mask", row)[at], is_real);
		}
	}
	assert_int_equal(width, divide_up(longest, 4) * 4);
	assert_true(width * rf_batch_size(batch) <= max_tokens);
	assert_non_null(rf_batch_field(batch, "name")->offsets);
}

static void lists_are_padded_to_the_longest(void **state)
{
	const char *settings = *state;
	struct rf_loader *loader;
	struct rf_batch *batch;
	size_t samples = 0;
	uint64_t steps;

	assert_ok(try_opening(write_documents(strstr(settings, "skip") ? 5 : -1),
			      text("shuffle pad=7 pad_multiple=4 %s", settings), &loader));
	steps = rf_step_count(loader);
	for (; rf_next(loader, &batch) > 0; rf_batch_release(batch)) {
		check_padded(batch, strstr(settings, "max_tokens") ? 100 : 1000);
		samples += rf_batch_size(batch);
	}
	assert_int_equal(samples, DOCUMENTS);
	assert_int_equal(rf_loader_stats(loader)->batches, steps);
	rf_close(loader);
}

/* Counts each document's tokens, which say what they are. */
static void check_packed_row(const struct rf_batch *batch, const char *name, size_t row,
			     size_t *seen)
{
	const int32_t *segments = rf_field_sample(rf_batch_field(batch, "segment_ids"), row, NULL);
	const int32_t *positions = rf_field_sample(rf_batch_field(batch, "positions"), row, NULL);
	const int64_t *tokens = numbers(batch, name, row);
	const int64_t *documents = numbers(batch, "__index__", row);

	for (size_t at = 0; at < 32; at++) {
		bool continues = at && segments[at] == segments[at - 1];

		assert_int_equal(positions[at],
				 continues && segments[at] ? positions[at - 1] + 1 : 0);
		if (rf_batch_field(batch, "labels"))
			assert_int_equal(numbers(batch, "labels", row)[at],
					 positions[at] && documents[segments[at] - 1] >= 0
						 ? -tokens[at]
						 : -100);
		if (segments[at])
			assert_int_equal(numbers(batch, "position_ids", row)[at], positions[at]);
		if (!segments[at]) {
			assert_int_equal(tokens[at], 0);
			continue;
		}
		if (continues)
			assert_int_equal(tokens[at], tokens[at - 1] + 1);
		else
			assert_int_equal(segments[at], at ? segments[at - 1] + 1 : 1);
		if (documents[segments[at] - 1] < 0)
			continue;
		assert_int_equal(tokens[at] / 100, documents[segments[at] - 1]);
		assert_int_equal((tokens[at] % 100 - 1) % 32, positions[at]);
		seen[tokens[at] / 100]++;
	}
}

static void packing_delivers_every_token_once(void **state)
{
	const char *name = *state;
	bool is_megatron = same_text(name, "tokens");
	const char *source = is_megatron ? write_megatron() : write_documents(-1);
	size_t seen[DOCUMENTS] = { 0 };

	for (int rank = 0; rank < 2; rank++) {
		struct rf_loader *loader;
		struct rf_batch *batch;

		assert_ok(try_opening(source,
				      text("shuffle packing seq_len=32 window=25 batch_size=3 "
					   "last_batch=pad dtype=%s:int64 rank=%d world_size=2",
					   name, rank),
				      &loader));
		for (; rf_next(loader, &batch) > 0; rf_batch_release(batch)) {
			assert_int_equal(rf_batch_size(batch), 3);
			for (size_t row = 0; row < 3; row++)
				check_packed_row(batch, name, row, seen);
		}
		rf_close(loader);
	}
	for (int64_t document = 0; document < DOCUMENTS; document++)
		assert_int_equal(seen[document], length_of(document));
}

static void a_damaged_document_is_named_or_skipped(void **state)
{
	write_documents(5);
	assert_contains(ringfeed("dump a.jsonl --packing --seq-len 32").err, "record 5 at offset");
	assert_contains(ringfeed("dump a.jsonl --packing --seq-len 32 --on-error skip").err,
			"skipping sample 5");
	assert_int_equal(ringfeed("dump a.jsonl --packing --seq-len 32 --on-error skip").status, 0);
}

static void lengths_are_kept_with_the_index(void **state)
{
	write_documents(-1);
	assert_contains(ringfeed("dump a.jsonl --buckets 4 -v").err, "scanned 1 of 1");
	assert_null(strstr(ringfeed("dump a.jsonl --max-tokens 99 -v").err, "scanned"));
	assert_int_equal(ringfeed("index a.jsonl --buckets 4 -o a.index").status, 0);
	assert_string_equal(
		ringfeed("dump a.jsonl --buckets 4 --index a.index --cache-dir a.jsonl").out,
		ringfeed("dump a.jsonl --buckets 4").out);
}

static void options_that_cannot_work_say_why(void **state)
{
	static const char *const cases[][2] = {
		{ "max_tokens=50", "more than max_tokens=50" },
		{ "packing", "packing needs seq_len" },
		{ "packing seq_len=8 buckets=2", "takes no buckets" },
		{ "packing seq_len=8 fields=name,labels", "name is text" },
		{ "packing seq_len=8 fields=labels", "set length_field" },
		{ "buckets=2 length_field=nope", "no such field as nope" },
		{ "buckets=2 shuffle_block=1K", "cannot go with" },
		{ "pad=0.5", "pad, for input_ids: 0.5 doesn't fit int64" },
		{ "pad=name:0", "isn't delivered as a list of numbers" },
		{ "pad_multiple=8", "but pad isn't" },
		{ "weights=1,2", "weights has 2 numbers" },
		{ "weigh_by=tokens", "but weights isn't" },
		{ "weights=1 weigh_by=tokens indices=29", "a weight but no tokens" },
		{ "weights=-1", "not negative" },
		{ "sample_weights=1,2", "the dataset has 60 samples" },
		{ "sample_weights=balanced", "needs an image folder" },
		{ "indices=1-5", "'1-5' isn't a number" },
		{ "world_size=7 rank=0", "use last_batch=pad" },
	};
	const char *source = write_documents(-1);
	struct rf_loader *loader;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(try_opening(source, cases[i][0], &loader), EINVAL, cases[i][1]);
	assert_fails(try_opening(source, "indices=60", &loader), ERANGE, "no sample 60");
}

static const char *dumped(const char *arguments, const char *field)
{
	struct outcome outcome = ringfeed("dump %s", arguments);
	const char *key = text("\"%s\": ", field), *spelt = "";

	if (outcome.status)
		fail_test("%s", outcome.err);
	for (const char *at = outcome.out; (at = strstr(at, key)); at++)
		spelt = text("%s%ld ", spelt, strtol(at + strlen(key), NULL, 10));
	return spelt;
}

static void subsets_and_weights_come_from_text_or_files(void **state)
{
	write_text("a/1.txt", "a\nb\n");
	write_text("a/2.txt", "c\n");
	write_text("b.txt", "d\ne\nf\n");
	write_text("dev.txt", "5\n0\n");
	write_npy("dev.npy", "{'descr': '<u2', 'fortran_order': False, 'shape': (2,)}", "\4\0\1\0",
		  4);
	write_npy("mask.npy", "{'descr': '|b1', 'fortran_order': False, 'shape': (2,)}", "\1\0", 2);
	assert_string_equal(dumped("a b.txt --indices 4:,1,:1", "__index__"), "4 5 1 0 ");
	assert_string_equal(dumped("a b.txt --indices dev.txt", "__index__"), "5 0 ");
	assert_string_equal(
		dumped("a b.txt --indices dev.npy --rank 1 --world-size 2", "__index__"), "1 ");
	assert_contains(ringfeed("dump a --indices mask.npy").err, "not bool");
	assert_string_equal(dumped("a b.txt --weights 1,2 --epochs 2", "__source__"),
			    "1 0 1 1 0 1 1 0 1 1 0 1 ");
	assert_string_equal(dumped("a b.txt --weights 1,2 --epochs 2", "__index__"),
			    "3 0 4 5 1 3 4 2 5 3 0 4 ");
	assert_string_equal(dumped("a --sample-weights 0,2,1", "__index__"), "1 1 2 ");

	for (int i = 0; i < 6; i++)
		write_text(text("d/%s/%d.jpg", i ? "many" : "few", i), "x");
	assert_string_equal(dumped("d --sample-weights balanced", "label"), "0 0 0 1 1 1 ");
}

static void weights_can_be_shares_of_the_tokens(void **state)
{
	const char *mixture = "a.jsonl b.jsonl --weights 1,2 --weigh-by tokens";

	write_text("a.jsonl", "{\"ids\": [1]}\n{\"ids\": [1, 2, 3]}\n");
	write_text("b.jsonl", "{\"ids\": [1, 2, 3, 4, 5, 6, 7, 8]}\n");
	assert_string_equal(dumped(text("%s --epochs 2", mixture), "__index__"), "0 2 1 0 2 1 ");
	assert_string_equal(dumped(text("%s --indices 0,2 --epochs 5", mixture), "__index__"),
			    "0 0 2 0 0 0 0 2 0 0 ");
	assert_int_equal(ringfeed("dump %s --steps 1 --save-state s.json", mixture).status, 0);
	assert_contains(ringfeed("dump a.jsonl b.jsonl --weights 1,2 --load-state s.json").err,
			"saved with weigh_by tokens");
}

static void the_pad_token_stays_out_of_labels_and_masks(void **state)
{
	static const struct {
		const char *pad;
		int64_t labels, mask;
	} cases[] = { { "9", -100, 0 },
		      { "input_ids:9", -100, 0 },
		      { "-1", -1, 0 },
		      { "9,labels:0,loss_mask:1", 0, 1 } };
	const char *source = write_text(
		"a.jsonl", "{\"input_ids\": [1], \"labels\": [1], \"loss_mask\": [1]}\n"
			   "{\"input_ids\": [1, 2], \"labels\": [1, 2], \"loss_mask\": [1, 1]}\n");

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rf_loader *loader;
		struct rf_batch *batch;

		assert_ok(try_opening(source, text("workers=0 batch_size=2 pad=%s", cases[i].pad),
				      &loader));
		assert_int_equal(rf_next(loader, &batch), 1);
		assert_int_equal(numbers(batch, "labels", 0)[1], cases[i].labels);
		assert_int_equal(numbers(batch, "loss_mask", 0)[1], cases[i].mask);
		rf_batch_release(batch);
		rf_close(loader);
	}
}

static void an_archive_with_classes_can_be_measured(void **state)
{
	write_text("d/a/1.jpg", "x");
	write_text("d/a/2.jpg", "yy");
	assert_int_equal(ringfeed("pack d a.tar").status, 0);
	assert_string_equal(dumped("a.tar --max-tokens 2 --length-field jpg", "cls"), "0 0 ");
}

TEST_MAIN(TEST_WITH(lists_are_padded_to_the_longest, "plain", "batch_size=7"),
	  TEST_WITH(lists_are_padded_to_the_longest, "buckets", "batch_size=7 buckets=4 workers=0"),
	  TEST_WITH(lists_are_padded_to_the_longest, "max_tokens", "max_tokens=100 on_error=skip"),
	  TEST_WITH(packing_delivers_every_token_once, "JSON Lines", "input_ids"),
	  TEST_WITH(packing_delivers_every_token_once, "Megatron", "tokens"),
	  TEST(a_damaged_document_is_named_or_skipped), TEST(lengths_are_kept_with_the_index),
	  TEST(options_that_cannot_work_say_why), TEST(subsets_and_weights_come_from_text_or_files),
	  TEST(weights_can_be_shares_of_the_tokens),
	  TEST(the_pad_token_stays_out_of_labels_and_masks),
	  TEST(an_archive_with_classes_can_be_measured))
