#include "op/recipe.h"

void recipe_free(struct recipe *recipe)
{
	vec_each (it, recipe)
		free(it->chain);
	free(recipe->text);
}

static int check_beside_first(const struct recipe *recipe, const struct named_chain *added)
{
	const struct chain_settings *first = &recipe->at->chain->settings,
				    *own = &added->chain->settings;

	for (const struct named_chain *it = recipe->at; it < added; it++)
		if (!*it->name || !*added->name || same_text(it->name, added->name))
			return fail(EINVAL, "each list of ops needs a name of its own, as in "
					    "'large: OPS; small: OPS'");
	if ((first->flags ^ own->flags) & SETTING_IGNORE_ORIENTATION ||
	    first->grey_bits != own->grey_bits)
		return fail(EINVAL, "all lists must agree in ignore_orientation and grey_bits, "
				    "since they share a decoding");
	if (added != recipe->at && (first->flags | own->flags) & SETTINGS_OF_MIXING)
		return fail(EINVAL, "mixup, cutmix and soft_labels need a lone list of ops");
	return 0;
}

static int add_chain(struct recipe *recipe, char *text)
{
	struct named_chain *added = &recipe->at[recipe->count++];
	char *colon = strrchr(text, ':');
	int err;

	added->text = colon ? colon + 1 : text;
	added->name = text + strlen(text);
	if (colon) {
		*colon = '\0';
		added->name = text_trim(text);
	}
	if (strncmp(added->name, "__", 2) == 0 || strlen(added->name) > 200)
		return fail(EINVAL,
			    "a list's name has at most 200 bytes, and doesn't begin with __");
	err = chain_parse(added->text, &added->chain) ?: check_beside_first(recipe, added);
	return err < 0 && *added->name ? fail_within(err, "%s", added->name) : err;
}

int recipe_parse(struct recipe *recipe, const char *text)
{
	char *rest = recipe->text = strdup(text);
	int err = rest ? 0 : fail_no_memory();

	while (err == 0 && rest && (!recipe->count || rest[strspn(rest, " \t\r\n")]))
		err = recipe->count < MAX_OUTPUTS
			      ? add_chain(recipe, strsep(&rest, ";"))
			      : fail(EINVAL, "there are more than the limit of %d lists of ops",
				     MAX_OUTPUTS);
	return err;
}
