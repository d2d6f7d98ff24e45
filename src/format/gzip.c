#include "format/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/cleanup.h"
#include "base/host.h"
#include "base/memfd.h"
#include "base/text.h"

#define CHUNK (256 * KIB)
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

bool gzip_probe(const uint8_t *head, size_t size)
{
	return size >= 3 && memcmp(head, "\x1f\x8b\x08", 3) == 0;
}

static int feed(struct scanner *scanner, z_stream *stream, uint64_t *offset)
{
	size_t size = MIN(CHUNK, scanner->file->size - *offset);
	int err = scanner_peek(scanner, *offset, size, &stream->next_in);

	stream->avail_in = (unsigned)size;
	*offset += size;
	return err;
}

/* Tapes and some archivers add zeroes after a member. No input is left only at the file's end. */
static int skip_padding(struct scanner *scanner, z_stream *stream, uint64_t *offset)
{
	for (;; stream->next_in++, stream->avail_in--) {
		int err = stream->avail_in ? 0 : feed(scanner, stream, offset);

		if (err < 0 || !stream->avail_in || *stream->next_in)
			return err;
	}
}

static int inflate_all(struct scanner *scanner, z_stream *stream, int fd, uint64_t most,
		       uint64_t *size)
{
	scoped_free uint8_t *chunk = malloc(CHUNK);
	uint64_t offset = 0;

	if (!chunk)
		return fail_no_memory();
	for (;;) {
		int err = stream->avail_in ? 0 : feed(scanner, stream, &offset);
		int result;

		if (err < 0)
			return err;
		stream->next_out = chunk;
		stream->avail_out = CHUNK;
		result = inflate(stream, Z_NO_FLUSH);
		if (result == Z_BUF_ERROR)
			return fail(EBADMSG, "truncated: the gzip data stops at offset %lu",
				    offset);
		if (result != Z_OK && result != Z_STREAM_END)
			return fail(EBADMSG, "damaged gzip data near offset %lu: %s",
				    offset - stream->avail_in,
				    stream->msg ? stream->msg : zError(result));
		*size += CHUNK - stream->avail_out;
		if (*size > most)
			return fail(
				ENOMEM,
				"unpacks to more than %s, half of the free memory; gunzip it first",
				size_phrase(most).text);
		if (*size > memfd_size_limit())
			return fail(EFBIG,
				    "unpacks to more than the file size limit of %s (ulimit -f)",
				    size_phrase(memfd_size_limit()).text);
		err = write_fully(fd, chunk, CHUNK - stream->avail_out);
		if (err < 0)
			return fail(-err, "cannot unpack: %s", strerror(-err));
		if (result != Z_STREAM_END)
			continue;
		err = skip_padding(scanner, stream, &offset);
		if (err < 0 || !stream->avail_in)
			return err;
		/* Members may follow one another, as `cat a.gz b.gz` leaves them. */
		inflateReset(stream);
	}
}

int gzip_unpack(struct scanner *scanner)
{
	scoped_fd int fd = memfd_make("ringfeed-data", 0);
	z_stream stream = { 0 };
	struct host host;
	uint64_t size = 0;
	int err;

	if (fd < 0)
		return fd;
	if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
		return fail_no_memory();
	host_init(&host, "/proc");
	err = inflate_all(scanner, &stream, fd, host_memory(&host).room / 2, &size);
	inflateEnd(&stream);
	if (err == 0)
		scanner_set_stand_in(scanner, take_fd(&fd), size);
	return err;
}
