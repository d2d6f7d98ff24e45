/* Streams of tokens, cut by seq_len. */
#include "support/orders.h"
#include "support/token_files.h"

/* Each kind of file holds `count` tokens of two bytes. */
static const char *write_run(unsigned kind, const char *stem, uint32_t count)
{
	const uint32_t lengths[] = { count / 3, 0, count - count / 3 };
	uint16_t *swapped = (uint16_t *)tokens(0, count, 2);

	switch (kind) {
	case 0:
		return write_bare(stem, count, 2);
	case 1:
		return write_llmc(stem, 20240520, 1, count, 2);
	case 2:
		return write_sequences(stem, &(struct sequences){ MEGATRON, 8, 2, 3, lengths });
	default:
		for (uint32_t i = 0; kind == 4 && i < count; i++)
			swapped[i] = htobe16(swapped[i]);
		return write_npy(stem,
				 text("{'descr': '%cu2', 'fortran_order': False, 'shape': (%u,)}",
				      kind == 4 ? '>' : '<', count),
				 swapped, 2 * (size_t)count);
	}
}

static void random_windows_stay_within_their_files(void **state)
{
	uint64_t seed = 3;

	for (unsigned round = 0; round < 60; round++) {
		unsigned kind = round % 5;
		uint64_t seq_len = 1 + draw(&seed, 12);
		uint64_t stride = round % 2 ? 1 + draw(&seed, 20) : seq_len;
		uint64_t counts[] = { 1 + draw(&seed, 80), seq_len, seq_len + 1,
				      1 + draw(&seed, 80) };
		const char *settings = text("seq_len=%lu%s%s", seq_len,
					    kind ? "" : " format=tokens",
					    round % 2 ? text(" stride=%lu", stride) : "");
		const char *sources = NULL;

		for (size_t file = 0; file < ARRAY_SIZE(counts); file++) {
			const char *path = write_run(kind, text("%u-%zu", round, file),
						     (uint32_t)counts[file]);

			sources = sources ? text("%s|%s", sources, path) : path;
		}
		/* The second time, any cached index is used. */
		for (int pass = 0; pass < 2; pass++) {
			struct rf_dataset *dataset = open_dataset(sources, settings);
			uint64_t sample = 0;

			for (size_t file = 0; file < ARRAY_SIZE(counts); file++)
				for (uint64_t at = 0; at + seq_len < counts[file]; at += stride)
					assert_value(dataset, sample++,
						     kind < 3 ? "tokens" : "data",
						     text("uint16[%lu]", seq_len + 1),
						     tokens(at, seq_len + 1, 2), 2 * (seq_len + 1));
			assert_int_equal(rf_dataset_sample_count(dataset), sample);
			rf_dataset_close(dataset);
		}
	}
}

static void every_engine_batches_and_widens_overlapping_windows(void **state)
{
	need_engine(*state);
	for (unsigned round = 0; round < 10; round++) {
		unsigned kind = round / 2;
		size_t width = round % 2 ? 8 : 2;
		struct rf_options options = options_from(text(
			"engine=%s seq_len=6 stride=4 batch_size=16 workers=0%s%s", (char *)*state,
			kind ? "" : " format=tokens", round % 2 ? " dtype=int64" : ""));
		struct rf_loader *loader;
		struct rf_batch *batch;
		uint64_t sample = 0;

		assert_ok(rf_open(write_run(kind, text("%u", round), 403), &options, &loader));
		while (rf_next(loader, &batch) > 0) {
			const struct rf_field *field = rf_batch_field(batch,
								      kind < 3 ? "tokens" : "data");
			const uint8_t *at = field->data;

			assert_int_equal(field->dtype, round % 2 ? RF_INT64 : RF_UINT16);
			for (size_t row = 0; row < rf_batch_size(batch); row++, sample++)
				for (uint64_t i = 0; i < 7; i++, at += width)
					assert_memory_equal(
						at, &(uint64_t){ token(4 * sample + i) & 0xffff },
						width);
			rf_batch_release(batch);
		}
		assert_int_equal(sample, 100);
		rf_close(loader);
	}
}

