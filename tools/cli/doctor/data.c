/* The data's file system, tried on some of its files. They are only read, and no index is made. */
#include <fcntl.h>
#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/os/sysfile.h"
#include "cli/doctor/doctor.h"
#include "cli/output.h"
#include "dataset/sources/sources.h"
#include "io/file.h"
#include "io/listing.h"
#include "io/probe.h"

#define MAX_FILES_TRIED 8
#define DEEPEST_FOLDER 16
#define URL_PATIENCE_S 10

static const struct remedy mend_source = {
	"A loader cannot read this source.",
	.host = "check the path, and that this user may read it",
	.docker = "-v /data:/data:ro, and a --user who may read it",
	.kubernetes = "a volumeMount for it, and a securityContext.runAsUser who may read it",
	.slurm = "a file system that the compute nodes mount",
};

static const struct remedy mend_url = {
	"A loader cannot read this source.",
	.host = "check the URL, the endpoint and the credentials",
	.docker = "-e for each variable that holds those, or -v ~/.aws:/root/.aws:ro",
	.kubernetes = "a Secret in env, or a service account that is tied to a role",
	.slurm = "--export=ALL, and a proxy if the compute nodes have no way out",
};

static const struct remedy revive_mount = {
	"A loader would wait for stall_timeout and then fail. If the storage is only slow, raise "
	"--timeout.",
	.host = "check the mount's server or daemon, and mount it again",
	.docker = "mount it again on the host, then restart the container",
	.kubernetes = "look for volume events in kubectl describe pod, then recreate the pod",
	.slurm = "--exclude=NODE, until the node has mounted it again",
};

#define MOVE_TO_LOCAL_DISK \
	.host = "copy the data to a local ext4 or XFS disk", \
	.docker = "-v /local/data:/data:ro, from such a disk", \
	.kubernetes = "a local PersistentVolume, or an emptyDir that an init container fills", \
	.slurm = "--tmp=SIZE, and copy the data to the node's disk with sbcast"

static const struct remedy leave_fuse = {
	"Each uncached read goes through a daemon, and the files are never mapped. "
	"shuffle_block=1M makes the reads fewer and longer.",
	MOVE_TO_LOCAL_DISK,
};

static const struct remedy leave_network = {
	"Each uncached read crosses the network, which small shuffled records feel most. "
	"shuffle_block=1M makes the reads fewer and longer.",
	MOVE_TO_LOCAL_DISK,
};

static const struct remedy leave_overlay = {
	"io_uring may hand each read to a kernel thread, which slows small uncached records.",
	MOVE_TO_LOCAL_DISK,
};

static const struct remedy allow_o_direct = {
	"engine=direct cannot run, so data much larger than memory churns the page cache.",
	MOVE_TO_LOCAL_DISK,
};

void finding_conclude_unusable(struct finding *finding, const char *path)
{
	finding_conclude(finding, strstr(path, "://") ? &mend_url : &mend_source, "%s",
			 rf_last_error());
	finding->source_is_unusable = true;
}

/* Unlike statfs(), mountinfo names every file system, and each kind of FUSE. */
static struct phrase file_system_type(int fd)
{
	scoped_stream FILE *mounts = fopen("/proc/self/mountinfo", "re");
	struct phrase type = { "unknown" };
	scoped_free char *line = NULL;
	char info[512];
	size_t capacity = 0;

	sysfile_read("/proc/self/fdinfo", phrase_of("%d", fd).text, info, sizeof(info));
	while (mounts && getline(&line, &capacity, mounts) > 0) {
		const char *separator = strstr(line, " - ");
		const char *at = line;
		uint64_t id;

		if (separator && text_take_number(&at, &id) &&
		    id == sysfile_value(info, "mnt_id", UINT64_MAX))
			type = phrase_of("%.*s", (int)strcspn(separator + 3, " "), separator + 3);
	}
	return type;
}

static const struct remedy *remedy_for_type(const char *type)
{
	static const char *const networked[] = { "nfs*",   "cifs", "smb*",   "9p",    "ceph",
						 "lustre", "gpfs", "beegfs", "wekafs" };

	for (size_t i = 0; i < ARRAY_SIZE(networked); i++)
		if (fnmatch(networked[i], type, 0) == 0)
			return &leave_network;
	return same_text(type, "overlay") ? &leave_overlay : NULL;
}

