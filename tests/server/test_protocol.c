/* A real server and its workers, driven by a client that speaks the protocol by hand. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/os/spawn.h"
#include "batch/slot.h"
#include "batch/view.h"
#include "support/trainer.h"
#include "wire/opening.h"

struct client {
	struct records records;
	struct server_process server;
	struct channel channel;
	uint64_t taken;
	struct {
		uint64_t slot;
		int fd;
	} slots[256];
	size_t slot_count;
};

static void send_now(struct client *client, struct outgoing message)
{
	channel_queue(&client->channel, message);
	assert_ok(channel_flush(&client->channel));
}

static void send_number(struct client *client, enum message_type type, uint64_t number)
{
	send_now(client, (struct outgoing){ type, &number, sizeof(number) });
}

/* Skips what only informs, and answers RETIRE. */
static struct message *receive(struct client *client)
{
	for (;;) {
		struct message *message;

		require(channel_has_unread(&client->channel) ||
			channel_receive(&client->channel, true) == 1);
		require(channel_next(&client->channel, &message) == 1);
		if (message->type == MESSAGE_RETIRE)
			send_number(client, MESSAGE_UNMAPPED, load_u64(message->body.data));
		else if (message->type != MESSAGE_LOG && message->type != MESSAGE_OPENING &&
			 message->type != MESSAGE_WATCHING && message->type != MESSAGE_STARTED)
			return message;
	}
}

static void expect_failure(struct client *client, int code, const char *needle)
{
	struct message *message = receive(client);
	struct wire_failed failed;

	assert_int_equal(message->type, MESSAGE_FAILED);
	assert_ok(unread_value(&message->body, &failed));
	assert_int_equal(failed.error, -code);
	assert_contains((const char *)message->body.data, needle);
	if (failed.generation)
		send_number(client, MESSAGE_TAKEN, ++client->taken);
}

static struct client *spawn_server(void)
{
	struct client *client = keep_until_test_ends(calloc(1, sizeof(*client)));
	int socket = server_spawn(built("ringfeed"), SERVER_SUBCOMMAND, &client->server);

	assert_ok(socket);
	channel_init(&client->channel, socket);
	return client;
}

static struct client *open_client(const char *settings, uint64_t server_number)
{
	struct rf_options options = options_from(settings);
	struct wire_open open = { .server_number = server_number };
	scoped(bytes_free) byte_vec tail = { 0 };
	struct client *client = spawn_server();

	client->records = (struct records){ .count = 100, .least = 1000 };
	write_records(&client->records, "a");
	assert_ok(options_encode(&tail, &options));
	assert_ok(specs_encode(&tail, &client->records.path, 1));
	hello_queue(&client->channel);
	send_now(client,
		 (struct outgoing){ MESSAGE_OPEN, &open, sizeof(open), tail.at, tail.count });
	assert_ok(hello_check(receive(client)));
	assert_int_equal(receive(client)->type, MESSAGE_OPENED);
	return client;
}

static void close_client(struct client *client)
{
	shutdown(client->channel.fd, SHUT_RDWR);
	assert_int_equal(server_reap(&client->server, now_ns() + PATIENCE), 0);
	channel_close(&client->channel);
	for (size_t i = 0; i < client->slot_count; i++)
		close(client->slots[i].fd);
}

static void start(struct client *client, struct wire_start start)
{
	send_now(client, (struct outgoing){ MESSAGE_START, &start, sizeof(start) });
}

static void submit(struct client *client, enum ticket_kind kind, int worker, const void *payload,
		   size_t size)
{
	struct wire_ticket ticket = {
		.generation = 1, .kind = kind, .worker = worker, .at.cursor = 50
	};

	send_now(client,
		 (struct outgoing){ MESSAGE_SUBMIT, &ticket, sizeof(ticket), payload, size });
}

