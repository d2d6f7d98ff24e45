#include "format/tar/grouping.h"

#include "base/cleanup.h"

struct check {
	struct tar_grouping *grouping;
	const struct tar_schema *schema;
	struct scanner *scanner;
	bool *marks; /* one for each field, all false between steps */
};

int tar_grouping_begin_sample(struct tar_grouping *grouping, uint64_t start,
			      const struct tar_key *key)
{
	return vec_push(&grouping->groups,
			(struct tar_group){ start, tar_name_of(key), grouping->members.count });
}

int tar_grouping_add_member(struct tar_grouping *grouping, uint32_t field)
{
	grouping->groups.at[grouping->groups.count - 1].count++;
	return vec_push(&grouping->members, field);
}

void tar_grouping_free(struct tar_grouping *grouping)
{
	vec_free(&grouping->groups);
	vec_free(&grouping->members);
}

static uint32_t field_of(const struct check *check, const struct tar_group *group, size_t member)
{
	return check->grouping->members.at[group->first + member];
}

static const char *name_of(const struct check *check, size_t field)
{
	return check->schema->fields->at[field].name;
}

static int read_first(const struct check *check, const struct tar_group *group,
		      struct tar_member *member)
{
	struct tar_reader reader = { check->scanner, NULL, group->start,
				     check->scanner->file->size };
	int found = tar_next(&reader, member);

	return found ? MIN(found, 0) : fail(ESTALE, "it changed while it was being opened");
}

static bool has_several_stems(const struct check *check, const struct tar_group *group)
{
	const char *first = name_of(check, field_of(check, group, 0));

	for (size_t i = 1; i < group->count; i++)
		if (!tar_same_stem(first, name_of(check, field_of(check, group, i))))
			return true;
	return false;
}

static int fail_dotted(const struct check *check, const struct tar_group *group)
{
	struct tar_member member;

	return read_first(check, group, &member) ?: tar_fail_dotted(member.name);
}

/* A real field is plain, or else recurs and is seen beside a file of another stem. */
static void mark_real_fields(const struct check *check)
{
	vec_each (group, &check->grouping->groups) {
		bool is_mixed = has_several_stems(check, group);

		for (size_t i = 0; i < group->count; i++) {
			uint32_t field = field_of(check, group, i);

			check->marks[field] |= !tar_stem_length(name_of(check, field)) ||
					       (is_mixed &&
						check->schema->tallies.at[field].samples > 1);
		}
	}
}

/* Whether a field outside the sample is of the same file type as `name`. */
static bool has_namesake(const struct check *check, const struct tar_group *group, const char *name)
{
	const char *type = name + tar_stem_length(name);
	size_t count = 0;

	vec_each (field, check->schema->fields)
		count += same_text(field->name + tar_stem_length(field->name), type);
	for (size_t i = 0; i < group->count; i++) {
		const char *own = name_of(check, field_of(check, group, i));

		count -= count && same_text(own + tar_stem_length(own), type);
	}
	return count;
}

/* 'Mr. Smith.jpg' would be a sample with no jpg. */
static int check_dotted(const struct check *check)
{
	mark_real_fields(check);
	vec_each (group, &check->grouping->groups) {
		uint32_t first = field_of(check, group, 0);
		bool has_real_field = false;

		for (size_t i = 0; i < group->count; i++)
			has_real_field |= check->marks[field_of(check, group, i)];
		if (has_real_field)
			continue;
		if (has_namesake(check, group, name_of(check, first)))
			return fail_dotted(check, group);
		/* So that the fields are searched at most once for each. */
		check->marks[first] = true;
	}
	memset(check->marks, 0, check->schema->fields->count);
	return 0;
}