static void check_widened(const struct rf_batch *batch, const char *name, uint64_t step,
			  uint64_t window, enum rf_dtype stored)
{
	const struct rf_field *field = rf_batch_field(batch, name);
	const int64_t *indices = rf_batch_field(batch, "__index__")->data;

	for (uint64_t at = 0; at < rf_batch_size(batch) * window; at++) {
		uint64_t bits = token((uint64_t)indices[at / window] * step + at % window);
		int64_t got = field->dtype == RF_INT64 ? ((const int64_t *)field->data)[at]
						       : ((const int32_t *)field->data)[at];

		if (got != (stored == RF_UINT16	  ? (int64_t)(uint16_t)bits
			    : stored == RF_UINT32 ? (int64_t)(uint32_t)bits
						  : (int64_t)(int32_t)bits))
			fail_test("token %lu of %s is %ld", at, name, got);
	}
}

/* Large batches are streamed, neighbours become one read, and only one table is widened early. */
static void tokens_are_widened_as_they_are_copied(void **state)
{
	static const enum rf_dtype pairs[][2] = { { RF_UINT16, RF_INT64 },
						  { RF_UINT16, RF_INT32 },
						  { RF_UINT32, RF_INT64 },
						  { RF_INT32, RF_INT64 } };
	static const uint64_t windows[] = { 2, 9, 2049, 150001 };

	for (unsigned round = 0; round < 32; round++) {
		const enum rf_dtype *pair = pairs[round % 4];
		uint64_t window = windows[round / 4 % 4], step = window - round / 16, samples = 0;
		const char *path = write_bare(text("%u", round), 310000, rf_dtype_size(pair[0]));
		const char *sources[] = { text("a=%s", path), text("b=%s", path) };
		struct rf_options options = options_from(
			text("engine=mmap workers=0 format=tokens token_dtype=%s dtype=a:%s,b:%s "
			     "seq_len=%lu "
			     "stride=%lu batch_size=%d shuffle=%s",
			     rf_dtype_name(pair[0]), rf_dtype_name(pair[1]), rf_dtype_name(pair[1]),
			     window - 1, step, window < 100 ? 20000 : 100,
			     round / 16 ? "true" : "false"));
		struct rf_loader *loader;
		struct rf_batch *batch;

		assert_ok(rf_open_sources(sources, 2, &options, &loader));
		while (rf_next(loader, &batch) > 0) {
			check_widened(batch, "a", step, window, pair[0]);
			check_widened(batch, "b", step, window, pair[0]);
			samples += rf_batch_size(batch);
			rf_batch_release(batch);
		}
		assert_int_equal(samples, (310000 - window) / step + 1);
		rf_close(loader);
	}
}

static void only_runs_of_integers_are_cut(void **state)
{
	const char *ids = write_run(3, "ids.npy", 5);
	const char *rows = write_npy("rows.npy",
				     "{'descr': '<u2', 'fortran_order': False, 'shape': (2, 2)}",
				     tokens(0, 4, 2), 8);
	const char *weights = write_npy("weights.npy",
					"{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}",
					(float[]){ 1, 2 }, 8);
	struct rf_dataset *dataset =
		open_dataset(text("ids=%s|rows=%s|weights=%s", ids, rows, weights), "seq_len=2");

	assert_value(dataset, 1, "ids", "uint16[3]", tokens(2, 3, 2), 6);
	assert_value(dataset, 1, "rows", "uint16[2]", tokens(2, 2, 2), 4);
	assert_array(dataset, 1, "weights", "float32", float, 2);
	rf_dataset_close(dataset);
}

TEST_MAIN(TEST(random_windows_stay_within_their_files),
	  TEST_WITH(every_engine_batches_and_widens_overlapping_windows, "pread", "pread"),
	  TEST_WITH(every_engine_batches_and_widens_overlapping_windows, "mmap", "mmap"),
	  TEST_WITH(every_engine_batches_and_widens_overlapping_windows, "uring", "uring"),
	  TEST_WITH(every_engine_batches_and_widens_overlapping_windows, "direct", "direct"),
	  TEST(tokens_are_widened_as_they_are_copied), TEST(only_runs_of_integers_are_cut))