static int slot_fd(const struct client *client, uint64_t slot)
{
	for (size_t i = 0; i < client->slot_count; i++)
		if (client->slots[i].slot == slot)
			return client->slots[i].fd;
	return -1;
}

static struct wire_ready take_ready(struct client *client)
{
	struct message *message = receive(client);
	struct wire_ready ready;

	assert_int_equal(message->type, MESSAGE_READY);
	assert_ok(unread_value(&message->body, &ready));
	/* A descriptor travels once. */
	assert_int_equal(message->fd >= 0, slot_fd(client, ready.slot) < 0);
	if (message->fd >= 0) {
		require(client->slot_count < ARRAY_SIZE(client->slots));
		client->slots[client->slot_count].slot = ready.slot;
		client->slots[client->slot_count++].fd = take_fd(&message->fd);
	}
	send_number(client, MESSAGE_TAKEN, ++client->taken);
	return ready;
}

static void check_slot(struct client *client, uint64_t slot, const int64_t *indices, size_t count)
{
	struct rf_batch batch = { 0 };
	const uint8_t *memory;
	uint64_t size;

	assert_ok(slot_mmap(slot_fd(client, slot), RF_SEAL_RECYCLE, false, &memory, &size));
	assert_ok(view_load(&batch, memory, size));
	assert_int_equal(rf_batch_size(&batch), count);
	assert_memory_equal(rf_batch_field(&batch, "__index__")->data, indices,
			    count * sizeof(*indices));
	check_batch_content(&batch, &client->records);
	view_free(&batch);
	munmap((void *)memory, size);
}

static void a_ragged_field_with_a_shape_is_refused(void **state)
{
	struct {
		struct layout_header header;
		struct layout_field field;
	} memory = { { .samples = 1, .field_count = 1 }, { "a", RF_UINT8, .offsets_at = 8 } };
	scoped(view_free) struct rf_batch batch = { 0 };

	assert_ok(view_load(&batch, (const uint8_t *)&memory, sizeof(memory)));
	memory.field.ndim = 1;
	assert_fails(view_load(&batch, (const uint8_t *)&memory, sizeof(memory)), EPROTO,
		     "malformed");
}

/* A command that sends this message, as a packet of its own, to a server's client. */
static const char *saying(uint16_t type, const void *body, size_t size)
{
	uint16_t frame[8] = { type, 0, (uint16_t)size };
	scoped_stream FILE *stream = create_file(text("%u", type));

	fwrite(frame, sizeof(frame), 1, stream);
	fwrite(body, size, 1, stream);
	return text("cat '%s' >&%d\n", scratch(text("%u", type)), SERVER_SOCKET_FD);
}

static void a_batch_before_its_start_is_answered_is_refused(void **state)
{
	const struct wire_hello hello = { PROTOCOL_MAGIC, PROTOCOL_VERSION };
	const struct wire_opened opened = { .samples = 1, .workers = 1, .memory_budget = MIB };
	const struct wire_ready ready = { .generation = 1 };
	const char *script = write_text(
		"server", text("#!/bin/sh\n%s%s%sexec cat <&%d >/dev/null\n",
			       saying(MESSAGE_HELLO, &hello, sizeof(hello)),
			       saying(MESSAGE_OPENED, &opened, sizeof(opened)),
			       saying(MESSAGE_READY, &ready, sizeof(ready)), SERVER_SOCKET_FD));
	struct rf_loader *loader;

	require(chmod(script, 0700) == 0);
	in_child {
		setenv("RINGFEED_SERVER", script, 1);
		assert_fails(rf_open("a", NULL, &loader), EPROTO, "hasn't begun");
	}
}

static void assert_unwritable(int fd)
{
	void *memory = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);

	assert_int_equal(pwrite(fd, "x", 1, 0), -1);
	assert_ptr_equal(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
	assert_int_equal(ftruncate(fd, 0), -1);
	assert_int_equal(ftruncate(fd, GIB), -1);
	assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
	if (memory != MAP_FAILED) {
		assert_int_equal(mprotect(memory, 4096, PROT_READ | PROT_WRITE), -1);
		assert_int_equal(madvise(memory, 4096, MADV_REMOVE), -1);
		munmap(memory, 4096);
	}
}