static bool share_a_field(const struct check *check, const struct tar_group *a,
			  const struct tar_group *b)
{
	bool shared = false;

	for (size_t i = 0; i < a->count; i++)
		check->marks[field_of(check, a, i)] = true;
	for (size_t i = 0; i < b->count; i++)
		shared |= check->marks[field_of(check, b, i)];
	for (size_t i = 0; i < a->count; i++)
		check->marks[field_of(check, a, i)] = false;
	return shared;
}

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_subject_key_and_place(const void *one, const void *other)
{
	const struct tar_group *a = one, *b = other;

	return compare(a->name.subject_hash, b->name.subject_hash)
		       ?: compare(a->name.key_hash, b->name.key_hash)
		       ?: compare(a->start, b->start);
}

static int fail_apart(const struct check *check, const struct tar_group *pair)
{
	struct tar_member a, b;
	int err = read_first(check, &pair[0], &a) ?: read_first(check, &pair[1], &b);

	if (err < 0)
		return err;
	if (pair[0].name.key_hash == pair[1].name.key_hash)
		return fail(EINVAL,
			    "'%s' and '%s' are of one sample, but other files lie between them; "
			    "make the archive again with its files sorted (tar --sort=name)",
			    a.name, b.name);
	return fail(
		EINVAL,
		"'%s' and '%s' are in different folders or differ before the first dot, so each "
		"would be a sample without the other; put a sample's files in one folder, named "
		"as 1.jpg and 1.mask.png are and sorted by name, " TAR_IF_MEANT,
		a.name, b.name);
}

/* A key that comes again with the same fields is a repeated sample, and with only others its rest.
 */
static int check_sorted(const struct check *check)
{
	const struct tar_group *groups = check->grouping->groups.at;

	for (size_t i = 1; i < check->grouping->groups.count; i++)
		if (groups[i - 1].name.key_hash == groups[i].name.key_hash &&
		    !share_a_field(check, &groups[i - 1], &groups[i]))
			return fail_apart(check, &groups[i - 1]);
	return 0;
}

/* That a series has a file of some field. */
struct observation {
	uint64_t series_hash;
	uint32_t field;
};

typedef VEC(struct observation) sighting_vec;

static void sightings_free(sighting_vec *observations)
{
	vec_free(observations);
}

static int by_series_and_field(const void *one, const void *other)
{
	const struct observation *a = one, *b = other;

	return compare(a->series_hash, b->series_hash) ?: compare(a->field, b->field);
}

static int gather_sightings(const struct check *check, sighting_vec *observations)
{
	vec_each (group, &check->grouping->groups)
		for (size_t i = 0; i < group->count; i++)
			if (vec_push(observations,
				     (struct observation){ group->name.series_hash,
							   field_of(check, group, i) }) < 0)
				return -ENOMEM;
	if (observations->count)
		qsort(observations->at, observations->count, sizeof(*observations->at),
		      by_series_and_field);
	return 0;
}

/* 0, 1, or 2 for more: how many files in the series of `group` are of the field. */
static int count_sightings(const sighting_vec *observations, const struct tar_group *group,
			   uint32_t field)
{
	const struct observation wanted = { group->name.series_hash, field };
	const struct observation *found = observations->count
						  ? bsearch(&wanted, observations->at,
							    observations->count, sizeof(wanted),
							    by_series_and_field)
						  : NULL;

	if (!found)
		return 0;
	return 1 + ((found > observations->at && !by_series_and_field(found - 1, found)) ||
		    (found + 1 < observations->at + observations->count &&
		     !by_series_and_field(found + 1, found)));
}

/*
 * Of two samples with one subject. Classes may mix jpg and png, but a series of masks or captions
 * keeps to file types that the other lacks, or else is named for what it is.
 */
static bool are_parts(const struct check *check, const sighting_vec *observations,
		      const struct tar_group *a, const struct tar_group *b)
{
	uint32_t of_a = field_of(check, a, 0), of_b = field_of(check, b, 0);

	if (a->name.annotation_words != b->name.annotation_words && a->count == 1 && b->count == 1)
		return true;
	return !share_a_field(check, a, b) && !count_sightings(observations, a, of_b) &&
	       !count_sightings(observations, b, of_a) &&
	       count_sightings(observations, a, of_a) > 1 &&
	       count_sightings(observations, b, of_b) > 1;
}

