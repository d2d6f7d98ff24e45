#include "dataset/sources/duplicates.h"

#include "base/cleanup.h"
#include "format/unpack.h"
#include "format/words.h"

struct original {
	const char *path;
	size_t length;	/* less the suffixes of a copy */
	bool lost_type; /* they replaced its extension, as in a.gz or a.tgz */
};

static size_t copy_suffix_length(const char *name)
{
	const char *suffix = find_suffix(name, WORDS("~", ".bak", ".backup", ".old", ".orig", ".xz",
						     ".bz2", ".lz4", ".zip", ".tgz", ".tzst"));

	return suffix ? strlen(suffix) : strlen(name) - unpacked_name_length(name);
}

static struct original original_of(const char *path)
{
	struct original original = { path, strlen(path) };
	char name[NAME_MAX + 1];

	snprintf(name, sizeof(name), "%s", strrchr(path, '/') + 1);
	for (size_t cut; (cut = copy_suffix_length(name)); original.length -= cut) {
		bool is_tar = text_ends_with(name, ".tgz") || text_ends_with(name, ".tzst");

		name[strlen(name) - cut] = '\0';
		original.lost_type = is_tar || !strchr(name, '.');
	}
	return original;
}

static int compare_originals(const void *left, const void *right)
{
	const struct original *a = left, *b = right;

	return compare_runs(a->path, a->length, b->path, b->length);
}

/* a.gz, for a.csv. A number after the dot is no extension, but tells parts apart. */
static const struct original *find_by_stem(const struct original *all, size_t count,
					   struct original stem)
{
	const char *dot = memrchr(stem.path, '.', stem.length);
	const struct original *found;

	if (!dot || strchr(dot, '/') || (dot[1] >= '0' && dot[1] <= '9'))
		return NULL;
	stem.length = (size_t)(dot - stem.path);
	found = bsearch(&stem, all, count, sizeof(*all), compare_originals);
	return found && found->lost_type ? found : NULL;
}

/* Either may be the one that is cut short or out of date, so neither is chosen. */
int refuse_copies(const source_vec *sources, size_t first)
{
	size_t count = sources->count - first;
	scoped_free struct original *all = calloc(count + 1, sizeof(*all));

	if (!all)
		return fail_no_memory();
	for (size_t i = 0; i < count; i++)
		all[i] = original_of(sources->at[first + i].path);
	qsort(all, count, sizeof(*all), compare_originals);
	for (size_t i = 0; i < count; i++) {
		const struct original *copy = i + 1 < count && !compare_originals(&all[i],
										  &all[i + 1])
						      ? &all[i + 1]
						      : find_by_stem(all, count, all[i]);

		if (copy && !same_text(copy->path, all[i].path))
			return fail(EINVAL,
				    "%s and %s look like copies of one file, whose samples would "
				    "come twice; give a pattern that matches only one kind",
				    all[i].path, copy->path);
	}
	return 0;
}
