#include "base/clock.h"
#include "base/options.h"
#include "cli/command.h"
#include "cli/output.h"
#include "format/format.h"

#define FLAG_NAME_MAX 64

static bool verbose;

static const struct flag verbose_flag = { "verbose", FLAG_SWITCH, &verbose,
					  "also log what was chosen, and why", 'v' };

static void print_log(void *context, enum rf_log_level level, const char *message)
{
	if (level <= RF_LOG_WARNING || verbose)
		fprintf(stderr, "ringfeed: %s%s\n", level == RF_LOG_WARNING ? "warning: " : "",
			message);
}

/* Options are batch_size in the library and --batch-size here. */
static struct phrase respell(const char *name, size_t length, char from, char to)
{
	struct phrase spelt = phrase_of("%.*s", (int)MIN(length, FLAG_NAME_MAX), name);

	for (char *at = spelt.text; (at = strchr(at, from));)
		*at = to;
	return spelt;
}

static struct phrase flag_spelling(const char *name)
{
	return respell(name, strlen(name), '_', '-');
}

static void print_entry(const char *syntax, const char *help, const char *initial)
{
	printf("  %-24s%s%s", syntax, strlen(syntax) >= 24 ? "\n                          " : "",
	       help);
	printf(initial ? " (default: %s)\n" : "\n", initial);
}

static void print_flag(const struct flag *flag)
{
	static const char *const values[] = { [FLAG_SWITCH] = "",
					      [FLAG_NUMBER] = " N",
					      [FLAG_SECONDS] = " S",
					      [FLAG_TEXT] = " TEXT",
					      [FLAG_PATH] = " PATH" };
	char syntax[128] = "";

	if (flag->letter)
		text_append(syntax, sizeof(syntax), "-%c, ", flag->letter);
	text_append(syntax, sizeof(syntax), "--%s%s", flag_spelling(flag->name).text,
		    values[flag->type]);
	print_entry(syntax, flag->help, NULL);
}

static void print_option(const struct option_spec *spec)
{
	static const char *const values[] = {
		[OPTION_FLAG] = "",	 [OPTION_COUNT] = " N",	  [OPTION_SIZE] = " SIZE",
		[OPTION_SEED] = " N",	 [OPTION_SECONDS] = " S", [OPTION_CHOICE] = "",
		[OPTION_TEXT] = " TEXT",
	};
	bool is_on = spec->type == OPTION_FLAG && same_text(spec->initial, "true");
	char syntax[128] = "";

	if (spec->heading)
		printf("\n%s:\n", spec->heading);
	text_append(syntax, sizeof(syntax), "--%s%s%s", flag_spelling(spec->name).text,
		    spec->placeholder ? " " : values[spec->type],
		    spec->placeholder ? spec->placeholder : "");
	for (size_t i = 0; spec->choices && spec->choices[i]; i++)
		text_append(syntax, sizeof(syntax), "%c%s", i ? '|' : ' ', spec->choices[i]);
	print_entry(syntax, spec->help, spec->type == OPTION_FLAG && !is_on ? NULL : spec->initial);
}

static void print_help(const struct command *command)
{
	printf("usage: ringfeed %s %s [flags]\n\n%s.\n\n", command->name, command->operands,
	       command->summary);
	for (const struct flag *flag = command->flags; flag->name; flag++)
		print_flag(flag);
	print_flag(&verbose_flag);
	for (size_t i = 0; command->takes_options && i < option_spec_count; i++)
		print_option(&option_specs[i]);
}

static bool is_named(const struct flag *flag, const char *name, struct suggestion *suggestion)
{
	suggestion_offer(suggestion, flag->name);
	return same_text(flag->name, name) || (flag->letter && name[0] == flag->letter && !name[1]);
}

