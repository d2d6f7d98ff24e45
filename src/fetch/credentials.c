#include "fetch/credentials.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/os/memfd.h"
#include "base/os/process.h"
#include "base/os/spawn.h"
#include "cache/cache.h"

#define MAX_TEXT MIB
#define RENEWAL_MARGIN (300 * SECOND)

/* A vendor's command takes seconds to start, however short stall_timeout is. */
#define MIN_PATIENCE (30 * SECOND)

/* The output follows. */
struct offer {
	uint64_t hash, renew_at;
};

const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

char *read_settings_file(const char *variable_name, const char *below_home)
{
	scoped_stream FILE *stream = NULL;
	char path[PATH_MAX] = "", *text = NULL;
	size_t room = 0;

	if (variable(variable_name))
		text_append(path, sizeof(path), "%s", variable(variable_name));
	else if (*below_home == '/' || variable("HOME"))
		text_append(path, sizeof(path), "%s/%s", *below_home == '/' ? "" : variable("HOME"),
			    below_home);
	stream = fopen(path, "re");
	if (stream && getdelim(&text, &room, '\0', stream) > 0)
		return text;
	free(text);
	return NULL;
}

static bool replace(char **old, const char *text)
{
	bool is_same = same_text(*old ?: "", text ?: "");

	if (!is_same) {
		free(*old);
		*old = text && *text ? strdup(text) : NULL;
	}
	return !is_same;
}

int credentials_set(struct credentials *credentials, const char *key, const char *secret,
		    const char *token, const char *origin)
{
	const char *const given[] = { key, secret, token };
	char **const own[] = { &credentials->key, &credentials->secret, &credentials->token };
	bool has_changed = false;

	for (size_t i = 0; i < ARRAY_SIZE(given); i++) {
		scoped_free char *copy = strdup(given[i] ?: "");
		const char *text = copy ? copy + strspn(copy, " \t\r\n") : NULL;
		size_t length = copy ? strcspn(text, " \t\r\n") : 0;

		if (!copy)
			return fail_no_memory();
		if (text[length + strspn(text + length, " \t\r\n")])
			return fail(EACCES, "there is a space or line break within %s", origin);
		copy[text + length - copy] = '\0';
		has_changed |= replace(own[i], text);
	}
	credentials->generation += has_changed;
	credentials->is_refused &= !has_changed;
	credentials->origin = origin;
	credentials->renew_at = NEVER;
	return 0;
}

/* What it says on stderr may hold secrets too. All that it starts ends with the fetcher. */
_Noreturn static void become_command(const char *script, int output)
{
	int nowhere = open("/dev/null", O_RDWR);

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
	    dup2(nowhere, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
	    dup2(nowhere, STDERR_FILENO) >= 0 && close(SERVER_SOCKET_FD) == 0)
		execl("/bin/sh", "sh", "-c",
		      "trap 'kill -KILL 0' TERM; /bin/sh -c \"$0\" & wait $!", script, NULL);
	_exit(127);
}

static int start_command(struct credentials *credentials, const struct credential_command *command,
			 uint64_t patience)
{
	scoped_fd int fd = memfd_make("ringfeed-credentials", 0);
	pid_t pid = fd < 0 ? -1 : fork();

	if (pid == 0)
		become_command(command->script, fd);
	if (pid < 0)
		return fail(EACCES, "%s cannot be started", command->name);
	credentials->command = pid;
	credentials->command_output = take_fd(&fd);
	credentials->deadline = now_ns() + MAX(patience, MIN_PATIENCE);
	return -EINPROGRESS;
}

/* A daemon that it starts may keep the output open, so that isn't awaited. */
static int finish_command(struct credentials *credentials, const char *name, byte_vec *output)
{
	scoped_fd int fd = -1;
	int status = STATUS_UNKNOWN;
	ssize_t size;

	if (waitpid(credentials->command, &status, WNOHANG) == 0) {
		if (now_ns() < credentials->deadline)
			return -EINPROGRESS;
		kill(-credentials->command, SIGKILL);
		waitpid(credentials->command, NULL, 0);
	}
	credentials->command = 0;
	fd = credentials->command_output;
	if (status)
		return fail(EACCES, "%s %s; run it yourself to see why", name,
			    status == STATUS_UNKNOWN ? "doesn't end" : status_phrase(status).text);
	if (vec_reserve(output, MAX_TEXT) < 0)
		return -ENOMEM;
	size = pread(fd, output->at, MAX_TEXT - 1, 0);
	output->count = (size_t)MAX(size, 0);
	return bytes_append(output, "", 1);
}

