#include "support/sharing.h"

#include <fcntl.h>
#include <signal.h>

#include "base/cleanup.h"
#include "wire/address.h"

const char *share_socket(void)
{
	return scratch("feed.sock");
}

static bool is_listening(const char *path, pid_t broker)
{
	scoped_fd int socket = address_connect(path);
	struct ucred peer;

	return socket >= 0 && address_peer(socket, &peer) == 0 && peer.pid == broker;
}

pid_t share_start(const struct records *records, const char *settings)
{
	const char *socket = share_socket();
	const char *arguments[64] = { built("ringfeed"), "serve",    records->path, "--verbose",
				      "--bpf=off",	 "--socket", socket };
	size_t count = 7;
	pid_t pid;

	for (char *rest = (char *)text("%s", settings); rest && *rest;)
		arguments[count++] = text("--%s", strsep(&rest, " "));
	pid = child_fork();
	if (pid == 0) {
		require(freopen(scratch("serve.log"), "a", stderr));
		execv(arguments[0], (char *const *)arguments);
		_exit(127);
	}
	await(is_listening(socket, pid));
	return pid;
}

void share_stop(pid_t broker)
{
	require(kill(broker, SIGTERM) == 0);
	child_join(broker);
}

const char *share_log(void)
{
	return read_text(scratch("serve.log"));
}
