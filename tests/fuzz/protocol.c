/*
 * The server and the client, each with the input for its peers. A part is a packet: a byte of
 * flags, a message's type, and its body. No process is started.
 */
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "base/os/spawn.h"
#include "batch/view.h"
#include "fuzz/fuzz.h"
#include "server/supervise.h"
#include "wire/opening.h"

#define WORKERS 2

static int make_memfd(const struct fuzz_part *content, bool sealed)
{
	int fd = memfd_make("fuzz", 0);

	check(fd >= 0 && write_fully(fd, content->data, content->size) == 0);
	check(!sealed || memfd_seal(fd, SEALS_FROZEN | F_SEAL_FUTURE_WRITE) == 0);
	return fd;
}

/* Returns the part after those that it used. */
static const struct fuzz_part *send_part(int socket, const struct fuzz_part *part)
{
	uint8_t flags = part->size >= 2 ? part->data[0] : 0;
	size_t size = part->size >= 2 ? part->size - 2 : 0;
	bool has_fd = flags & WITH_FD && part[1].data;
	scoped_fd int fd = has_fd ? make_memfd(part + 1, !(flags & UNSEALED)) : -1;
	uint16_t frame[8] = { part->size >= 2 ? part->data[1] : MESSAGE_PING,
			      has_fd + 2 * !!(flags & SPILLED), (uint16_t)size };
	struct iovec pieces[] = { { frame, flags & UNFRAMED ? 0 : sizeof(frame) },
				  { part->data + part->size - size, size },
				  { &(uint64_t){ 0 }, flags & UNFRAMED ? 0 : -size % 8 } };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fd))];
	} rights = { { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS } };

	memcpy(rights.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	sendmsg(socket,
		&(struct msghdr){ .msg_iov = pieces,
				  .msg_iovlen = ARRAY_SIZE(pieces),
				  .msg_control = has_fd ? &rights : NULL,
				  .msg_controllen = has_fd ? sizeof(rights) : 0 },
		MSG_DONTWAIT | MSG_NOSIGNAL);
	return part + 1 + has_fd;
}

static int connect_to(int *theirs)
{
	int sockets[2];

	check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0);
	*theirs = sockets[1];
	return sockets[0];
}

/* No process can have this number, and signals to an eventfd go nowhere. */
WRAP(pid_t, fork, void)
{
	return INT_MAX;
}

WRAP(int, process_open, pid_t pid)
{
	return eventfd(0, EFD_CLOEXEC);
}

/* The first part is the end of an OPEN message, though the sources that it names aren't read. */
static int open_workload(struct server *server, const struct fuzz_part *part)
{
	scoped(sources_free) source_vec sources = { 0 };
	struct unread body = { part->data, part->size };
	struct rf_options options;
	struct opener opener = { &options, server->log };
	int err = options_decode(&body, &options);

	if (err < 0 || (err = sources_decode(&body, &sources)) < 0)
		return err;
	sources_free(&sources);
	tame(&options);
	options.workers = WORKERS;
	server->limits = stall_limits_from(options.stall_timeout);
	check(remote_open(&options, &server->remote) == 0);
	check(sources_resolve(&sources, (const char *[]){ "lists.jsonl" }, 1, &opener) == 0);
	return workload_open(&server->workload, &sources, &opener, 1);
}

static void serve(struct server *server, const struct fuzz_part *part, int *sockets)
{
	struct peer *peers[1 + WORKERS] = { &server->consumer.peer };
	int err = 0;

	server->slot_table.typical = workload_slot_size(&server->workload,
							server->workload.first_batch_bytes,
							(uint64_t)server->workload.options.memory);
	throttle_start(server);
	check(pool_start(server) == 0);
	for (size_t i = 1; i <= WORKERS; i++) {
		peers[i] = &server->pool.entries.at[i - 1].worker->peer;
		peer_close(peers[i], server->epoll);
		peers[i]->channel.fd = connect_to(&sockets[i]);
	}
	while (err == 0 && part->data) {
		size_t sender = part->size ? (*part->data & SENDER) % ARRAY_SIZE(peers) : 0;

		part = send_part(sockets[sender], part);
		err = peers[sender]->channel.fd < 0 ? 0 : peer_receive(server, peers[sender]);
		if (err < 0 && sender)
			supervise_hang_up(server, (struct worker *)peers[sender], err);
		if (err == 0 || sender)
			err = schedule_advance(server);
	}
}

