#include "server/main.h"
#include "base/os/process.h"
#include "base/text.h"
#include "cli/command.h"
#include "fetch/main.h"
#include "wire/protocol.h"

static const struct {
	const struct command *command;
	const char *heading; /* of the group that it begins */
} commands[] = {
	{ &command_info, "Look at data" },
	{ &command_peek },
	{ &command_dump },
	{ &command_verify },
	{ &command_index, "Prepare it" },
	{ &command_pack },
	{ &command_cache },
	{ &command_bench, "Make a job faster" },
	{ &command_tune },
	{ &command_serve },
	{ &command_top, "Find what is wrong" },
	{ &command_doctor },
};

int report_failure(void)
{
	fflush(stdout);
	fprintf(stderr, "ringfeed: %s\n", rf_last_error());
	return EXIT_FAILURE;
}

int report_misuse(const char *message)
{
	fprintf(stderr, "ringfeed: %s\n", message);
	return EXIT_MISUSE;
}

static void print_usage(FILE *to)
{
	fprintf(to, "usage: ringfeed COMMAND ...\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (commands[i].heading)
			fprintf(to, "\n%s:\n", commands[i].heading);
		fprintf(to, "  %-8s%s\n", commands[i].command->name, commands[i].command->summary);
	}
	fprintf(to, "\nA SOURCE is a path or URL: a file, a folder, a glob or a brace pattern.\n"
		    "Several are read end to end. NAME=PATH sources are joined as fields.\n"
		    "'ringfeed COMMAND --help' lists the flags.\n");
}

static int run(const struct command *command, char **arguments)
{
	struct invocation invocation = { 0 };
	int result = arguments_parse(command, arguments, &invocation);
	int status = EXIT_SUCCESS;

	if (!command->keeps_descriptor_limit)
		process_raise_descriptor_limit();
	if (result < 0)
		status = report_misuse(rf_last_error());
	else if (result == 0)
		status = command->run(&invocation);
	vec_free(&invocation.operands);
	if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
		error_set_with_errno("cannot write the output");
		return report_failure();
	}
	return status;
}

int main(int argc, char **argv)
{
	struct suggestion suggestion = { .word = argv[1] };

	if (argc < 2) {
		print_usage(stderr);
		return EXIT_MISUSE;
	}
	if (same_text(argv[1], SERVER_SUBCOMMAND))
		return server_main() < 0 ? report_misuse(rf_last_error()) : EXIT_SUCCESS;
	if (same_text(argv[1], EXPORTER_SUBCOMMAND))
		return exporter_main() < 0 ? report_misuse(rf_last_error()) : EXIT_SUCCESS;
	if (same_text(argv[1], FETCHER_SUBCOMMAND))
		return fetcher_main(server_tie_to_trainer(FETCHER_NAME)) < 0
			       ? report_misuse(rf_last_error())
			       : EXIT_SUCCESS;
	if (same_text(argv[1], "--help") || same_text(argv[1], "-h") ||
	    same_text(argv[1], "help")) {
		print_usage(stdout);
		return EXIT_SUCCESS;
	}
	if (same_text(argv[1], "--version")) {
		printf("ringfeed %s\n", rf_version());
		return EXIT_SUCCESS;
	}
	/* The command is its own server, under whatever name, even if upgraded mid-run. */
	setenv("RINGFEED_SERVER", "/proc/self/exe", false);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (same_text(argv[1], commands[i].command->name))
			return run(commands[i].command, argv + 2);
		suggestion_offer(&suggestion, commands[i].command->name);
	}
	error_set("unknown command '%s'%s", argv[1],
		  suggestion.nearest ? suggestion_phrase(&suggestion).text
				     : "; see 'ringfeed --help'");
	return report_misuse(rf_last_error());
}
