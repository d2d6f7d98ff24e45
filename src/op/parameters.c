#include "op/parameters.h"

#include "base/error.h"
#include "base/text.h"

static int find_parameter(const struct parameter *parameters, const struct call *call,
			  uint32_t position)
{
	const char *name = call->arguments[position].name;
	struct suggestion suggestion = { name };
	char names[128] = "";

	if (!name[0] && position > 0 && call->arguments[position - 1].name[0])
		return fail(EINVAL, "an argument without a name follows one with a name");
	for (uint32_t i = 0; parameters[i].name; i++) {
		const char *candidate = parameters[i].name;

		if (name[0] ? same_text(name, candidate) : i == position)
			return (int)i;
		suggestion_offer(&suggestion, candidate);
		text_append(names, sizeof(names), "%s%s", i ? ", " : "", candidate);
	}
	if (!names[0])
		return fail(EINVAL, "it takes no arguments");
	if (!name[0])
		return fail(EINVAL, "too many arguments; it takes %s", names);
	if (suggestion.nearest)
		return fail(EINVAL, "unknown argument '%s'%s", name,
			    suggestion_phrase(&suggestion).text);
	return fail(EINVAL, "unknown argument '%s'; it takes %s", name, names);
}

static bool is_none(const struct argument *argument)
{
	return same_text_in_any_case(argument->word, "none");
}

static int refuse_value(const struct parameter *parameter, const struct argument *argument)
{
	struct suggestion suggestion = { argument->word };

	for (const char *const *word = parameter->type->words; word && *word; word++)
		suggestion_offer(&suggestion, *word);
	return fail(EINVAL, "%s must be %s, not %.*s%s", parameter->name,
		    parameter->type->description, argument->length, argument->text,
		    suggestion_phrase(&suggestion).text);
}

static int read_parameter(const struct parameter *parameter, const struct argument *argument,
			  const char *op, void *arguments)
{
	struct argument fallback = { 0 };

	if (!argument || is_none(argument)) {
		const char *text = parameter->fallback;

		if (!text)
			return parameter->type == &size_type || parameter->type == &resize_type
				       ? fail(EINVAL, "%s is missing, as in %s(224)",
					      parameter->name, op)
				       : fail(EINVAL, "%s is missing: %s", parameter->name,
					      parameter->type->description);
		int err = argument_take_value(&text, &fallback);

		if (err < 0 || is_none(&fallback))
			return err;
		argument = &fallback;
	}
	if (!parameter->type->read(argument, (char *)arguments + parameter->offset))
		return refuse_value(parameter, argument);
	return 0;
}

static bool is_common_chance(const struct parameter *parameters, const struct argument *argument)
{
	for (const struct parameter *it = parameters; it->name; it++)
		if (same_text(it->name, "p"))
			return false;
	return same_text(argument->name, "p");
}

int parameters_read(const struct parameter *parameters, const struct call *call, void *arguments,
		    double *chance)
{
	const struct argument *given[MAX_PARAMETERS + 1] = { 0 };

	for (uint32_t i = 0; i < call->count; i++) {
		const struct argument *argument = &call->arguments[i];

		if (chance && is_common_chance(parameters, argument)) {
			if (!chance_type.read(argument, chance))
				return refuse_value(&(struct parameter){ "p", &chance_type },
						    argument);
			continue;
		}
		int index = find_parameter(parameters, call, i);

		if (index < 0)
			return index;
		if (given[index])
			return fail(EINVAL, "%s is given twice", parameters[index].name);
		given[index] = &call->arguments[i];
	}
	for (uint32_t i = 0; parameters[i].name; i++) {
		int err = read_parameter(&parameters[i], given[i], call->name, arguments);

		if (err < 0)
			return err;
	}
	return 0;
}
