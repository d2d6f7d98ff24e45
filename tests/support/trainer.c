#include "support/trainer.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/io_uring.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "has_probes.h"

struct rf_options options_from(const char *settings)
{
	struct rf_options options;

	rf_options_init(&options);
	options.bpf = RF_BPF_OFF;
	for (char *rest = (char *)text("%s", settings); rest;) {
		char *value = strsep(&rest, " ");
		const char *name = strsep(&value, "=");

		if (*name)
			assert_ok(rf_options_set(&options, name, value ? value : "true"));
	}
	return options;
}

/* When it fills, the older half goes. */
static void keep_log(void *context, enum rf_log_level level, const char *message)
{
	struct trainer *trainer = context;
	size_t used = strlen(trainer->log);

	if (used + MESSAGE_MAX + 2 > sizeof(trainer->log))
		memmove(trainer->log, trainer->log + used / 2, used - used / 2 + 1);
	text_append(trainer->log, sizeof(trainer->log), "%s\n", message);
}

static struct trainer *trainer_create(const struct records *records, const char *settings)
{
	struct trainer *made = keep_until_test_ends(calloc(1, sizeof(*made)));

	made->records = records;
	made->options = options_from(settings);
	made->options.log = keep_log;
	made->options.log_context = made;
	return made;
}

static int learn_order(struct trainer *made)
{
	const struct records *records = made->records;

	made->stats = rf_loader_stats(made->loader);
	assert_int_equal(rf_sample_count(made->loader), records->count);
	made->options.rank = (int64_t)made->stats->rank;
	made->options.world_size = (int64_t)made->stats->world_size;
	return order_init(&made->order, &(struct order_data){ records->count }, &made->options);
}

int trainer_try_open(struct trainer **trainer, const struct records *records, const char *settings)
{
	struct trainer *made = *trainer = trainer_create(records, settings);
	int err = rf_open(records->path, &made->options, &made->loader);

	return err < 0 ? err : learn_order(made);
}

struct trainer *trainer_join(const struct records *records, const char *socket, const char *order,
			     const char *settings)
{
	struct trainer *made = trainer_create(records, text("bpf=auto %s", settings));

	assert_ok(rf_connect(socket, &made->options, &made->loader));
	made->options = options_from(order);
	assert_ok(learn_order(made));
	made->next = order_epoch_start(&made->order, rf_epoch(made->loader));
	while (made->next.step < rf_step(made->loader))
		assert_ok(order_next(&made->order, &made->next));
	return made;
}

struct trainer *trainer_open(const struct records *records, const char *settings)
{
	struct trainer *trainer;

	assert_ok(trainer_try_open(&trainer, records, settings));
	return trainer;
}

void check_batch_content(const struct rf_batch *batch, const struct records *records)
{
	const int64_t *indices = rf_batch_field(batch, "__index__")->data;
	const float *labels = rf_batch_field(batch, "label")->data;
	scoped_free uint8_t *expected = malloc(MAX(records->least, records->most) + 1);

	require(expected);
	for (size_t row = 0; row < rf_batch_size(batch); row++) {
		size_t size;
		const void *image = rf_field_sample(rf_batch_field(batch, "image"), row, &size);

		assert_int_equal(size, record_size(records, (uint64_t)indices[row]));
		assert_true(labels[row] == (float)indices[row]);
		fill_sample(expected, size, (uint64_t)indices[row]);
		if (memcmp(image, expected, size) != 0)
			fail_test("sample %ld, in row %zu of step %lu, has the wrong bytes",
				  indices[row], row, rf_batch_step(batch));
	}
}

static void check_batch_order(const struct trainer *trainer, const struct rf_batch *batch)
{
	const struct rf_field *substitute = rf_batch_field(batch, "__substitute__");
	const int64_t *indices = rf_batch_field(batch, "__index__")->data;
	scoped(batch_indices_free) struct batch_indices expected = { 0 };

	assert_ok(order_batch(&trainer->order, &trainer->next, &expected));
	assert_int_equal(rf_batch_epoch(batch), trainer->next.epoch);
	assert_int_equal(rf_batch_step(batch), trainer->next.step);
	assert_int_equal(rf_batch_size(batch), expected.samples.count);
	for (size_t row = 0; row < expected.samples.count; row++)
		if (!substitute || !((const bool *)substitute->data)[row])
			assert_int_equal(indices[row], expected.samples.at[row]);
}

