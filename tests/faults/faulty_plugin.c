/* Misbehaves on one sample, as its arguments say: "crash 7", "stall 7", "refuse 7". */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ringfeed_plugin.h>

static int faulty_open(struct rf_plugin_setup *setup, void **state)
{
	if (strcmp(setup->args, "closed") == 0) {
		snprintf(setup->error, sizeof(setup->error), "not today");
		return -EACCES;
	}
	if (strncmp(setup->args, "add=", 4) == 0)
		return setup->add_field(setup, setup->args + 4, RF_INT64, 0, NULL);
	*state = strdup(setup->args);
	return *state ? setup->add_field(setup, "key", RF_UINT64, 1, (uint64_t[]){ 2 }) : -ENOMEM;
}

/* Adds a byte to the file that PLUGIN_CALLS names. */
static void count_call(void)
{
	const char *path = getenv("PLUGIN_CALLS");
	FILE *stream = path ? fopen(path, "ae") : NULL;

	if (stream) {
		fputc('.', stream);
		fclose(stream);
	}
}

static int faulty_transform(void *state, struct rf_plugin_sample *sample)
{
	struct rf_plugin_value *image = sample->find(sample, "image");
	const char *number = strchr(state, ' ');

	count_call();
	*(uint64_t *)sample->find(sample, "key")->data = sample->key;
	if (sample->find(sample, "label.length"))
		return -EEXIST;
	if (!number || sample->index != strtol(number, NULL, 10))
		return 0;
	if (strncmp(state, "crash", 5) == 0)
		abort();
	while (strncmp(state, "stall", 5) == 0)
		pause();
	if (strncmp(state, "refuse", 6) == 0) {
		snprintf(sample->error, sizeof(sample->error), "it is ugly");
		return -EBADMSG;
	}
	if (strncmp(state, "move", 4) == 0)
		image->data = state;
	image->bytes = strncmp(state, "grow", 4) == 0 ? image->bytes + 1 : 2;
	return 0;
}

const struct rf_plugin ringfeed_plugin = { RF_PLUGIN_VERSION, faulty_open, faulty_transform, free };
