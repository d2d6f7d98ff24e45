#include "cli/doctor/doctor.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/json.h"
#include "cli/wrap.h"

#define PATIENCE_WITH_THE_KERNEL (60 * SECOND)

static double timeout = 10;
static bool as_json;

static const struct check *const checks[] = {
	&check_io_uring,  &check_seals,	      &check_pidfd,    &check_bpf,	   &check_memory,
	&check_oom_kill,  &check_cpus,	      &check_dev_shm,  &check_descriptors, &check_memlock,
	&check_file_size, &check_file_system, &check_o_direct,
};

static const char *const status_names[] = {
	[FINDING_SKIPPED] = "skipped", [FINDING_OK] = "ok", [FINDING_SHORTFALL] = "shortfall"
};

static size_t count_shortfalls(const struct finding *findings)
{
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		count += findings[i].status == FINDING_SHORTFALL;
	return count;
}

static void print_json_finding(const struct finding *finding)
{
	const struct remedy *remedy = finding->remedy;

	printf("{\"status\": \"%s\"", status_names[finding->status]);
	for (size_t i = 0; i < MAX_FIGURES && finding->check->figures[i]; i++) {
		const struct figure *figure = &finding->figures[i];
		const char *key = finding->check->figures[i];

		if (figure->type == FIGURE_NUMBER)
			printf(", \"%s\": %lu", key, figure->number);
		else
			json_optional_string(key, figure->type == FIGURE_TEXT ? figure->text : NULL,
					     false);
	}
	json_optional_string("found", finding->found, false);
	json_optional_string("effect", remedy ? remedy->effect : NULL, false);
	printf(", \"fix\": %s", remedy ? "{" : "null");
	if (remedy) {
		json_optional_string("host", remedy->host, true);
		json_optional_string("docker", remedy->docker, false);
		json_optional_string("kubernetes", remedy->kubernetes, false);
		json_optional_string("slurm", remedy->slurm, false);
	}
	printf(remedy ? "}}" : "}");
}

static void print_json(const struct finding *findings)
{
	printf("{\"shortfalls\": %zu, \"checks\": {", count_shortfalls(findings));
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		json_key(checks[i]->key, i == 0);
		print_json_finding(&findings[i]);
	}
	printf("}}\n");
}

static void print_fix(const char *place, const char *setting)
{
	print_wrapped(setting, printf("  %-12s", place));
}

static void print_plain(const struct finding *findings)
{
	const struct finding *end = findings + ARRAY_SIZE(checks);

	for (const struct finding *finding = findings; finding < end; finding++)
		print_wrapped(finding->found, printf("%-13s%-11s", finding->check->label,
						     status_names[finding->status]));
	for (const struct finding *finding = findings; finding < end; finding++) {
		if (!finding->remedy)
			continue;
		putchar('\n');
		print_wrapped(finding->remedy->effect, printf("%-14s", finding->check->label));
		print_fix("Host", finding->remedy->host);
		print_fix("Docker", finding->remedy->docker);
		print_fix("Kubernetes", finding->remedy->kubernetes);
		print_fix("Slurm", finding->remedy->slurm);
	}
	if (!count_shortfalls(findings))
		printf("\nNothing falls short.\n");
}

static int run_checks(const struct invocation *invocation, struct finding *findings)
{
	const char *why_not_data = invocation->operands.count ? NULL : "give a SOURCE to try it on";

	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		struct finding *finding = &findings[i];
		bool reads_data = checks[i]->examine_file;
		int err;

		if (reads_data && why_not_data) {
			finding->check = checks[i];
			text_append(finding->found, sizeof(finding->found), "%s", why_not_data);
			continue;
		}
		err = check_run(checks[i], invocation,
				reads_data ? (uint64_t)(timeout * (double)SECOND)
					   : PATIENCE_WITH_THE_KERNEL,
				finding);
		if (err < 0)
			return err;
		if (reads_data && (finding->source_is_unusable || finding->went_unanswered))
			why_not_data = "the data cannot be read";
	}
	return 0;
}

static int run_doctor(const struct invocation *invocation)
{
	scoped_free struct finding *findings = calloc(ARRAY_SIZE(checks), sizeof(*findings));

	if ((findings ? run_checks(invocation, findings) : fail_no_memory()) < 0)
		return report_failure();
	(as_json ? print_json : print_plain)(findings);
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		if (findings[i].source_is_unusable) {
			error_set("%s", findings[i].found);
			return report_failure();
		}
	}
	return EXIT_SUCCESS;
}

const struct command command_doctor = {
	.name = "doctor",
	.operands = "[SOURCE...]",
	.summary = "Try what this machine offers, and say how to fix what it lacks",
	.flags =
		(const struct flag[]){
			{ "timeout", FLAG_SECONDS, &timeout,
			  "how long the data's file system may stay silent (default: 10)" },
			{ "json", FLAG_SWITCH, &as_json, "print one JSON object" },
			{ 0 },
		},
	.needs_no_operand = true,
	.keeps_descriptor_limit = true,
	.run = run_doctor,
};
