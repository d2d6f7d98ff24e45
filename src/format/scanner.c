#include "format/scanner.h"

#include <fcntl.h>
#include <stdarg.h>

#include "base/cleanup.h"
#include "base/text.h"

#define MIN_REACH 512
#define MAX_REACH (256 * KIB)

/* Reading through a gap this small is cheaper than another system call or seek. */
#define SMALL_GAP (16 * KIB)

/* A device streams past a gap this small sooner than it answers one read that had to wait. */
#define SHORT_HOP (512 * KIB)
#define HOPS_TO_STREAM 8
#define STREAM_AHEAD (8 * MIB)
#define STREAM_PIECE (128 * KIB)

#define MAX_WARNING_BYTES (4 * KIB)

#define FREE_RECORDS (4 * MIB)
#define MAX_RECORDS_PER_BYTE 16

void scanner_free(struct scanner *scanner)
{
	close_fd(&scanner->fd);
	if (scanner->file)
		file_end_reading(scanner->file);
	vec_free(&scanner->window);
	chunk_cache_free(&scanner->chunks);
}

void scan_memo_free(struct scan_memo *memo)
{
	if (memo->state)
		memo->free_state(memo->state);
	free(memo->path);
	*memo = (struct scan_memo){ 0 };
}

int side_scan_open(struct side_scan *scan, const struct scanner *outer, const char *path)
{
	*scan = (struct side_scan){ { outer->options, outer->tolerance, &scan->file,
				      &scan->validators, outer->cache, outer->heartbeat,
				      .memo = outer->memo } };
	scan->scanner.fd = file_open(&scan->file, path);
	scan->validators.version = file_version_of(&scan->file);
	scan->validators.is_too_fresh = outer->validators && outer->validators->is_too_fresh;
	return MIN(scan->scanner.fd, 0);
}

void side_scan_free(struct side_scan *scan)
{
	scanner_free(&scan->scanner);
	file_free(&scan->file);
	validators_free(&scan->validators);
}

void scanner_forget(struct scanner *scanner)
{
	scanner->window.count = 0;
	chunk_cache_free(&scanner->chunks);
}

int scanner_heartbeat(struct scanner *scanner)
{
	struct heartbeat *heartbeat = scanner->heartbeat;

	heartbeat->heartbeats++;
	if (heartbeat->on_heartbeat)
		heartbeat->on_heartbeat(heartbeat);
	return heartbeat->cancelled ? fail(EINTR, "opening was cancelled") : 0;
}

int scanner_keep_waiting(void *scanner)
{
	return scanner_heartbeat(scanner);
}

/* The device then works while the walk does, however little the kernel would read ahead. */
static void stream_ahead(struct scanner *scanner, int fd, uint64_t offset)
{
	uint64_t end = MIN(offset + STREAM_AHEAD, scanner->file->size);
	uint64_t at = MAX(scanner->streamed_to, align_down(offset, STREAM_PIECE));

	for (; at < end; at += STREAM_PIECE)
		posix_fadvise(fd, (off_t)at, STREAM_PIECE, POSIX_FADV_WILLNEED);
	scanner->streamed_to = at;
}

static int read_stored(void *fd, uint8_t *to, uint64_t length, uint64_t offset)
{
	int err = read_fully(*(int *)fd, to, length, offset);

	return err < 0 ? fail_reading(err, offset) : 0;
}