static void a_consumer_cannot_change_a_slot(void **state)
{
	struct client *client = open_client(text("batch_size=8 seal=%s", (const char *)*state), 0);
	scoped_fd int reopened = -1;
	int fd;

	start(client, (struct wire_start){ .generation = 1 });
	fd = slot_fd(client, take_ready(client).slot);
	assert_unwritable(fd);
	/* Anyone can reopen it for writing, so it must be the seals that refuse. */
	reopened = open(text("/proc/self/fd/%d", fd), O_RDWR | O_CLOEXEC);
	require(reopened >= 0);
	assert_unwritable(reopened);
	assert_int_equal((fcntl(fd, F_GET_SEALS) & F_SEAL_WRITE) != 0, same_text(*state, "strict"));
	close_client(client);
}

static void an_unsealed_slot_is_refused(void **state)
{
	scoped_fd int fd = memfd_create("unsealed", MFD_ALLOW_SEALING | MFD_CLOEXEC);
	const uint8_t *memory;
	uint64_t size;

	require(fd >= 0 && ftruncate(fd, 4096) == 0);
	assert_fails(slot_mmap(fd, RF_SEAL_RECYCLE, false, &memory, &size), EPROTO, "isn't sealed");
}

static void submitted_tickets_of_every_kind_are_answered_in_order(void **state)
{
	enum {
		MANY = 5000
	};
	struct client *client = open_client("batch_size=2 workers=2", 0);
	int64_t *many = keep_until_test_ends(calloc(MANY, sizeof(*many)));
	const int64_t few[] = { 99, 0, 99 };

	for (int i = 0; i < MANY; i++)
		many[i] = i * 7 % 100;
	start(client, (struct wire_start){ .generation = 1, .submitted = true });
	submit(client, TICKET_INDICES, ANY_WORKER, many, MANY * sizeof(*many));
	submit(client, TICKET_OPAQUE, 1, many, 30000);
	submit(client, TICKET_INDICES, 0, &(int64_t){ 100 }, sizeof(int64_t));
	submit(client, TICKET_INDICES, 1, few, sizeof(few));
	submit(client, TICKET_POSITION, ANY_WORKER, NULL, 0);
	check_slot(client, take_ready(client).slot, many, MANY);
	expect_failure(client, ENOTSUP, "not 30000 opaque bytes");
	expect_failure(client, ERANGE, "no sample 100 in a dataset of 100");
	check_slot(client, take_ready(client).slot, few, 3);
	check_slot(client, take_ready(client).slot, (int64_t[]){ 50, 51 }, 2);
	close_client(client);
}

static void a_pinned_ticket_waits_for_its_worker(void **state)
{
	struct client *client = open_client("workers=2", 0);
	struct pids workers = children_of(client->server.pid);

	require(workers.count == 2 && signal_child_of(client->server.pid, workers.at[0], SIGSTOP));
	start(client, (struct wire_start){ .generation = 1, .submitted = true });
	/* Unpinned, some of these would go to the stopped worker and never come back. */
	for (int64_t i = 0; i < 4; i++)
		submit(client, TICKET_INDICES, 1, &i, sizeof(i));
	for (int64_t i = 0; i < 4; i++)
		check_slot(client, take_ready(client).slot, &i, 1);
	close_client(client);
}

static void a_new_generation_abandons_the_old(void **state)
{
	struct client *client = open_client("batch_size=2 workers=2 prefetch=8", 0);

	for (uint32_t generation = 1; generation < 40; generation++) {
		struct wire_ready ready;

		start(client, (struct wire_start){ generation, .at = { 5, generation,
								       (int64_t)2 * generation } });
		while ((ready = take_ready(client)).generation != generation)
			send_number(client, MESSAGE_RELEASE, ready.slot);
		assert_int_equal(ready.at.step, generation);
		check_slot(client, ready.slot,
			   (int64_t[]){ (int64_t)2 * generation, 2 * generation + 1 }, 2);
		send_number(client, MESSAGE_RELEASE, ready.slot);
	}
	close_client(client);
}

