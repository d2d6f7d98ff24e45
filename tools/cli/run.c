#include "cli/run.h"

#include "base/cleanup.h"
#include "order/state.h"

struct run_limits run_limits = { .steps = UINT64_MAX };

static int read_state(const char *path, char text[4 * STATE_MAX])
{
	scoped_stream FILE *stream = fopen(path, "re");
	size_t size = stream ? fread(text, 1, 4 * STATE_MAX - 1, stream) : 0;

	text[size] = '\0';
	return !stream || ferror(stream) ? fail_errno("%s", path) : 0;
}

/* Saving over the last state is the usual thing, but a mistyped name mustn't cost anyone a file. */
static int open_state_output(struct output *output, const char *path)
{
	char old[4 * STATE_MAX];

	if (read_state(path, old) == 0 && *old &&
	    !(strstr(old, "\"cursor\"") && strstr(old, "\"fingerprint\"")))
		return fail(EEXIST, "%s exists, and isn't a resume state", path);
	return output_open(output, path, true);
}

int run_open(struct run *run, const struct invocation *invocation)
{
	struct rf_options options = invocation->options;
	char state[4 * STATE_MAX];
	int err = 0;

	*run = (struct run){ 0 };
	if (options.submit)
		return fail(EINVAL,
			    "submit is for programs that call rf_submit(); here, use --indices");
	if (run_limits.load_state) {
		err = read_state(run_limits.load_state, state);
		options.state = *state ? state : " ";
	}
	if (err == 0 && run_limits.save_state)
		err = open_state_output(&run->state, run_limits.save_state);
	if (err == 0 && run_limits.connects)
		return invocation->operands.count == 1
			       ? rf_connect(invocation->operands.at[0], &options, &run->loader)
			       : fail(EINVAL, "--connect takes one socket");
	return err < 0 ? err
		       : rf_open_sources(invocation->operands.at, invocation->operands.count,
					 &options, &run->loader);
}

static int save_state(struct run *run)
{
	const char *state;
	int err = rf_save_state(run->loader, 0, &state);

	if (err < 0)
		return err;
	/* The state would count batches that nobody got. */
	if (fflush(stdout) != 0 || ferror(stdout))
		return fail_errno("cannot write the output");
	fprintf(run->state.stream, "%s\n", state);
	return output_publish(&run->state);
}

int run_close(struct run *run, int result)
{
	int status = result < 0 ? report_failure() : EXIT_SUCCESS;

	if (run->loader && run->state.stream && save_state(run) < 0)
		status = report_failure();
	output_close(&run->state);
	rf_close(run->loader);
	return status;
}
