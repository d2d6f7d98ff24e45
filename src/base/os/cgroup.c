#include "base/os/cgroup.h"

#include "base/cleanup.h"

static FILE *open_self(const char *proc, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/self/%s", proc, name);
	return fopen(path, "re");
}

static bool list_has(char *list, const char *word)
{
	while (list)
		if (same_text(strsep(&list, ","), word))
			return true;
	return false;
}

/* On a hybrid host a controller bound to v1 is absent from v2, so v1 wins. */
static int find_membership(const char *proc, const char *controller, char group[PATH_MAX])
{
	scoped_stream FILE *stream = open_self(proc, "cgroup");
	scoped_free char *line = NULL;
	size_t capacity = 0;
	int version = 0;

	while (stream && version != 1 && getline(&line, &capacity, stream) > 0) {
		char *rest = line;
		char *controllers;

		strsep(&rest, ":");
		controllers = strsep(&rest, ":");
		if (!rest || (*controllers && !list_has(controllers, controller)))
			continue;
		version = *controllers ? 1 : 2;
		snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
	}
	return version;
}

/* mountinfo writes spaces and backslashes as three octal digits. */
static char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
			*to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
			from += 4;
		} else {
			*to = *from++;
		}
	}
	*to = '\0';
	return text;
}

static bool mounts_controller(char *filesystem, int version, const char *controller)
{
	const char *type = strsep(&filesystem, " ");

	if (version == 2)
		return same_text(type, "cgroup2");
	strsep(&filesystem, " ");
	return same_text(type, "cgroup") && list_has(strsep(&filesystem, "\n"), controller);
}

/* What remains of `group` below `root`, or NULL. A container mounts only its own subtree. */
static const char *path_below(const char *group, const char *root)
{
	size_t length = same_text(root, "/") ? 0 : strlen(root);

	if (strncmp(group, root, length) != 0 || (group[length] && group[length] != '/'))
		return NULL;
	return same_text(group + length, "/") ? "" : group + length;
}

void cgroup_find(struct cgroup *cgroup, const char *proc, const char *controller)
{
	scoped_stream FILE *stream = open_self(proc, "mountinfo");
	scoped_free char *line = NULL;
	size_t capacity = 0;
	char group[PATH_MAX];
	int version = find_membership(proc, controller, group);

	*cgroup = (struct cgroup){ 0 };
	while (stream && version && getline(&line, &capacity, stream) > 0) {
		char *separator = strstr(line, " - ");
		char *rest = line;
		const char *below;
		char *words[5];

		if (!separator || !mounts_controller(separator + 3, version, controller))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = strsep(&rest, " ");
		below = words[4] ? path_below(group, unescape(words[3])) : NULL;
		if (!below)
			continue;
		/* A later mount may cover an earlier one, so the last match wins. */
		snprintf(cgroup->path, sizeof(cgroup->path), "%s%s", unescape(words[4]), below);
		cgroup->mount_length = strlen(words[4]);
		cgroup->version = version;
	}
}

bool cgroup_ascend(struct cgroup *cgroup)
{
	char *slash = strrchr(cgroup->path, '/');

	if (!slash || (size_t)(slash - cgroup->path) < cgroup->mount_length)
		return false;
	*slash = '\0';
	return true;
}
