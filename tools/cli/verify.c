#include "base/cleanup.h"
#include "base/options.h"
#include "base/parallel.h"
#include "cli/scanning.h"
#include "dataset/open.h"
#include "pipeline/direct.h"

#define MAX_ROWS 4096UL
#define BYTES_AT_ONCE (8 * MIB)

struct verifier {
	struct scanning scanning; /* first, since it is the opener's context */
	struct dataset dataset;
	struct direct_reader direct;
	string_vec findings, said; /* in the rows in hand, which may have to be read again */
	uint64_t damaged, unopened;
};

static void verifier_free(struct verifier *verifier)
{
	scanning_end(&verifier->scanning);
	direct_close(&verifier->direct);
	dataset_close(&verifier->dataset);
	strings_free(&verifier->findings);
	strings_free(&verifier->said);
}

/* Each column of a file that is cut short says the same. */
static void list_unopened(void *context, const char *message)
{
	struct verifier *verifier = context;
	const string_vec *said = &verifier->said;

	for (size_t i = said->count - MIN(said->count, MAX_PARALLEL_THREADS); i < said->count; i++)
		if (same_text(said->at[i], message))
			return;
	strings_add(&verifier->said, "%s", message);
	verifier->unopened++;
	puts(message);
}

/* A read that fails is narrowed down to its records. A file that changes ends the whole check. */
static int verify_rows(struct verifier *verifier, uint64_t first, size_t rows)
{
	int err = direct_read(&verifier->direct, first, rows, &verifier->findings);

	if (err == -ESTALE || err == -ENOMEM || err == -ELIBACC)
		return err;
	if (err < 0 && rows > 1) {
		err = verify_rows(verifier, first, rows / 2);
		return err < 0 ? err : verify_rows(verifier, first + rows / 2, rows - rows / 2);
	}
	if (err < 0 && strings_add(&verifier->findings, "%s", rf_last_error()) < 0)
		return -ENOMEM;
	vec_each (finding, &verifier->findings)
		puts(*finding);
	verifier->damaged += verifier->findings.count;
	return 0;
}

static int verify_all(struct verifier *verifier, struct rf_options options)
{
	struct dataset *dataset = &verifier->dataset;
	uint64_t each = divide_up(MAX(files_size(&dataset->files), dataset->bytes) + 1,
				  dataset->samples);
	uint64_t rows = CLAMP(BYTES_AT_ONCE / each, 1, MAX_ROWS * (each < 64 ? 64 : 1));
	struct read_plan plan;
	int err;

	/* Decoded samples may be large, and each of its own size. */
	rows = options_have_ops(&options) ? 1 : rows;
	verifier->direct.is_check = true;
	options.workers = options.shuffle = named_options(&options)->jpeg_hints = false;
	options.queue_depth = options.queue_depth == RF_AUTO ? 64 : options.queue_depth;
	err = read_plan_probe(&plan, &dataset->files, &options, dataset->samples, UINT64_MAX);
	if (err == 0)
		err = direct_open(&verifier->direct, dataset, &plan, &options);
	scanning_end(&verifier->scanning);
	verifier->scanning.bar = progress_bar_start("records", dataset->samples);
	for (uint64_t first = 0; err == 0 && first < dataset->samples; first += rows) {
		err = verify_rows(verifier, first, MIN(rows, dataset->samples - first));
		progress_bar_update(&verifier->scanning.bar, MIN(first + rows, dataset->samples));
	}
	return err;
}

/* Going past damage also goes past what a loader refuses, and past any index that it would use. */
static int open_as_a_loader(struct verifier *verifier, const struct invocation *invocation)
{
	scoped(dataset_close) struct dataset dataset = { 0 };
	struct opener *opener = &verifier->scanning.opener;
	int err;

	scanning_start(&verifier->scanning, &invocation->options);
	opener->log.write = NULL; /* every warning has been given */
	err = dataset_open_specs(&dataset, invocation->operands.at, invocation->operands.count,
				 opener);
	scanning_end(&verifier->scanning);
	if (err == 0 && dataset.samples != verifier->dataset.samples)
		return fail(ESTALE,
			    "there are %lu samples, but a loader finds %lu through its index; make "
			    "that again, or delete it from the cache",
			    verifier->dataset.samples, dataset.samples);
	return err;
}

static int run_verify(const struct invocation *invocation)
{
	scoped(verifier_free) struct verifier verifier = { 0 };
	struct rf_options options = invocation->options;
	int err;

	scanning_start(&verifier.scanning, &options);
	verifier.scanning.opener.on_damage = list_unopened;
	err = dataset_open_specs(&verifier.dataset, invocation->operands.at,
				 invocation->operands.count, &verifier.scanning.opener);
	if (err == 0)
		err = verify_all(&verifier, options);
	scanning_end(&verifier.scanning);
	if (err == 0 && !verifier.damaged && !verifier.unopened)
		err = open_as_a_loader(&verifier, invocation);
	if (err < 0 && !(err == -ENODATA && verifier.unopened))
		return report_failure();
	printf("%lu records read, %lu damaged", err ? 0 : verifier.dataset.samples,
	       verifier.damaged);
	printf(verifier.unopened ? "; %lu file%s cannot be read whole\n" : "\n", verifier.unopened,
	       verifier.unopened > 1 ? "s" : "");
	return verifier.damaged || verifier.unopened ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_verify = {
	.name = "verify",
	.operands = "SOURCE...",
	.summary = "Read every record, decode any audio and video, and list what is damaged",
	.flags = (const struct flag[]){ { 0 } },
	.takes_options = true,
	.run = run_verify,
};
