#include "format/format.h"

/* Strongest signature first, but a Megatron .bin may begin with any other format's. */
static const struct format_ops *const formats[] = {
	&format_megatron,
	&format_tokens,
	&format_npy,
	&format_parquet,
	&format_arrow,
	&format_recordio,
	&format_tfrecord,
	&format_tar,
	&format_idx,
	&format_mds,
	&format_yolo,
	&format_folder,
	/* Text, which is probed only when none of those fits. */
	&format_list,
	&format_coco,
	&format_jsonl,
	&format_csv,
	&format_lines,
};

struct format_names known_format_names(void)
{
	struct format_names names = { "" };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		text_append(names.text, sizeof(names.text), "%s%s", i ? ", " : "",
			    formats[i]->name);
	return names;
}

int format_by_name(const char *name, const struct format_ops **format)
{
	struct suggestion suggestion = { .word = name };
	const char *own = same_text(name, "tsv") ? "csv" : same_text(name, "json") ? "jsonl" : name;

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (same_text(formats[i]->name, own)) {
			*format = formats[i];
			return 0;
		}
		suggestion_offer(&suggestion, formats[i]->name);
	}
	return fail(EINVAL, "format must be one of %s, not '%s'%s", known_format_names().text, name,
		    suggestion_phrase(&suggestion).text);
}

const struct format_ops *format_probe(const struct probe_data *probe,
				      const struct format_ops *named, bool as_text)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++)
		if ((!named || named == formats[i]) && formats[i]->is_text == as_text &&
		    formats[i]->probe(probe))
			return formats[i];
	return NULL;
}
