#include "cli/doctor/doctor.h"

#include "base/clock.h"
#include "cli/json.h"
#include "cli/output.h"

#define PATIENCE_WITH_THE_KERNEL (60 * SECOND)

typedef VEC(struct finding) finding_vec;

static uint64_t timeout = 10 * SECOND;
static bool as_json;

static const char *const status_names[] = {
	[FINDING_SKIPPED] = "skipped", [FINDING_OK] = "ok", [FINDING_SHORTFALL] = "shortfall"
};

static size_t count_shortfalls(const finding_vec *findings)
{
	size_t count = 0;

	vec_each (finding, findings)
		count += finding->status == FINDING_SHORTFALL;
	return count;
}

static void print_json_finding(const struct finding *finding)
{
	const struct remedy *remedy = finding->remedy;

	printf("{\"status\": \"%s\"", status_names[finding->status]);
	for (size_t i = 0; i < MAX_FIGURES && finding->check->figures[i]; i++) {
		const struct figure *figure = &finding->figures[i];
		const char *key = finding->check->figures[i];

		if (figure->is_number)
			printf(", \"%s\": %s", key, figure->text);
		else
			json_optional_string(key, figure->text);
	}
	json_optional_string("found", finding->found);
	json_optional_string("effect", remedy ? remedy->effect : NULL);
	printf(", \"fix\": %s", remedy ? "{\"host\": " : "null");
	if (remedy) {
		json_string(remedy->host);
		json_optional_string("docker", remedy->docker);
		json_optional_string("kubernetes", remedy->kubernetes);
		json_optional_string("slurm", remedy->slurm);
	}
	printf(remedy ? "}}" : "}");
}

static void print_json(const finding_vec *findings)
{
	printf("{\"shortfalls\": %zu, \"checks\": {", count_shortfalls(findings));
	vec_each (finding, findings) {
		json_key(finding->check->key, finding == findings->at);
		print_json_finding(finding);
	}
	printf("}}\n");
}

static void print_fix(const char *place, const char *setting)
{
	print_wrapped(setting, printf("  %-12s", place));
}

static void print_plain(const finding_vec *findings)
{
	vec_each (finding, findings)
		print_wrapped(finding->found, printf("%-13s%-11s", finding->check->label,
						     status_names[finding->status]));
	vec_each (finding, findings) {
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

static bool applies_to_any(const struct check *check, const struct invocation *invocation)
{
	vec_each (spec, &invocation->operands)
		if (check_applies(check, *spec))
			return true;
	return false;
}

static int run_checks(const struct check *check, const struct invocation *invocation,
		      finding_vec *findings)
{
	const char *why_not_data = invocation->operands.count ? NULL : "give a SOURCE to try it on";
	int err = 0;

	for (; err == 0 && check->key; check++) {
		struct finding finding = { check };

		if (check->examine)
			err = check_run(&finding, invocation, PATIENCE_WITH_THE_KERNEL);
		else if (why_not_data)
			text_append(finding.found, sizeof(finding.found), "%s", why_not_data);
		else if (!applies_to_any(check, invocation))
			text_append(finding.found, sizeof(finding.found), "no source is %s",
				    check->is_for_urls ? "a URL" : "a local file");
		else
			err = check_run(&finding, invocation, timeout);
		if (finding.source_is_unusable || finding.went_unanswered)
			why_not_data = "the data cannot be read";
		err = err ?: vec_push(findings, finding);
	}
	return err;
}

static int run_doctor(const struct invocation *invocation)
{
	static const struct check *const groups[] = { kernel_checks, limit_checks, data_checks };
	finding_vec findings = { 0 };
	int err = 0;

	for (size_t i = 0; err == 0 && i < ARRAY_SIZE(groups); i++)
		err = run_checks(groups[i], invocation, &findings);
	if (err == 0)
		(as_json ? print_json : print_plain)(&findings);
	vec_each (finding, &findings)
		if (err == 0 && finding->source_is_unusable)
			err = fail(EINVAL, "%s", finding->found);
	vec_free(&findings);
	return err < 0 ? report_failure() : EXIT_SUCCESS;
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
