/* Who may reach a shared server, and what a client that breaks the protocol can do to it. */
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "order/permutation.h"
#include "share/listener.h"
#include "support/sharing.h"
#include "wire/address.h"
#include "wire/opening.h"

#define ORDER "batch_size=10"

/* Numbers that need no entry in the system's lists. */
#define OWNER 61001
#define STRANGER 61002
#define TEAM 61003

static struct records records = { .count = 100, .least = 3000 };

static pid_t start(const char *settings)
{
	write_records(&records, "a");
	return share_start(&records, text(ORDER " workers=1 %s", settings));
}

static void a_stale_socket_is_replaced_and_nothing_else(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = trainer_join(&records, share_socket(), ORDER, "");
	struct outcome second = ringfeed("serve a.rec --socket feed.sock");
	struct stat status;

	assert_int_equal(second.status, 1);
	assert_contains(second.err, "in use by a live server");
	trainer_run(trainer, 20);
	assert_int_equal(trainer->stats->server_restarts, 0);
	rf_close(trainer->loader);
	child_kill(broker);
	require(stat(share_socket(), &status) == 0);
	assert_int_equal(status.st_mode, S_IFSOCK | 0600);
	share_stop(share_start(&records, ""));

	write_text("notes", "mine");
	assert_contains(ringfeed("serve a.rec --socket notes").err, "isn't a socket");
	assert_string_equal(read_text(scratch("notes")), "mine");
	assert_contains(ringfeed("serve a.rec --socket b --group no-such-group").err, "no group");
}

static void a_path_may_be_longer_than_an_address(void **state)
{
	const char *path = text("%s/feed.sock", scratch(text("%0200d", 0)));
	struct listener listener;

	require(mkdir(scratch(text("%0200d", 0)), 0700) == 0);
	assert_ok(listener_open(&listener, path, NULL));
	assert_fails(listener_open(&(struct listener){ 0 }, path, NULL), EADDRINUSE, "live server");
	listener_close(&listener);
	assert_int_equal(access(path, F_OK), -1);
}

/* In a child, which then works in the scratch folder, since it may not reach that by its path. */
static void become(uid_t user, gid_t also_in)
{
	require(chmod(scratch(""), 0777) == 0 && chdir(scratch("")) == 0);
	if (setgroups(1, &also_in) < 0 || setgid(user) < 0 || setuid(user) < 0)
		skip_because("it takes root to act as other users");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void try_joining_as(uid_t user, gid_t also_in, int code, const char *needle)
{
	struct rf_loader *loader;
	struct rf_batch *batch;

	in_child {
		become(user, also_in);
		if (code) {
			assert_fails(rf_connect("feed.sock", NULL, &loader), code, needle);
		} else {
			assert_ok(rf_connect("feed.sock", NULL, &loader));
			assert_int_equal(rf_next(loader, &batch), 1);
			check_batch_content(batch, &records);
		}
	}
}

static void only_the_owner_and_the_group_may_connect(void **state)
{
	pid_t broker;

	in_child
		become(STRANGER, TEAM);
	broker = start("");
	try_joining_as(STRANGER, TEAM, EACCES, "Permission denied");
	require(chmod(share_socket(), 0666) == 0);
	try_joining_as(STRANGER, TEAM, EACCES, "is only for user 0; see --group");
	share_stop(broker);

	broker = start(text("group=%d", TEAM));
	try_joining_as(STRANGER, TEAM, 0, NULL);
	try_joining_as(STRANGER, STRANGER, EACCES, "Permission denied");
	require(chmod(share_socket(), 0666) == 0);
	try_joining_as(STRANGER, STRANGER, EACCES, "and its group");
	share_stop(broker);
}

static bool refuse_to_wait(void *unused)
{
	return true;
}

/* Nobody answers at this listener, so a client that trusts it gets as far as waiting. */
static void a_client_checks_whose_server_it_is(void **state)
{
	struct rf_options options = options_from("bpf=auto");
	bool has_group = *state;
	struct rf_loader *loader;
	struct listener listener;

	options.cancel_open = refuse_to_wait;
	in_child
		become(OWNER, TEAM);
	in_child {
		pid_t owner = child_fork();

		if (owner == 0) {
			become(OWNER, TEAM);
			assert_ok(listener_open(&listener, "feed.sock",
						has_group ? text("%d", TEAM) : NULL));
			require(has_group || chmod("feed.sock", 0666) == 0);
			raise(SIGSTOP);
		}
		require(waitpid(owner, NULL, WUNTRACED) == owner);
		in_child {
			become(STRANGER, TEAM);
			assert_fails(rf_connect("feed.sock", &options, &loader),
				     has_group ? EINTR : EACCES,
				     has_group ? "cancelled" : "is served by user 61001");
		}
	}
}

static void open_channel(struct channel *channel, int greetings)
{
	int socket = address_connect(share_socket());
	struct wire_start start = { .generation = 1, .joins = true };
	struct wire_join join = { 0 };

	assert_ok(socket);
	channel_init(channel, socket);
	if (greetings > 0)
		hello_queue(channel);
	if (greetings > 1)
		channel_queue_value(channel, MESSAGE_JOIN, join);
	if (greetings > 2)
		channel_queue_value(channel, MESSAGE_START, start);
}

static bool has_hung_up(const struct channel *channel, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = channel->fd }, 1, timeout_ms) > 0;
}