int trainer_try_next(struct trainer *trainer, struct rf_batch **batch, int timeout_ms)
{
	int result = rf_next_timeout(trainer->loader, batch, timeout_ms);

	if (result == 0) {
		assert_int_equal(trainer->next.step, 0);
		result = rf_next_timeout(trainer->loader, batch, timeout_ms);
		assert_int_not_equal(result, 0);
	}
	if (result > 0) {
		check_batch_order(trainer, *batch);
		check_batch_content(*batch, trainer->records);
		assert_ok(order_next(&trainer->order, &trainer->next));
	}
	return result;
}

static int next_through_signals(struct trainer *trainer, struct rf_batch **batch)
{
	int result;

	do
		result = trainer_try_next(trainer, batch, PATIENCE / MILLISECOND);
	while (result == -EINTR);
	return result;
}

struct rf_batch *trainer_next(struct trainer *trainer)
{
	struct rf_batch *batch = NULL;

	if (next_through_signals(trainer, &batch) < 0)
		fail_test("%s\nafter this log:\n%s", rf_last_error(), trainer->log);
	return batch;
}

void trainer_run(struct trainer *trainer, uint64_t batches)
{
	while (batches--)
		rf_batch_release(trainer_next(trainer));
}

int trainer_run_to_failure(struct trainer *trainer)
{
	uint64_t deadline = now_ns() + PATIENCE;
	struct rf_batch *batch;
	int result;

	while ((result = next_through_signals(trainer, &batch)) > 0) {
		rf_batch_release(batch);
		if (now_ns() > deadline)
			fail_test("the loader never failed; its log:\n%s", trainer->log);
	}
	return result;
}

void trainer_await_log(struct trainer *trainer, const char *needle)
{
	for (uint64_t deadline = now_ns() + PATIENCE; !strstr(trainer->log, needle);) {
		struct rf_batch *batch = NULL;
		int result = trainer_try_next(trainer, &batch, 10);

		rf_batch_release(batch);
		if ((result < 0 && result != -EAGAIN && result != -EINTR) || now_ns() > deadline)
			fail_test("no \"%s\" (%s) in this log:\n%s", needle, rf_last_error(),
				  trainer->log);
	}
}

/* These ask the kernel, not ringfeed, so that a bug can't turn its own tests into skips. */
void need_engine(const char *engine)
{
	scoped_fd int ring = -1;
	scoped_fd int direct = -1;

	if (!same_text(engine, "uring") && !same_text(engine, "direct"))
		return;
	ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });
	if (ring < 0)
		skip_because("io_uring is blocked here");
	direct = open(write_text(".probe", "x"), O_RDONLY | O_DIRECT | O_CLOEXEC);
	if (direct < 0 && same_text(engine, "direct"))
		skip_because("the scratch folder's file system has no O_DIRECT");
}

void need_bpf(void)
{
	struct bpf_insn return_zero[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
					  { .code = BPF_JMP | BPF_EXIT } };
	union bpf_attr load;
	scoped_fd int program = -1;

	if (!HAS_PROBES)
		skip_because("this build has no probes");
	memset(&load, 0, sizeof(load));
	load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	load.insn_cnt = ARRAY_SIZE(return_zero);
	load.insns = (uintptr_t)return_zero;
	load.license = (uintptr_t)"GPL";
	/* The verifier gives up when a signal is pending. */
	do
		program = (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	while (program < 0 && errno == EAGAIN);
	if (program < 0)
		skip_because(
			"the probes need CAP_BPF and CAP_PERFMON, and a kernel with BPF tracing");
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		skip_because("the probes need a kernel with BTF");
}

const char *bpf_setting(void **state)
{
	if (uses_bpf(state))
		need_bpf();
	return *state;
}
