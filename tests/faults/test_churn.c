/* Open, take one batch, close, again and again. ROUNDS says how often. */
#include <malloc.h>
#include <sys/prctl.h>

#include "base/os/reaper.h"
#include "base/os/sysfile.h"
#include "support/trainer.h"

struct footprint {
	size_t descriptors, mappings, heap, resident;
};

/* LeakSanitizer needs no long run to see a leak, and makes each round several times slower. */
#ifdef __SANITIZE_ADDRESS__
#define USUAL_ROUNDS 100
#else
#define USUAL_ROUNDS 1000
#endif

static void one_round(const char *const *sources, const struct rf_options *options)
{
	struct rf_loader *loader;
	struct rf_batch *batch;

	assert_ok(rf_open_sources(sources, 2, options, &loader));
	require(rf_next(loader, &batch) == 1);
	assert_memory_equal(rf_batch_field(batch, "tokens")->data, ((int32_t[]){ 1, 2, 3, 4 }), 16);
	assert_int_equal(*(const int32_t *)rf_batch_field(batch, "label")->data, 1);
	rf_batch_release(batch);
	rf_close(loader);
}

/* Orphans come to a subreaper, so a worker that outlived its server would show here. */
static bool no_process_is_left(void)
{
	reaper_sweep();
	return children_of(getpid()).count == 0;
}

static struct footprint measure(void)
{
	static char buffer[MIB];
	struct footprint footprint;

	await(no_process_is_left());
	reaper_sweep();
	footprint.descriptors = count_descriptors(getpid());
	footprint.heap = mallinfo2().uordblks;
	require(sysfile_read("/proc/self", "maps", buffer, sizeof(buffer)));
	footprint.mappings = count_occurrences(buffer, "\n");
	require(sysfile_read("/proc/self", "status", buffer, sizeof(buffer)));
	footprint.resident =
		(sysfile_value(buffer, "RssAnon", 0) + sysfile_value(buffer, "RssShmem", 0)) * KIB;
	return footprint;
}

static void churn(void **state, uint64_t rounds)
{
	const int32_t numbers[] = { 1, 2, 3, 4, 5, 6, 7, 8 };
	const char *sources[] = {
		text("tokens=%s",
		     write_npy("t.npy", "{'descr': '<i4', 'fortran_order': False, 'shape': (2, 4)}",
			       numbers, 32)),
		text("label=%s",
		     write_npy("l.npy", "{'descr': '<i4', 'fortran_order': False, 'shape': (2,)}",
			       numbers, 8)),
	};
	struct rf_options options = options_from(text("%s workers=1", (char *)*state));
	struct footprint before, after;

	require(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	for (int round = 0; round < 10; round++)
		one_round(sources, &options);
	before = measure();
	for (uint64_t round = 0; round < rounds; round++)
		one_round(sources, &options);
	after = measure();
	printf("figures: after %lu rounds, descriptors %zu to %zu, mappings %zu to %zu, heap %zu "
	       "to %zu, resident %zu to %zu\n",
	       rounds, before.descriptors, after.descriptors, before.mappings, after.mappings,
	       before.heap, after.heap, before.resident, after.resident);
	fflush(stdout);
	assert_int_equal(after.descriptors, before.descriptors);
	/* ASan keeps memory for itself, and finds heap leaks in the other tests. */
#ifndef __SANITIZE_ADDRESS__
	assert_int_equal(after.mappings, before.mappings);
	assert_in_range(after.heap, 0, before.heap + 4 * KIB);
	assert_in_range(after.resident, 0, before.resident + 256 * KIB);
#endif
}

static void resources_stay_flat_and_stderr_silent(void **state)
{
	const char *rounds = getenv("ROUNDS");

	bpf_setting(state);
	in_child {
		require(freopen(scratch("stderr"), "w", stderr));
		churn(state,
		      rounds ? strtoul(rounds, NULL, 10) : (uses_bpf(state) ? 50 : USUAL_ROUNDS));
	}
	assert_string_equal(read_text(scratch("stderr")), "");
}

TEST_MAIN(FAULT_TEST(resources_stay_flat_and_stderr_silent))
