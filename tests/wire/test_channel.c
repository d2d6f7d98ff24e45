#include <sys/resource.h>
#include <sys/socket.h>

#include "base/os/memfd.h"
#include "support/child.h"
#include "support/files.h"
#include "support/test.h"
#include "wire/channel.h"

static void connect_pair(struct channel ends[2])
{
	int sockets[2];

	require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) == 0);
	/* A tuned machine's default is too large to fill. */
	require(setsockopt(sockets[0], SOL_SOCKET, SO_SNDBUF, &(int){ 8 * PACKET_MAX },
			   sizeof(int)) == 0);
	channel_init(&ends[0], sockets[0]);
	channel_init(&ends[1], sockets[1]);
}

static void close_pair(struct channel ends[2])
{
	channel_close(&ends[0]);
	channel_close(&ends[1]);
}

static void messages_keep_their_order_through_a_full_socket(void **state)
{
	enum {
		MESSAGES = 600,
		LARGEST = 40000
	};
	uint8_t *bytes = keep_until_test_ends(malloc(LARGEST));
	size_t descriptors = count_descriptors(getpid());
	struct channel ends[2];
	uint64_t received = 0;

	connect_pair(ends);
	for (uint64_t i = 0; i < MESSAGES; i++) {
		int fd = i % 50 == 1 ? memfd_make("test", i) : -1;
		size_t size = i % 50 ? i * 7 : LARGEST;

		fill_sample(bytes, size, i);
		channel_queue(&ends[0],
			      (struct outgoing){ MESSAGE_TICKET, &i, sizeof(i), bytes, size, &fd });
		assert_int_equal(fd, -1);
	}
	assert_int_equal(channel_flush(&ends[0]), -EAGAIN);
	while (channel_receive(&ends[1], false) > 0) {
		for (struct message *message; channel_next(&ends[1], &message) > 0; received++) {
			uint64_t number;

			assert_ok(unread_value(&message->body, &number));
			assert_int_equal(number, received);
			assert_int_equal(message->body.size, number % 50 ? number * 7 : LARGEST);
			fill_sample(bytes, message->body.size, number);
			assert_memory_equal(message->body.data, bytes, message->body.size);
			assert_int_equal(message->fd < 0 ? 0 : lseek(message->fd, 0, SEEK_END),
					 number % 50 == 1 ? number : 0);
		}
		channel_flush(&ends[0]);
	}
	assert_int_equal(received, MESSAGES);
	close_pair(ends);
	assert_int_equal(count_descriptors(getpid()), descriptors);
}

static void last_words_outlive_the_peer(void **state)
{
	struct channel ends[2];

	connect_pair(ends);
	for (int i = 0; i < 2; i++) {
		channel_queue(&ends[i], (struct outgoing){ .type = MESSAGE_PING });
		assert_ok(channel_flush(&ends[i]));
	}
	channel_close(&ends[0]);
	assert_int_equal(channel_receive(&ends[1], true), 1);
	assert_int_equal(channel_receive(&ends[1], true), -EPIPE);
	channel_queue(&ends[1], (struct outgoing){ .type = MESSAGE_PING });
	assert_int_equal(channel_flush(&ends[1]), -EPIPE);
	close_pair(ends);
}

static void malformed_packets_are_refused(void **state)
{
	const uint32_t too_long[4] = { MESSAGE_PING, 1000 };
	const uint32_t no_descriptor[4] = { MESSAGE_PING | 1 << 16 };
	struct message *message;
	struct channel ends[2];

	connect_pair(ends);
	require(write(ends[0].fd, too_long, 16) == 16 && channel_receive(&ends[1], true) == 1);
	assert_fails(channel_next(&ends[1], &message), EPROTO, "runs past its packet");
	require(write(ends[0].fd, too_long, 3) == 3 && channel_receive(&ends[1], true) == 1);
	assert_fails(channel_next(&ends[1], &message), EPROTO, "runs past its packet");
	require(write(ends[0].fd, no_descriptor, 16) == 16 && channel_receive(&ends[1], true) == 1);
	assert_fails(channel_next(&ends[1], &message), EPROTO, "lacks its descriptor");
	require(write(ends[0].fd, keep_until_test_ends(calloc(2, PACKET_MAX)), 2 * PACKET_MAX) > 0);
	assert_fails(channel_receive(&ends[1], true), EPROTO, "oversized");
	close_pair(ends);
}

static void a_descriptor_lost_to_the_limit_is_reported(void **state)
{
	in_child {
		int fd = memfd_make("test", 1);
		struct channel ends[2];

		connect_pair(ends);
		channel_queue(&ends[0], (struct outgoing){ .type = MESSAGE_READY, .fd = &fd });
		assert_ok(channel_flush(&ends[0]));
		require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, 3 }) == 0);
		assert_fails(channel_receive(&ends[1], true), EMFILE, "ulimit -n");
	}
}

TEST_MAIN(TEST(messages_keep_their_order_through_a_full_socket), TEST(last_words_outlive_the_peer),
	  TEST(malformed_packets_are_refused), TEST(a_descriptor_lost_to_the_limit_is_reported))