void fuzz_server(const struct fuzz_target *target, struct fuzz_part *parts)
{
	struct server server = { .epoll = epoll_create1(EPOLL_CLOEXEC),
				 .log = { consumer_log, &server.consumer } };
	int sockets[1 + WORKERS];

	memset(sockets, -1, sizeof(sockets));
	consumer_init(&server.consumer, connect_to(&sockets[0]));
	if (open_workload(&server, parts) == 0) {
		check(watch_open(&server.watch, RF_BPF_OFF, &server.workload.host) == 0);
		serve(&server, parts + 1, sockets);
		watch_close(&server.watch);
	}
	channel_close(&server.consumer.peer.channel);
	slot_table_free(&server.slot_table);
	pool_reap(&server.pool, 0);
	schedule_free(&server.schedule);
	workload_close(&server.workload);
	remote_close(&server.remote);
	close_fd(&server.epoll);
	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
		close_fd(&sockets[i]);
}

static const struct fuzz_part *script;
static int script_socket = -1;

WRAP(int, locate_server, char *path)
{
	*path = '\0';
	return 0;
}

/* A server that has said all that it will. An empty part ends it, and the next begins another. */
WRAP(int, server_spawn, const char *executable, const char *subcommand,
     struct server_process *process)
{
	int socket;

	if (!script->data)
		return fail(ECHILD, "the input has ended");
	close_fd(&script_socket);
	socket = connect_to(&script_socket);
	while (script->size)
		script = send_part(script_socket, script);
	script += script->data != NULL;
	shutdown(script_socket, SHUT_WR);
	return socket;
}

/* A ragged field's offsets are left alone: the worker can rewrite them after any check. */
static void touch_batch(const struct rf_batch *batch)
{
	size_t samples = rf_batch_size(batch);

	for (size_t i = 0; i < rf_batch_field_count(batch); i++) {
		const struct rf_field *field = rf_batch_field_at(batch, i);
		size_t size;
		const void *last;

		check(rf_batch_field(batch, field->name) && rf_dtype_name(field->dtype));
		touch(field->data, field->bytes);
		if (field->offsets) {
			touch(field->offsets, samples * sizeof(uint64_t));
			touch(field->lengths, samples * sizeof(uint64_t));
			check(!field->ndim);
		} else {
			last = rf_field_sample(field, samples - 1, &size);
			touch(last, size);
		}
	}
	touch(batch->notes, batch->notes_size);
}

/* The first part's bytes have a bit for each turn: to keep the batch a while, and to seek first. */
void fuzz_client(const struct fuzz_target *target, struct fuzz_part *parts)
{
	uint8_t keeps = parts->size ? *parts->data : 0;
	uint8_t seeks = parts->size > 1 ? parts->data[1] : 0;
	const char *state;
	struct rf_batch *held[4] = { 0 }, *batch;
	struct rf_options options;
	struct rf_loader *loader = NULL;
	int result;

	script = parts + 1;
	rf_options_init(&options);
	options.log = touch_line;
	result = rf_open("text.txt", &options, &loader);
	for (unsigned i = 0; i < MAX_PARTS && (result >= 0 || result == -ENOBUFS) && loader; i++) {
		if (seeks >> i % 8 & 1)
			rf_seek_epoch(loader, i);
		if (rf_save_state(loader, i % 2, &state) == 0)
			touch_line(NULL, RF_LOG_INFO, state);
		result = rf_next(loader, &batch);
		touch_line(NULL, RF_LOG_INFO, rf_loader_stats(loader)->engine_reason);
		rf_batch_release(take(held[i % ARRAY_SIZE(held)]));
		if (result <= 0)
			continue;
		touch_batch(batch);
		if (keeps >> i % 8 & 1)
			held[i % ARRAY_SIZE(held)] = batch;
		else
			rf_batch_release(batch);
	}
	rf_close(loader);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		rf_batch_release(held[i]);
	close_fd(&script_socket);
}

void fuzz_view(const struct fuzz_target *target, struct fuzz_part *parts)
{
	struct rf_batch batch = { 0 };

	for (; parts->data; parts++)
		if (view_load(&batch, parts->data, parts->size) == 0)
			touch_batch(&batch);
	view_free(&batch);
}