static const struct flag *find_flag(const struct flag *flag, const char *name,
				    struct suggestion *suggestion)
{
	for (; flag->name; flag++)
		if (is_named(flag, name, suggestion))
			return flag;
	return is_named(&verbose_flag, name, suggestion) ? &verbose_flag : NULL;
}

static int set_flag(const struct flag *flag, const char *value)
{
	struct phrase name = flag_spelling(flag->name);
	const char *rest = value;
	double seconds;
	char *end;

	switch (flag->type) {
	case FLAG_SWITCH:
		*(bool *)flag->value = true;
		return value ? fail(EINVAL, "--%s takes no value", name.text) : 0;
	case FLAG_NUMBER:
		if (!text_take_number(&rest, flag->value) || *rest)
			return fail(EINVAL, "--%s must be a whole number, not '%s'", name.text,
				    value);
		return 0;
	case FLAG_SECONDS:
		seconds = strtod(value, &end);
		if (*end || !(seconds > 0 && seconds < 1e9))
			return fail(EINVAL, "--%s must be a number of seconds above 0, not '%s'",
				    name.text, value);
		*(uint64_t *)flag->value = MAX((uint64_t)(seconds * (double)SECOND), 1);
		return 0;
	case FLAG_TEXT:
	case FLAG_PATH:
		*(const char **)flag->value = value;
		return 0;
	}
	return 0;
}

static int fail_unknown(const struct command *command, const char *argument,
			struct suggestion *suggestion)
{
	for (size_t i = 0; command->takes_options && i < option_spec_count; i++)
		suggestion_offer(suggestion, option_specs[i].name);
	if (!suggestion->nearest)
		return fail(EINVAL, "unknown option '%s'; see 'ringfeed %s --help'", argument,
			    command->name);
	return fail(EINVAL, "unknown option '%s'; did you mean '--%s'?", argument,
		    flag_spelling(suggestion->nearest).text);
}

/* Consumes the flag at **cursor, and its value if that is the next argument. */
static int parse_flag(const struct command *command, char ***cursor, struct rf_options *options)
{
	const char *argument = **cursor;
	const char *start = argument + 1 + (argument[1] == '-');
	const char *equals = strchr(start, '=');
	struct phrase name = respell(start, strcspn(start, "="), '-', '_');
	const struct option_spec *spec = command->takes_options ? option_find(name.text) : NULL;
	struct suggestion suggestion = { .word = name.text };
	const struct flag *flag = find_flag(command->flags, name.text, &suggestion);
	const char *value = equals ? equals + 1 : NULL;

	if (!flag && !spec)
		return fail_unknown(command, argument, &suggestion);
	if (!value && (flag ? flag->type != FLAG_SWITCH : spec->type != OPTION_FLAG)) {
		value = *++*cursor;
		if (!value)
			return fail(EINVAL, "%s needs a value", argument);
	}
	return flag ? set_flag(flag, value)
		    : rf_options_set(options, name.text, value ? value : "true");
}

int arguments_parse(const struct command *command, char **arguments, struct invocation *invocation)
{
	bool flags_ended = false;

	rf_options_init(&invocation->options);
	invocation->options.log = print_log;
	for (char **cursor = arguments; *cursor; cursor++) {
		const char *argument = *cursor;
		int err = 0;

		if (flags_ended || argument[0] != '-' || !argument[1]) {
			err = vec_push(&invocation->operands, argument);
		} else if (same_text(argument, "--")) {
			flags_ended = true;
		} else if (same_text(argument, "--help") || same_text(argument, "-h")) {
			print_help(command);
			return 1;
		} else {
			err = parse_flag(command, &cursor, &invocation->options);
		}
		if (err < 0)
			return err;
	}
	if (!invocation->operands.count && !command->needs_no_operand)
		return fail(EINVAL, "usage: ringfeed %s %s [flags]", command->name,
			    command->operands);
	return invocation->options.format ? format_by_name(invocation->options.format,
							   &(const struct format_ops *){ NULL })
					  : 0;
}
