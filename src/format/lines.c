/* Plain text, with a sample for each line. Blank ones count too: they often part documents. */
#include "format/encoding.h"
#include "format/line_index.h"
#include "format/words.h"

/* Any text has lines, so under other names it is more likely a mistake, such as an error page. */
static bool lines_probe(const struct probe_data *probe)
{
	return is_one_of(probe->extension, WORDS("", "txt", "text"));
}

static int index_lines(struct scanner *scanner, struct shard *shard)
{
	return fields_add(&shard->fields, "text", strlen("text"), text_field(FIELD_COLUMN))
		       ?: line_index(scanner, shard, false, NULL, NULL);
}

static int lines_parse(const struct shard *shard, struct record record, struct sink *sink)
{
	struct record line = line_chomp(record);
	int err = text_check(line.data, line.size);

	if (err < 0)
		return err;
	if (memchr(line.data, '\n', line.size) ||
	    (line.size == record.size && record.number + 1 < shard->count))
		return fail(EBADMSG, "it is no longer one line, so the file has changed");
	return sink_put(sink, shard_field(shard, 0),
			(struct value){ line.data, line.size, RF_TEXT });
}

const struct format_ops format_lines = {
	.name = "lines",
	.probe = lines_probe,
	.index = index_lines,
	.parse = lines_parse,
	.is_text = true,
};
