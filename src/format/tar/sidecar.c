/*
 * Indexes that other tools leave beside an archive. DALI's is text that lists every file of every
 * sample. Energon's is binary: where each sample's first header is, and where the last one ends.
 */
#include "base/cleanup.h"
#include "format/tar/tar.h"

#define SPOT_CHECKS 64

/* An archive this small has every sample checked, as has any under survey=all. */
#define CHECKED_WHOLE (16 * MIB)

#define LINE_MAX_BYTES MIB

/* Throughout, -EILSEQ says that the index is at fault. */
struct loading {
	struct scanner *scanner;
	struct shard *shard;
	struct tar_schema *schema;
	bool lists_files, lists_names;
};

static bool take_number(char **line, uint64_t *number)
{
	const char *word = strsep(line, " ");

	return word && text_take_number(&word, number) && !*word && *number < INT64_MAX / 2;
}

/* Spaces in a name aren't escaped, but it is known to end with the extension. */
static bool take_name(char **line, const char *extension)
{
	size_t length = strlen(extension);
	char *name = *line;

	for (char *dot = name; dot && (dot = strchr(dot, '.')); dot++) {
		char *end;

		if (strncmp(dot + 1, extension, length) != 0)
			continue;
		end = dot + 1 + length;
		if (*end && *end != ' ')
			continue;
		*line = *end ? end + 1 : NULL;
		*end = '\0';
		return tar_key_length(name) == (size_t)(dot - name);
	}
	return false;
}

/* Only the data's offsets are given, so a record runs from where the one before it ends. */
static int read_dali_sample(struct loading *loading, char *line)
{
	offset_vec *offsets = &loading->shard->offsets;
	uint64_t end = offsets->at[offsets->count - 1];

	loading->schema->samples++;
	while (line) {
		const char *extension = strsep(&line, " ");
		uint64_t offset, size;
		int err;

		if (!*extension || strlen(extension) >= FIELD_NAME_MAX ||
		    !take_number(&line, &offset) || !take_number(&line, &size) ||
		    (loading->lists_names && !take_name(&line, extension)))
			return fail(EILSEQ, "line %zu doesn't list a sample's files",
				    offsets->count + 1);
		if (offset % TAR_BLOCK || offset <= end)
			return fail(EILSEQ, "line %zu gives offset %lu, where no file can start",
				    offsets->count + 1, offset);
		end = offset + align_up(size, TAR_BLOCK);
		err = tar_schema_add(loading->schema, extension, strlen(extension));
		if (err < 0)
			return err == -ENOMEM ? err : -EILSEQ;
	}
	return vec_push(offsets, end);
}

static char *read_line(FILE *stream, char *line)
{
	size_t length;

	if (!fgets_unlocked(line, LINE_MAX_BYTES, stream))
		return NULL;
	for (length = strlen(line); length && strchr(" \r\n", line[length - 1]);)
		line[--length] = '\0';
	return line;
}

/* Returns 1, or 0 for a RecordIO index: a .rec of the same name may lie beside the file. */
static int read_dali(struct loading *loading, FILE *stream)
{
	scoped_free char *line = malloc(LINE_MAX_BYTES);
	char *rest = line;
	uint64_t count;

	if (!line || vec_push(&loading->shard->offsets, 0) < 0)
		return fail_no_memory();
	if (!read_line(stream, line))
		return fail(EILSEQ, "it is empty");
	if (strchr(line, '\t'))
		return 0;
	strsep(&rest, " ");
	loading->lists_files = true;
	loading->lists_names = same_text(line, "v1.2");
	if (!(loading->lists_names || same_text(line, "v1.1")) || !take_number(&rest, &count))
		return fail(EILSEQ, "it is neither DALI's (v1.1 or v1.2) nor Energon's");
	while (read_line(stream, line)) {
		int err = *line ? read_dali_sample(loading, line) : 0;

		if (err == 0 && loading->schema->samples % 4096 == 0)
			err = scanner_heartbeat(loading->scanner);
		if (err < 0)
			return err;
	}
	if (count != loading->schema->samples)
		return fail(EILSEQ, "it promises %lu samples, but lists %lu", count,
			    loading->schema->samples);
	return 1;
}

static int read_energon(struct loading *loading, FILE *stream)
{
	offset_vec *offsets = &loading->shard->offsets;
	uint64_t offset;
	size_t got;

	while ((got = fread_unlocked(&offset, 1, sizeof(offset), stream))) {
		int err = 0;

		if (got < sizeof(offset) || offset % TAR_BLOCK || offset > INT64_MAX ||
		    (offsets->count && offset <= offsets->at[offsets->count - 1]))
			return fail(EILSEQ, "entry %zu isn't where a sample can start",
				    offsets->count);
		if (offsets->count % 65536 == 0)
			err = scanner_heartbeat(loading->scanner);
		/* What comes before the first sample joins it, and so is checked with it. */
		if (!offsets->count)
			offset = 0;
		if (err < 0 || (err = vec_push(offsets, offset)) < 0)
			return err;
	}
	return 1;
}

/* Returns the length of the next key, 0 if there is none, or what tar_next() fails with. */
static long next_in_a_sample(struct tar_reader *reader, struct tar_member *member)
{
	int found;

	while ((found = tar_next(reader, member)) > 0) {
		size_t length = tar_member_key_length(member);

		if (length)
			return (long)length;
	}
	return found;
}

