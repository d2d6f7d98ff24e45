#include "support/fault.h"

static const char *turns_folder;

void plant_fault(const char *kind, int64_t sample, int times)
{
	turns_folder = mkdtemp((char *)scratch("turns-XXXXXX"));
	require(turns_folder);
	setenv("RINGFEED_SERVER", built("tests/faults/faulty_server"), true);
	setenv("FAULT", text("%s %ld %d %s", kind, sample, times, turns_folder), true);
}

pid_t fault_victim(int turn)
{
	char pid[16] = "";

	if (readlink(text("%s/%d", turns_folder, turn), pid, sizeof(pid) - 1) < 0)
		return 0;
	return (pid_t)strtol(pid, NULL, 10);
}

static void take_what_is_ready(struct trainer *trainer)
{
	struct rf_batch *batch = NULL;
	int result = trainer_try_next(trainer, &batch, 1);

	if (result < 0 && result != -EAGAIN && result != -EINTR)
		fail_test("%s", rf_last_error());
	rf_batch_release(batch);
}

pid_t await_fault(struct trainer *trainer, int turn)
{
	await((take_what_is_ready(trainer), fault_victim(turn)));
	return fault_victim(turn);
}
