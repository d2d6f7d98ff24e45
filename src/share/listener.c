#include "share/listener.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "wire/address.h"

#define LOCK_TRIES 200
#define LOCK_PAUSE_US 5000

static int find_group(const char *name, gid_t *group)
{
	const struct group *entry = getgrnam(name);
	const char *rest = name;
	uint64_t number = entry ? entry->gr_gid : 0;

	if (!entry && (!text_take_number(&rest, &number) || *rest || number >= UINT32_MAX))
		return fail(EINVAL, "there is no group '%s'", name);
	*group = (gid_t)number;
	return 0;
}

static int folder_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (int)(slash + 1 - path) : 0;
}

/* Two servers could each find the old socket stale. Anyone may hold this lock, so it is no veto. */
static int lock_folder(const char *path)
{
	char folder[PATH_MAX + 2];
	int fd;

	snprintf(folder, sizeof(folder), "%.*s.", folder_length(path), path);
	fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (int i = 0; fd >= 0 && i < LOCK_TRIES && flock(fd, LOCK_EX | LOCK_NB) < 0; i++)
		usleep(LOCK_PAUSE_US);
	return fd;
}

static int check_vacant(const char *path)
{
	scoped_fd int probe = -1;
	struct stat status;

	if (lstat(path, &status) < 0)
		return errno == ENOENT ? 0 : fail_errno("%s", path);
	if (!S_ISSOCK(status.st_mode))
		return fail(EEXIST, "%s exists, and isn't a socket", path);
	probe = address_connect(path);
	if (probe == -ECONNREFUSED || probe == -ENOENT)
		return 0;
	return probe == -EACCES ? probe : fail(EADDRINUSE, "%s is in use by a live server", path);
}

static int publish(struct listener *listener, const char *draft)
{
	scoped_fd __attribute__((unused)) int lock = lock_folder(listener->path);
	int err = check_vacant(listener->path);

	if (err == 0 && listener->has_group && lchown(draft, (uid_t)-1, listener->group) < 0)
		return fail_errno("cannot give %s to group %u", listener->path, listener->group);
	if (err == 0 &&
	    ((listener->has_group && chmod(draft, 0660) < 0) ||
	     lstat(draft, &listener->identity) < 0 || rename(draft, listener->path) < 0))
		return fail_errno("cannot make %s", listener->path);
	return err;
}

/* It is made under another name, so that it has its mode and is listening when it appears. */
int listener_open(struct listener *listener, const char *path, const char *group)
{
	char draft[PATH_MAX + 64];
	mode_t mask;
	int err;

	*listener = (struct listener){ .fd = -1, .has_group = group };
	if (!path[folder_length(path)] || snprintf(listener->path, sizeof(listener->path), "%s",
						   path) >= (int)sizeof(listener->path))
		return fail(EINVAL, "'%s' cannot name a socket", path);
	if (group && (err = find_group(group, &listener->group)) < 0)
		return err;
	snprintf(draft, sizeof(draft), "%.*s.ringfeed-%d-%lx", folder_length(path), path, getpid(),
		 now_ns());
	mask = umask(0177);
	err = address_listen(draft);
	umask(mask);
	if (err < 0)
		return fail(-err, "cannot make %s: %s", path, strerror(-err));
	listener->fd = err;
	err = publish(listener, draft);
	if (err < 0) {
		unlink(draft);
		close_fd(&listener->fd);
	}
	return err;
}

void listener_close(struct listener *listener)
{
	struct stat status;

	if (listener->fd >= 0 && lstat(listener->path, &status) == 0 &&
	    status.st_ino == listener->identity.st_ino &&
	    status.st_dev == listener->identity.st_dev)
		unlink(listener->path);
	close_fd(&listener->fd);
}

int listener_check(const struct listener *listener, int socket)
{
	struct ucred peer;
	int err = address_peer(socket, &peer);

	if (err < 0 || peer.uid == geteuid() ||
	    (listener->has_group && address_peer_is_in(socket, listener->group)))
		return err;
	return fail(EACCES, "user %u may not connect: %s is only for user %u%s", peer.uid,
		    listener->path, geteuid(),
		    listener->has_group ? " and its group" : "; see --group");
}