/* Series do share a few subjects by chance, so it takes most of the samples. */
static int check_series(const struct check *check)
{
	const struct tar_group *groups = check->grouping->groups.at, *example = NULL;
	size_t count = check->grouping->groups.count, pairs = 0;
	scoped(sightings_free) sighting_vec observations = { 0 };

	for (size_t i = 1; i < count; i++) {
		if (groups[i - 1].name.subject_hash != groups[i].name.subject_hash)
			continue;
		if (!observations.count && gather_sightings(check, &observations) < 0)
			return -ENOMEM;
		if (are_parts(check, &observations, &groups[i - 1], &groups[i])) {
			example = &groups[i - 1];
			pairs++;
		}
	}
	return example && 2 * pairs > count / 2 ? fail_apart(check, example) : 0;
}

static uint64_t tally_of(const struct check *check, size_t field)
{
	return check->schema->tallies.at[field].samples;
}

/* The field that best stands for the data: an image rather than the caption beside it. */
static uint32_t find_main_field(const struct check *check)
{
	uint64_t most = 0;
	uint32_t found = TAR_KEY_FIELD;

	for (uint32_t i = TAR_KEY_FIELD + 1; i < check->schema->fields->count; i++) {
		uint64_t weight = tally_of(check, i) * (tar_is_document(name_of(check, i)) ? 1 : 4);

		if (weight > most) {
			most = weight;
			found = i;
		}
	}
	return found;
}

static bool has_field(const struct check *check, const struct tar_group *group, uint32_t field)
{
	for (size_t i = 0; i < group->count; i++)
		if (field_of(check, group, i) == field)
			return true;
	return false;
}

/* Marks are on the fields that are seen beside the main one. */
static bool is_stray(const struct check *check, const struct tar_group *group, uint32_t main_field)
{
	for (size_t i = 0; i < group->count; i++) {
		uint32_t field = field_of(check, group, i);
		bool is_odd = !check->marks[field] &&
			      2 * tally_of(check, field) <= tally_of(check, main_field);

		if (field == main_field || !tar_is_document(name_of(check, field)) ||
		    !(is_odd || group->name.is_note))
			return false;
	}
	return true;
}

/* README.md and labels.csv would be samples with no jpg. It leaves its marks, so it comes last. */
static int check_strays(const struct check *check)
{
	uint32_t main_field = find_main_field(check);
	struct tar_member member;

	if (tally_of(check, main_field) < 2)
		return 0;
	vec_each (group, &check->grouping->groups)
		for (size_t i = has_field(check, group, main_field) ? group->count : 0; i--;)
			check->marks[field_of(check, group, i)] = true;
	vec_each (group, &check->grouping->groups)
		if (is_stray(check, group, main_field))
			return read_first(check, group, &member)
				       ?: fail(EINVAL,
					       "'%s' would be a sample with no %s; make the "
					       "archive without such files, " TAR_IF_MEANT,
					       member.name, name_of(check, main_field));
	return 0;
}

int tar_grouping_check(struct tar_grouping *grouping, const struct tar_schema *schema,
		       struct scanner *scanner)
{
	scoped_free bool *marks = calloc(schema->fields->count + 1, sizeof(*marks));
	const struct check check = { grouping, schema, scanner, marks };
	bool checks_names = !scanner->options->format;
	bool has_gaps = tar_may_be_misgrouped(schema->fields);
	int err;

	if (!marks)
		return fail_no_memory();
	if (!has_gaps && !checks_names)
		return 0;
	err = checks_names && has_gaps ? check_dotted(&check) : 0;
	if (err < 0 || !grouping->groups.count)
		return err;
	qsort(grouping->groups.at, grouping->groups.count, sizeof(*grouping->groups.at),
	      by_subject_key_and_place);
	err = check_sorted(&check);
	if (err < 0 || !checks_names)
		return err;
	return check_series(&check) ?: check_strays(&check);
}
