#include "cli/output.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/url.h"
#include "base/utf8.h"

#define LINE_WIDTH 80
#define ESCAPED_BYTE_SIZE 4

const char *output_path;
bool output_replaces;

void print_line(const char *format, ...)
{
	char line[3 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	text_keep_to_one_line(line);
	puts(line);
}

void escape_text(char *to, size_t room, const char *text)
{
	const uint8_t *from = (const uint8_t *)text;

	for (size_t left = strlen(text), size; left && room > ESCAPED_BYTE_SIZE;
	     from += size, left -= size) {
		size_t written = size = utf8_printable_size(from, left);

		if (size) {
			memcpy(to, from, size);
		} else {
			written = (size_t)snprintf(to, room, "\\x%02x", *from);
			size = 1;
		}
		to += written;
		room -= written;
	}
	*to = '\0';
}

void print_wrapped(const char *text, int column)
{
	char safe[ESCAPED_BYTE_SIZE * (PATH_MAX + MESSAGE_MAX)];
	int reached = column;

	escape_text(safe, sizeof(safe), text);
	for (const char *word = safe, *end; *word; word = end) {
		/* A word, and the space before it. */
		end = strchrnul(word + 1, ' ');
		if (*word == ' ' && reached + (end - word) >= LINE_WIDTH) {
			printf("\n%*s", column, "");
			reached = column;
			word++;
		}
		reached += printf("%.*s", (int)(end - word), word);
	}
	putchar('\n');
}

static const char *volatile unfinished[4];

static void remove_unfinished(int number)
{
	for (size_t i = 0; i < ARRAY_SIZE(unfinished); i++)
		if (unfinished[i])
			unlink(unfinished[i]);
	signal(number, SIG_DFL);
	raise(number);
}

static void note_unfinished(const char *old, const char *new)
{
	for (size_t i = 0; i < ARRAY_SIZE(unfinished); i++) {
		if (unfinished[i] == old) {
			unfinished[i] = new;
			return;
		}
	}
}

static void clean_up_on_signals(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (signal(signals[i], remove_unfinished) == SIG_IGN)
			signal(signals[i], SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

static int fail_exists(const char *path)
{
	return fail(EEXIST, "%s already exists; --force replaces it", path);
}

int output_open(struct output *output, const char *path, bool replaces)
{
	const char *slash = strrchr(path, '/');
	int folder_length = slash ? (int)(slash + 1 - path) : 0;
	struct stat status;
	scoped_fd int fd = -1;

	*output = (struct output){ .replaces = replaces };
	if (is_url(path))
		return fail(EINVAL,
			    "ringfeed writes to no URL: write a local file, then upload it");
	if (snprintf(output->path, sizeof(output->path), "%s", path) >= (int)sizeof(output->path))
		return fail(ENAMETOOLONG, "%s: the path is too long", path);
	if (lstat(path, &status) == 0) {
		if (S_ISDIR(status.st_mode))
			return fail(EISDIR, "%s is a folder", path);
		/* Renaming over /dev/null or /dev/stdout would take it from the whole machine. */
		if (!S_ISREG(status.st_mode))
			return fail(EINVAL,
				    "%s is a device, pipe or link, and not a file to replace",
				    path);
		if (!replaces)
			return fail_exists(path);
	}
	clean_up_on_signals();
	/* Hidden, so that a glob or a folder source never picks it up. */
	snprintf(output->temporary, sizeof(output->temporary), "%.*s.%s.%lx", folder_length, path,
		 path + folder_length, now_ns() ^ (uint64_t)getpid() << 40);
	fd = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (fd < 0) {
		output->temporary[0] = '\0';
		return fail_errno("cannot write %s", path);
	}
	note_unfinished(NULL, output->temporary);
	output->stream = fdopen(fd, "w");
	if (!output->stream)
		return fail_no_memory();
	take_fd(&fd);
	return 0;
}

int output_finish(struct output *output)
{
	if (fflush(output->stream) != 0 || ferror(output->stream) ||
	    fsync(fileno(output->stream)) < 0 || fclose(take(output->stream)) != 0)
		return fail_errno("cannot write %s", output->path);
	return 0;
}

int output_publish(struct output *output)
{
	int result = output->stream ? output_finish(output) : 0;

	if (result < 0)
		return result;
	result = renameat2(AT_FDCWD, output->temporary, AT_FDCWD, output->path,
			   output->replaces ? 0 : RENAME_NOREPLACE);
	/* NFS and many FUSE file systems don't know the flag. */
	if (result < 0 && errno == EINVAL) {
		if (access(output->path, F_OK) == 0)
			return fail_exists(output->path);
		result = rename(output->temporary, output->path);
	}
	if (result < 0)
		return errno == EEXIST ? fail_exists(output->path)
				       : fail_errno("cannot write %s", output->path);
	output->temporary[0] = '\0';
	return 0;
}

void output_close(struct output *output)
{
	if (output->stream)
		fclose(take(output->stream));
	if (output->temporary[0])
		unlink(output->temporary);
	note_unfinished(output->temporary, NULL);
}