static int refill(struct scanner *scanner, uint64_t offset, size_t length)
{
	const struct file *file = scanner->file;
	uint64_t window_end = scanner->window_start + scanner->window.count;
	bool forward = scanner->window.count && offset >= scanner->window_start;
	bool walking = forward && offset <= window_end + SMALL_GAP;
	int fd = file->copy_fd >= 0 ? file->copy_fd : scanner->fd;
	bool is_fetched = file->remote && file->copy_fd < 0;
	size_t reach = walking ? CLAMP(scanner->reach * 4, MIN_REACH, MAX_REACH) : MIN_REACH;
	size_t size = MIN(MAX(length, reach), file->size - offset);
	int err = vec_reserve(&scanner->window, MAX(size, 1));

	if (err < 0 || (err = scanner_heartbeat(scanner)) < 0)
		return err;
	if ((reach == MAX_REACH) != (scanner->reach == MAX_REACH))
		posix_fadvise(fd, 0, 0,
			      reach == MAX_REACH ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);
	scanner->hops = forward && offset <= window_end + SHORT_HOP ? scanner->hops + !walking : 0;
	if ((scanner->hops >= HOPS_TO_STREAM || reach == MAX_REACH) && !file->load_chunk &&
	    !is_fetched)
		stream_ahead(scanner, fd, offset);
	if (walking || scanner->hops)
		scanner->heartbeat->offset = file->copy_fd < 0 && !file->load_chunk &&
							     file->content == ITEM_RANGE
						     ? offset
						     : file->identity.size;
	scanner->reach = reach;
	scanner->window.count = 0;
	/* A scan goes forward, and many run at once. */
	scanner->chunks.most_bytes = 2 * MIB;
	err = file->load_chunk ? chunks_read(&scanner->chunks, file,
					     (struct chunk_source){ read_stored, &fd },
					     scanner->window.at, size, offset)
	      : is_fetched     ? file_read(file, fd, scanner->window.at, size, offset)
			       : read_stored(&fd, scanner->window.at, size, offset);
	if (err < 0)
		return err;
	scanner->window_start = offset;
	scanner->window.count = size;
	return 0;
}

int scanner_peek(struct scanner *scanner, uint64_t offset, size_t length, const uint8_t **bytes)
{
	if (!range_fits(offset, length, scanner->file->size))
		return fail(EBADMSG,
			    "truncated: it has %lu bytes, but %zu are needed at offset %lu",
			    scanner->file->size, length, offset);
	if (!scanner->window.count || offset < scanner->window_start ||
	    !range_fits(offset - scanner->window_start, length, scanner->window.count)) {
		int err = refill(scanner, offset, length);

		if (err < 0)
			return err;
	}
	*bytes = scanner->window.at + (offset - scanner->window_start);
	return 0;
}

int scanner_next(struct scanner *scanner, uint64_t offset, const uint8_t **bytes, size_t *size)
{
	int err;

	*size = 0;
	*bytes = (const uint8_t *)"";
	if (offset >= scanner->file->size)
		return 0;
	err = scanner_peek(scanner, offset, 1, bytes);
	if (err == 0)
		*size = scanner->window_start + scanner->window.count - offset;
	return err;
}

int scanner_list_record(const struct scanner *scanner, offset_vec *offsets, uint64_t offset)
{
	uint64_t stored = scanner->file->identity.size;

	if (offsets->count >= FREE_RECORDS + stored * MAX_RECORDS_PER_BYTE)
		return fail(E2BIG,
			    "its %s unpack to over %zu records, past the limit of %d to a byte; if "
			    "that is meant, unpack it first",
			    size_phrase(stored).text, offsets->count, MAX_RECORDS_PER_BYTE);
	return vec_push(offsets, offset);
}

void scanner_warn(struct scanner *scanner, const char *format, ...)
{
	byte_vec *warnings = &scanner->validators->warnings;
	char line[MESSAGE_MAX];
	va_list arguments;

	if (warnings->count >= MAX_WARNING_BYTES)
		return;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (warnings->count + strlen(line) + 1 >= MAX_WARNING_BYTES)
		text_append(line, sizeof(line), " (any more warnings about it are left out)");
	bytes_append(warnings, line, strlen(line) + 1);
}

void scanner_note_damage(struct scanner *scanner, uint64_t from, uint64_t to)
{
	scanner->validators->has_damage = true;
	scanner_warn(scanner, "offsets %lu to %lu are damaged, and count as one record", from, to);
}

void scanner_report_loss(struct scanner *scanner)
{
	bytes_append(&scanner->validators->loss, rf_last_error(), strlen(rf_last_error()) + 1);
}

int scanner_depend_on(void *context, const char *path)
{
	struct scanner *scanner = context;

	return scanner_heartbeat(scanner)
		       ?: validators_add_dependency(scanner->validators, path,
						    scanner->file->on_fuse);
}