/* Two fetchers may share only if the command would tell them the same. */
static uint64_t hash_command(const char *script)
{
	static const char *const prefixes[] = { "AWS_", "GOOGLE_", "CLOUDSDK_", "HOME=" };
	uint64_t hash = cache_hash_number(script, strlen(script));

	for (char **entry = environ; *entry; entry++)
		for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
			if (strncmp(*entry, prefixes[i], strlen(prefixes[i])) == 0)
				hash += cache_hash_number(*entry, strlen(*entry));
	return hash;
}

struct search {
	const char *stale;
	struct offer offer;
	byte_vec *output;
};

static bool take_offer(void *context, int fd)
{
	struct search *search = context;
	off_t size = lseek(fd, 0, SEEK_END) - (off_t)sizeof(struct offer);
	struct offer offer;

	if (size <= 0 || size > (off_t)(2 * MAX_TEXT) ||
	    pread(fd, &offer, sizeof(offer), 0) != sizeof(offer) ||
	    offer.hash != search->offer.hash || offer.renew_at <= wall_clock_ns() ||
	    vec_reserve(search->output, (size_t)size) < 0 ||
	    pread(fd, search->output->at, (size_t)size, sizeof(offer)) != size ||
	    search->output->at[size - 1] || same_text((char *)search->output->at, search->stale))
		return false;
	search->output->count = (size_t)size;
	search->offer = offer;
	return true;
}

/* A memfd goes with its process, where a file would leave the secret on a disk. */
static void offer_to_others(struct credentials *credentials, struct claims *claims,
			    struct offer offer, const byte_vec *output)
{
	scoped_fd int fd = memfd_make("ringfeed-credentials", 0);

	if (credentials->offer_hash) {
		claims_offer(claims, credentials->offer_hash, credentials->offer, false);
		close(credentials->offer);
	}
	credentials->offer_hash = 0;
	replace(&credentials->output, (const char *)output->at);
	if (fd < 0 || write_fully(fd, &offer, sizeof(offer)) < 0 ||
	    write_fully(fd, output->at, output->count) < 0 || memfd_seal(fd, SEALS_FROZEN) < 0)
		return;
	credentials->offer_hash = offer.hash;
	credentials->offer = take_fd(&fd);
	claims_offer(claims, offer.hash, credentials->offer, true);
}

int credentials_run(struct credentials *credentials, const struct credential_command *command,
		    struct claims *claims, struct fetcher_page *page)
{
	scoped(bytes_free) byte_vec output = { 0 };
	struct search search = { credentials->output ?: "",
				 { hash_command(command->script) | 1 },
				 &output };
	uint64_t now = now_ns(), left;
	int err = 0;

	credentials->deadline = credentials->deadline ?: now + MIN_PATIENCE;
	if (credentials->command)
		err = finish_command(credentials, command->name, &output);
	else if (!claims_take_work(claims, search.offer.hash) && now < credentials->deadline)
		err = -EINPROGRESS;
	else if (!claims_find_offer(claims, search.offer.hash, take_offer, &search))
		err = start_command(credentials, command,
				    stall_limits_from(page->stall_timeout).give_up);
	if (err == -EINPROGRESS)
		return err;
	credentials->deadline = 0;
	if (err == 0 && (err = command->read((const char *)output.at, credentials)) == 0) {
		now = wall_clock_ns();
		left = credentials->renew_at - MIN(credentials->renew_at, now);
		credentials->renew_at = search.offer.renew_at
						?: now + MAX(left - MIN(left / 2, RENEWAL_MARGIN),
							     SECOND);
		search.offer.renew_at = credentials->renew_at;
		offer_to_others(credentials, claims, search.offer, &output);
	}
	claims_end_work(claims, search.offer.hash);
	return err;
}
