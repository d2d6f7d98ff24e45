#include "format/sidecar.h"

#include "base/cleanup.h"

int sidecar_open(struct sidecar *sidecar, struct scanner *scanner, const char *suffix,
		 bool replaces_extension)
{
	const char *data = scanner->file->path;
	const char *dot = replaces_extension ? strrchr(strrchr(data, '/'), '.') : NULL;
	char path[PATH_MAX + 64];
	scoped_fd int fd = -1;
	int err;

	*sidecar = (struct sidecar){ 0 };
	if (suffix[0] == '/')
		dot = strrchr(data, '/');
	snprintf(path, sizeof(path), "%.*s%s", (int)(dot ? (size_t)(dot - data) : strlen(data)),
		 data, suffix);
	if (same_text(path, data))
		return 0;
	err = validators_add_dependency(scanner->validators, path, scanner->file->on_fuse);
	if (err < 0)
		return err;
	fd = file_open(&sidecar->file, path);
	if (fd < 0)
		return fd == -ENOENT || fd == -ENAMETOOLONG ? 0 : fd;
	sidecar->stream = fdopen(fd, "r");
	if (!sidecar->stream) {
		file_free(&sidecar->file);
		return fail_no_memory();
	}
	take_fd(&fd);
	return 1;
}

int sidecar_unusable(const struct sidecar *sidecar, struct scanner *scanner, int err)
{
	if (err == -ENODATA)
		return fail(ENODATA, "truncated: its index, %s, lists %s", sidecar->file.path,
			    rf_last_error());
	if (err != -EILSEQ)
		return err;
	scanner_warn(scanner, "ignoring its index, %s: %s", sidecar->file.path, rf_last_error());
	return 0;
}

void sidecar_close(struct sidecar *sidecar)
{
	if (!sidecar->stream)
		return;
	fclose(take(sidecar->stream));
	file_free(&sidecar->file);
}
