#include "wire/opening.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/options.h"
#include "dataset/sources/parts.h"

void hello_queue(struct channel *channel)
{
	const struct wire_hello hello = { PROTOCOL_MAGIC, PROTOCOL_VERSION };

	channel_queue_value(channel, MESSAGE_HELLO, hello);
}

int hello_check(struct message *message)
{
	struct wire_hello hello;

	if (message->type != MESSAGE_HELLO || unread_value(&message->body, &hello) < 0 ||
	    hello.magic != PROTOCOL_MAGIC)
		return fail_protocol("the peer isn't ringfeed");
	if (hello.version != PROTOCOL_VERSION)
		return fail(EPROTONOSUPPORT,
			    "it speaks protocol %lu, but ringfeed %s speaks %d; install the "
			    "library and the command together",
			    hello.version, RF_VERSION, PROTOCOL_VERSION);
	return 0;
}

static int append_text(byte_vec *to, const char *text)
{
	return bytes_append(to, text, strlen(text) + 1);
}

/* An array is its count plus one, or 0 for NULL, and then its 8-byte elements, aligned. */
static int encode_array(byte_vec *to, const void *array, uint64_t count)
{
	uint64_t mark = array ? count + 1 : 0;

	if (bytes_append(to, &(uint64_t){ 0 }, align_up(to->count, 8) - to->count) < 0 ||
	    bytes_append(to, &mark, sizeof(mark)) < 0)
		return -ENOMEM;
	return bytes_append(to, array, array ? count * 8 : 0);
}

static int decode_array(struct unread *from, const void **array, size_t *count)
{
	size_t padding = -(uintptr_t)from->data % 8;
	uint64_t mark = from->size >= padding + 8 ? load_u64(from->data + padding) : UINT64_MAX;

	if (mark > (from->size - MIN(padding, from->size)) / 8)
		return fail_protocol("an array that is cut short");
	*array = mark ? from->data + padding + 8 : NULL;
	*count = mark ? mark - 1 : 0;
	from->data += padding + 8 + *count * 8;
	from->size -= padding + 8 + *count * 8;
	return 0;
}

int options_encode(byte_vec *to, const struct rf_options *options)
{
	for (size_t i = 0; i < option_spec_count; i++) {
		struct phrase scratch;
		const char *value = option_format(options, &option_specs[i], &scratch);
		/* A replacement server must find the same file, wherever the trainer has moved. */
		scoped_free char *path = value && option_specs[i].may_be_path && !is_absolute(value)
						 ? realpath(value, NULL)
						 : NULL;

		if (value && (append_text(to, option_specs[i].name) < 0 ||
			      append_text(to, path ? path : value) < 0))
			return -ENOMEM;
	}
	if (append_text(to, "") < 0 ||
	    encode_array(to, options->indices_array, options->indices_count) < 0)
		return -ENOMEM;
	return encode_array(to, options->sample_weights_array, options->sample_weights_count);
}

int options_decode(struct unread *from, struct rf_options *options)
{
	const char *name, *value;
	int err;

	rf_options_init(options);
	while ((err = unread_text(from, &name)) == 0 && *name) {
		err = unread_text(from, &value) ?: rf_options_set(options, name, value);
		if (err < 0)
			break;
	}
	if (err == 0)
		err = decode_array(from, (const void **)&options->indices_array,
				   &options->indices_count);
	return err < 0 ? err
		       : decode_array(from, (const void **)&options->sample_weights_array,
				      &options->sample_weights_count);
}

int specs_encode(byte_vec *to, const char *const *specs, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (append_text(to, specs[i]) < 0)
			return -ENOMEM;
	return 0;
}

int specs_decode(struct unread *from, source_vec *sources, const struct opener *opener)
{
	while (from->size) {
		const char *spec;
		int err = unread_text(from, &spec) ?: sources_add_spec(sources, spec, opener);

		if (err < 0)
			return err;
	}
	return parts_add(sources, opener);
}

/* Between a source's name and path, and its images. */
struct wire_source {
	struct file_identity identity;
	uint64_t images_size;
	uint32_t spec;
	uint16_t is_listed, kind;
};

int sources_encode(byte_vec *to, const source_vec *sources)
{
	vec_each (source, sources) {
		struct wire_source rest = { source->identity, source->images.count, source->spec,
					    source->is_listed, source->kind };

		if (append_text(to, source->name) < 0 || append_text(to, source->path) < 0 ||
		    append_text(to, source->part ?: "") < 0 ||
		    append_text(to, source->secret ?: "") < 0 ||
		    bytes_append(to, &rest, sizeof(rest)) < 0 ||
		    bytes_append(to, source->images.at, source->images.count) < 0)
			return -ENOMEM;
	}
	return 0;
}

int sources_decode(struct unread *from, source_vec *sources)
{
	while (from->size) {
		struct wire_source rest;
		const char *name, *path, *part, *secret;
		struct source *source;

		if (unread_text(from, &name) < 0 || unread_text(from, &path) < 0 ||
		    unread_text(from, &part) < 0 || unread_text(from, &secret) < 0 ||
		    unread_value(from, &rest) < 0)
			return -EPROTO;
		if (!is_absolute(path) || (*part && !sources->count) ||
		    strlen(name) >= SOURCE_NAME_MAX || rest.images_size > from->size ||
		    (rest.images_size && from->data[rest.images_size - 1]))
			return fail_protocol("a source that isn't resolved");
		if (sources_add(sources, name, path) < 0)
			return -ENOMEM;
		source = &sources->at[sources->count - 1];
		if ((*part && !(source->part = strdup(part))) ||
		    (*secret && !(source->secret = strdup(secret))))
			return fail_no_memory();
		source->known = true;
		source->spec = rest.spec;
		source->is_listed = rest.is_listed;
		source->kind = MIN(rest.kind, FILE_OTHER);
		source->identity = rest.identity;
		if (bytes_append(&source->images, from->data, rest.images_size) < 0)
			return -ENOMEM;
		*from = (struct unread){ from->data + rest.images_size,
					 from->size - rest.images_size };
	}
	return 0;
}

void handoff_queue(struct channel *channel, const struct handoff *handoff)
{
	channel_queue(channel,
		      (struct outgoing){ MESSAGE_HANDED, handoff->sources.at,
					 handoff->sources.count * sizeof(struct handed_source) });
	vec_each (own, &handoff->fds) {
		int fd = fcntl(*own, F_DUPFD_CLOEXEC, 0);

		if (fd < 0)
			channel->queue_error = negative_errno();
		else
			channel_queue(channel,
				      (struct outgoing){ .type = MESSAGE_HANDED, .fd = &fd });
	}
}

int handoff_receive(struct handoff *handoff, struct message *message)
{
	int err = message->fd < 0 ? 0 : vec_push(&handoff->fds, take_fd(&message->fd));

	while (err == 0 && message->body.size) {
		struct handed_source source;

		err = unread_value(&message->body, &source) ?: vec_push(&handoff->sources, source);
	}
	return err;
}