static void slot_ids_differ_between_servers(void **state)
{
	uint64_t slots[2];

	for (uint64_t number = 0; number < 2; number++) {
		struct client *client = open_client("workers=1", number);

		start(client, (struct wire_start){ .generation = 1 });
		slots[number] = take_ready(client).slot;
		close_client(client);
	}
	assert_int_not_equal(slots[0], slots[1]);
}

static void a_later_batch_is_revoked_to_fit_the_oldest(void **state)
{
	struct client *client = open_client("batch_size=10 workers=2 prefetch=4 memory=128K", 0);
	struct pids workers = children_of(client->server.pid);
	int64_t indices[100];
	uint64_t slot;

	for (int i = 0; i < 100; i++)
		indices[i] = i;
	start(client, (struct wire_start){ .generation = 1, .submitted = true });
	/* Each worker gets a slot, so that the later tickets run without asking. */
	for (int worker = 0; worker < 2; worker++) {
		submit(client, TICKET_INDICES, worker, indices,
		       (worker ? 60 : 10) * sizeof(*indices));
		send_number(client, MESSAGE_RELEASE, take_ready(client).slot);
	}
	require(signal_child_of(client->server.pid, workers.at[0], SIGSTOP));
	submit(client, TICKET_INDICES, 0, indices, sizeof(indices));
	submit(client, TICKET_INDICES, 1, indices + 40, 60 * sizeof(*indices));
	send_now(client, (struct outgoing){ .type = MESSAGE_PING });
	assert_int_equal(receive(client)->type, MESSAGE_PONG);
	require(signal_child_of(client->server.pid, workers.at[0], SIGCONT));

	slot = take_ready(client).slot;
	check_slot(client, slot, indices, 100);
	assert_int_equal(receive(client)->type, MESSAGE_STARVED);
	send_number(client, MESSAGE_RELEASE, slot);
	check_slot(client, take_ready(client).slot, indices + 40, 60);
	close_client(client);
}

static void another_version_is_refused(void **state)
{
	struct wire_hello hello = { PROTOCOL_MAGIC, PROTOCOL_VERSION + 1 };
	struct client *client = spawn_server();

	send_now(client, (struct outgoing){ MESSAGE_HELLO, &hello, sizeof(hello) });
	assert_ok(hello_check(receive(client)));
	expect_failure(client, EPROTONOSUPPORT,
		       text("it speaks protocol %d", PROTOCOL_VERSION + 1));
	close_client(client);
}

static void a_release_of_what_isnt_held_ends_the_session(void **state)
{
	struct client *client = open_client("workers=1", 0);

	send_number(client, MESSAGE_RELEASE, 1);
	expect_failure(client, EPROTO, "a slot that it doesn't hold");
	close_client(client);
}

TEST_MAIN(TEST_WITH(a_consumer_cannot_change_a_slot, "recycle", "recycle"),
	  TEST_WITH(a_consumer_cannot_change_a_slot, "strict", "strict"),
	  TEST(an_unsealed_slot_is_refused), TEST(a_batch_before_its_start_is_answered_is_refused),
	  TEST(a_ragged_field_with_a_shape_is_refused),
	  TEST(submitted_tickets_of_every_kind_are_answered_in_order),
	  TEST(a_pinned_ticket_waits_for_its_worker), TEST(a_new_generation_abandons_the_old),
	  TEST(slot_ids_differ_between_servers), TEST(a_later_batch_is_revoked_to_fit_the_oldest),
	  TEST(another_version_is_refused), TEST(a_release_of_what_isnt_held_ends_the_session))