/* It may be put in step with the trainer, so that has to keep going. */
static void await_drop(struct channel *channel, struct trainer *trainer)
{
	struct rf_batch *batch;

	while (!has_hung_up(channel, 0)) {
		channel_flush(channel);
		if (trainer_try_next(trainer, &batch, 10) > 0)
			rf_batch_release(batch);
	}
	channel_close(channel);
}

static void malformed_clients_harm_nobody(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = trainer_join(&records, share_socket(), ORDER, "");
	size_t descriptors;

	trainer_run(trainer, 100);
	descriptors = count_descriptors(broker);
	for (uint64_t round = 0; round < 400; round++) {
		uint64_t body[sizeof(struct wire_start) / 8];
		struct channel channel;

		open_channel(&channel, (int)(round % 4));
		for (size_t i = 0; i < ARRAY_SIZE(body); i++)
			body[i] = key_derive(round, i) >> key_derive(round, 99) % 64;
		channel_queue(&channel,
			      (struct outgoing){ (enum message_type)(round / 4 % 32), body,
						 round % 3 ? sizeof(body) : round % 13 });
		channel_queue(&channel, (struct outgoing){ .type = MESSAGE_OPEN });
		await_drop(&channel, trainer);
	}
	trainer_run(trainer, 100);
	assert_int_equal(trainer->stats->server_restarts, 0);
	assert_in_range(count_descriptors(broker), 0, descriptors + 32);
	rf_close(trainer->loader);
	share_stop(broker);
}

static void a_client_that_floods_is_dropped(void **state)
{
	pid_t broker = start("");
	struct trainer *trainer = trainer_join(&records, share_socket(), ORDER, "");
	struct wire_start start = { .finds_epoch = true, .at.epoch = 1000 };
	struct channel channel;

	open_channel(&channel, 2);
	for (int i = 0; i < 100000; i++)
		channel_queue(&channel, (struct outgoing){ .type = MESSAGE_PING });
	await_drop(&channel, trainer);
	assert_contains(share_log(), "answers that it doesn't read");

	open_channel(&channel, 2);
	while (++start.generation < 10000)
		channel_queue_value(&channel, MESSAGE_START, start);
	await_drop(&channel, trainer);
	assert_contains(share_log(), "moves the shared cursor too often");
	trainer_run(trainer, 100);
	rf_close(trainer->loader);
	share_stop(broker);
}

/* It takes every batch, so that it never lags, and gives none back. */
static void a_client_beyond_its_quota_is_dropped(void **state)
{
	pid_t broker = start("consumers=2 max_held=3 lag=2 patience=1");
	struct trainer *trainer = trainer_join(&records, share_socket(), ORDER, "");
	struct channel channel;
	struct message *message;
	uint64_t taken = 0;

	open_channel(&channel, 3);
	while (channel_flush(&channel) == 0 && taken < 5) {
		await(channel_receive(&channel, false) > 0);
		require(channel_next(&channel, &message) > 0);
		if (message->type == MESSAGE_READY) {
			taken++;
			channel_queue_value(&channel, MESSAGE_TAKEN, taken);
			trainer_run(trainer, 1);
		}
	}
	await_drop(&channel, trainer);
	assert_contains(share_log(), "kept the others waiting");
	trainer_run(trainer, 100);
	rf_close(trainer->loader);
	share_stop(broker);
}

TEST_MAIN(TEST(a_stale_socket_is_replaced_and_nothing_else),
	  TEST(a_path_may_be_longer_than_an_address),
	  TEST(only_the_owner_and_the_group_may_connect),
	  TEST_WITH(a_client_checks_whose_server_it_is, "a stranger's", false),
	  TEST_WITH(a_client_checks_whose_server_it_is, "a teammate's", true),
	  TEST(malformed_clients_harm_nobody), TEST(a_client_that_floods_is_dropped),
	  TEST(a_client_beyond_its_quota_is_dropped))