static void examine_file_system(struct finding *finding, const char *path)
{
	scoped(file_free) struct file file;
	scoped_fd int fd = file_open(&file, path);
	struct phrase type;

	if (fd < 0) {
		finding_conclude_unusable(finding, path);
		return;
	}
	type = file_system_type(fd);
	finding_set_text(finding, "type", type.text);
	if (pread(fd, &(char){ 0 }, 1, 0) < 0) {
		error_set_with_errno("%s: cannot be read", path);
		finding_conclude_unusable(finding, path);
		return;
	}
	finding_conclude(finding, file.on_fuse ? &leave_fuse : remedy_for_type(type.text),
			 "%s, at %s", type.text, path);
}

static void examine_o_direct(struct finding *finding, const char *path)
{
	scoped_fd int fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	int alignment = fd < 0 ? negative_errno() : find_direct_alignment(fd);

	if (alignment < 0) {
		finding_conclude(finding, &allow_o_direct, "refused for %s (%s)", path,
				 strerror(-alignment));
		return;
	}
	finding_set_number(finding, "alignment", (uint64_t)alignment);
	finding_conclude(finding, NULL, "a read aligned to %d bytes worked", alignment);
}

/* An image folder stays one source, so its first file stands for it. False if it has none. */
static bool examine_first_file(struct finding *finding, const char *path, unsigned depth)
{
	scoped(strings_free) string_vec names = { 0 };

	check_heartbeat(finding, path);
	if (!path_is_folder(path)) {
		finding->check->examine_file(finding, path);
		return true;
	}
	if (depth == DEEPEST_FOLDER || folder_list(path, &names) < 0)
		return false;
	vec_each (name, &names) {
		if (**name != '.' &&
		    examine_first_file(finding, path_join(path, *name).text, depth + 1))
			return true;
	}
	return false;
}

static void pass_on_heartbeat(void *finding, const char *path, uint64_t done, uint64_t total)
{
	check_heartbeat(finding, path);
}

/* Returns whether all is well, and so there is reason to look further. */
static bool examine_source(struct finding *finding, const char *spec, const struct opener *opener)
{
	scoped(sources_free) source_vec sources = { 0 };

	if (sources_resolve(&sources, &spec, 1, opener) < 0) {
		finding_conclude_unusable(finding, spec);
		return false;
	}
	/* Only one URL is timed, but braces that go too far are a common slip. */
	if (finding->check->is_for_urls && sources.count > 1 &&
	    !path_is_folder(sources.at[sources.count - 1].path)) {
		scoped(file_free) struct file file;
		scoped_fd int fd = file_open(&file, sources.at[sources.count - 1].path);

		if (fd < 0) {
			finding_conclude_unusable(finding, spec);
			return false;
		}
	}
	for (size_t i = 0; i < sources.count; i += divide_up(sources.count, MAX_FILES_TRIED)) {
		memset(finding->figures, 0, sizeof(finding->figures));
		if (!examine_first_file(finding, sources.at[i].path, 0)) {
			error_set("%s: no file in it can be read", sources.at[i].path);
			finding_conclude_unusable(finding, sources.at[i].path);
		}
		if (finding->status != FINDING_OK || finding->check->is_for_urls)
			return false;
	}
	return true;
}

void check_examine_sources(struct finding *finding, const struct invocation *invocation)
{
	scoped(remote_close) struct remote *remote = NULL;
	struct rf_options options = invocation->options;
	struct opener opener = { &options, .working_on = pass_on_heartbeat, .context = finding };

	options.stall_timeout = URL_PATIENCE_S;
	finding->options = &options;
	remote_open(&options, &remote);
	opener.remote = remote;
	within_opener(&opener);

	vec_each (spec, &invocation->operands)
		if (check_applies(finding->check, *spec) &&
		    !examine_source(finding, *spec, &opener))
			break;
	finding->options = NULL;
}

const struct check data_checks[] = {
	{ "file_system",
	  "file system",
	  &revive_mount,
	  { "path", "type" },
	  .examine_file = examine_file_system },
	{ "o_direct",
	  "O_DIRECT",
	  &revive_mount,
	  { "path", "alignment" },
	  .examine_file = examine_o_direct },
	{ "network",
	  "network",
	  &mend_url,
	  { "path", "first_byte_us", "bytes_per_s", "retries", "cached_bytes" },
	  .examine_file = examine_network,
	  true },
	{ 0 },
};
