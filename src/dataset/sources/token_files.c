#include "dataset/sources/token_files.h"

#include "format/tokens/files.h"

static void leave_out_notes(source_vec *sources, size_t first)
{
	size_t kept = first;

	for (size_t i = first; i < sources->count; i++) {
		if (is_note_name(sources->at[i].path)) {
			free(sources->at[i].name);
			free(sources->at[i].path);
		} else {
			sources->at[kept++] = sources->at[i];
		}
	}
	sources->count = kept;
}

int token_files_select(source_vec *sources, size_t first)
{
	bool has_others = false;

	/* With nothing beside them, text files are the data. */
	for (size_t i = first; !has_others && i < sources->count; i++)
		has_others = !is_note_name(sources->at[i].path);
	if (has_others)
		leave_out_notes(sources, first);
	for (size_t i = first + 1; i < sources->count; i++) {
		const char *one = sources->at[first].path, *other = sources->at[i].path;

		if (!same_text(token_file_extension(one).text, token_file_extension(other).text))
			return fail(EINVAL,
				    "%s and %s differ in extension, so one may not hold tokens; "
				    "give a pattern such as *.bin, or name each file",
				    one, other);
	}
	return 0;
}