/* 1 if the record is one whole sample; 0 if damage to the data leaves that unknown. */
static int spot_check(struct loading *loading, const uint64_t *bounds)
{
	struct tar_reader reader = { loading->scanner, NULL, bounds[0], bounds[1] };
	struct tar_member member;
	struct tar_key key;
	long length;

	key.length = 0;
	while ((length = next_in_a_sample(&reader, &member)) > 0) {
		const char *extension = member.name + length + 1;
		size_t known = loading->shard->fields.count;
		int err;

		if (!key.length) {
			tar_key_set(&key, member.name, (size_t)length);
			loading->schema->samples++;
		}
		if (!tar_key_is(&key, member.name, (size_t)length))
			return fail(EILSEQ, "it omits '%s'", member.name);
		err = tar_schema_add(loading->schema, extension, strlen(extension));
		if (err < 0)
			return err;
		if (loading->lists_files && loading->shard->fields.count > known)
			return fail(EILSEQ, "it omits '%s'", member.name);
	}
	if (length == -EBADMSG || (length == 0 && reader.at < reader.end))
		return 0;
	if (length < 0 && length != -ENODATA)
		return (int)length;
	reader.end = loading->scanner->file->size;
	if (length == 0 && key.length) {
		length = next_in_a_sample(&reader, &member);
		if (length <= 0 || !tar_key_is(&key, member.name, (size_t)length))
			return 1;
	}
	return fail(EILSEQ, "offsets %lu to %lu aren't one sample", bounds[0], bounds[1]);
}

static int check_some(struct loading *loading, size_t checks, size_t count)
{
	size_t sound = 0;

	for (size_t i = 0; i < checks; i++) {
		size_t record = spread_pick(i, checks, count);
		int result = spot_check(loading, loading->shard->offsets.at + record);

		if (result < 0)
			return result;
		sound += (size_t)result;
	}
	loading->shard->sampled = !loading->lists_files && checks < count;
	return sound * 2 < checks ? fail(EILSEQ, "most samples aren't where it says") : 0;
}

static bool samples_differ(const struct tar_schema *schema)
{
	for (size_t i = TAR_KEY_FIELD + 1; i < schema->tallies.count; i++)
		if (schema->tallies.at[i].samples < schema->samples)
			return true;
	return false;
}

/* Reading every header would cost as much as having no index. Each read checks its own record. */
static int check_records(struct loading *loading, size_t count)
{
	const struct scanner *scanner = loading->scanner;
	bool checks_all = (scanner->file->size <= CHECKED_WHOLE && !scanner->file->remote) ||
			  scanner->options->survey == RF_SURVEY_ALL;
	int err = check_some(loading,
			     checks_all ? count : scanner_spot_checks(scanner, SPOT_CHECKS, count),
			     count);

	/* Where samples differ in their files, there may be rarer ones yet. */
	if (err == 0 && loading->shard->sampled && samples_differ(loading->schema))
		return check_some(loading, count, count);
	return err;
}

static int check_nothing_follows(struct scanner *scanner, uint64_t end)
{
	struct tar_reader reader = { scanner, NULL, end, scanner->file->size };
	struct tar_member member;
	long result = next_in_a_sample(&reader, &member);

	if (result == 0)
		result = tar_skip_zeroes(&reader);
	if (result < 0 && result != -EBADMSG && result != -ENODATA)
		return (int)result;
	if (result || reader.at < reader.end)
		return fail(EILSEQ, "it stops at offset %lu, before the archive does", end);
	return 0;
}

static bool reaches_end_marker(struct scanner *scanner, uint64_t from)
{
	struct tar_reader reader = { scanner, NULL, from, scanner->file->size };
	struct tar_member member;
	int found;

	do
		found = tar_next(&reader, &member);
	while (found > 0);
	return found == 0 && reader.at < reader.end;
}

/* Fails with -ENODATA if the index fits the archive as far as that goes, and then goes on. */
static int check_offsets(struct loading *loading)
{
	struct shard *shard = loading->shard;
	uint64_t size = loading->scanner->file->size;
	size_t present;
	int err;

	if (shard->offsets.count < 2)
		return fail(EILSEQ, "it lists no samples");
	shard->count = shard->offsets.count - 1;
	for (present = shard->count; shard->offsets.at[present] > size;)
		present--;
	if (!present)
		return fail(EILSEQ, "its first sample ends after the archive does");
	err = check_records(loading, present);
	if (err == 0 && present < shard->count &&
	    reaches_end_marker(loading->scanner, shard->offsets.at[present - 1]))
		return fail(EILSEQ, "it goes on after the archive's end marker");
	if (err == 0 && present < shard->count)
		return fail(ENODATA, "%lu samples, but the archive ends after %zu", shard->count,
			    present);
	return err < 0 ? err : check_nothing_follows(loading->scanner, shard->offsets.at[present]);
}

/* Both kinds go by either name. A multiple of 512 begins with a zero byte, and text doesn't. */
static int read_either(struct loading *loading, FILE *stream)
{
	int result = ungetc(getc(stream), stream) == 0 ? read_energon(loading, stream)
						       : read_dali(loading, stream);

	return ferror(stream) ? fail(EILSEQ, "cannot read it: %s", strerror(errno)) : result;
}

int tar_load_sidecar(struct scanner *scanner, FILE *stream, struct shard *shard)
{
	scoped(tar_schema_free) struct tar_schema schema = { &shard->fields };
	struct loading loading = { scanner, shard, &schema };
	int result = read_either(&loading, stream);

	if (result <= 0 || (result = check_offsets(&loading)) < 0)
		return result;
	tar_schema_finish(&schema);
	/* The tools index an unsorted archive as it lies, and only its names can tell. */
	return !tar_may_be_misgrouped(&shard->fields);
}
