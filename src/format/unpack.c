#include "format/unpack.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/cached_copy.h"

#define CHUNK (256 * KIB)
#define SNIFFED 512

/* Real data stays far below this, and a bomb is stopped within seconds. */
#define FREE_ALLOWANCE (256 * MIB)
#define MAX_RATIO 256

#define ANY_HEADER_WINDOW_BITS (32 + MAX_WBITS)
#define ZSTD_LONGEST_WINDOW_BITS 31

/* One turn of a decoder. */
struct flow {
	const uint8_t *in;
	size_t in_size; /* both are moved past what it takes */
	uint8_t *out;
	size_t out_size;
	bool at_end; /* of a member, which another may follow */
};

struct codec {
	const char *name;
	const char *(*step)(void *state, struct flow *flow); /* returns what is wrong, or NULL */
	void *state;
};

static const char *inflate_step(void *state, struct flow *flow)
{
	z_stream *stream = state;
	int result;

	if (flow->at_end)
		inflateReset(stream);
	stream->next_in = flow->in;
	stream->avail_in = (unsigned)flow->in_size;
	stream->next_out = flow->out;
	stream->avail_out = CHUNK;
	result = inflate(stream, Z_NO_FLUSH);
	flow->in = stream->next_in;
	flow->in_size = stream->avail_in;
	flow->out_size = CHUNK - stream->avail_out;
	flow->at_end = result == Z_STREAM_END;
	if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
		return NULL;
	return stream->msg ? stream->msg : zError(result);
}

static const char *zstd_step(void *state, struct flow *flow)
{
	ZSTD_inBuffer in = { flow->in, flow->in_size, 0 };
	ZSTD_outBuffer out = { flow->out, CHUNK, 0 };
	size_t result = ZSTD_decompressStream(state, &out, &in);

	flow->in += in.pos;
	flow->in_size -= in.pos;
	flow->out_size = out.pos;
	flow->at_end = result == 0;
	return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static int decode(struct scanner *scanner, struct copy_writer *copy, const struct codec *codec)
{
	scoped_free uint8_t *chunk = malloc(CHUNK);
	struct flow flow = { .out = chunk };
	uint64_t offset = 0, made = 0;
	int err = chunk ? 0 : fail_no_memory();

	while (err == 0 && (err = scanner_next(scanner, offset, &flow.in, &flow.in_size)) == 0) {
		size_t given = flow.in_size;
		const char *fault;

		if (flow.at_end && !given)
			return 0;
		/* Tapes and some archivers add zeroes after a member. */
		if (flow.at_end && !*flow.in) {
			offset++;
			continue;
		}
		fault = codec->step(codec->state, &flow);
		offset += given - flow.in_size;
		made += flow.out_size;
		if (fault)
			return fail(EBADMSG, "damaged %s data near offset %lu: %s", codec->name,
				    offset, fault);
		if (!given && !flow.out_size && !flow.at_end)
			return fail(EBADMSG, "truncated: the %s data stops at offset %lu",
				    codec->name, offset);
		if (made > FREE_ALLOWANCE + offset * MAX_RATIO)
			return fail(EFBIG,
				    "its first %s unpack to over %s, past the limit of %d to 1; "
				    "if that is meant, unpack it first",
				    size_phrase(offset).text, size_phrase(made).text, MAX_RATIO);
		err = copy_write(copy, chunk, flow.out_size);
	}
	return err;
}

static int fill_by_inflating(struct scanner *scanner, struct copy_writer *copy, void *name)
{
	z_stream stream = { 0 };
	int err;

	if (inflateInit2(&stream, ANY_HEADER_WINDOW_BITS) != Z_OK)
		return fail_no_memory();
	err = decode(scanner, copy, &(struct codec){ name, inflate_step, &stream });
	inflateEnd(&stream);
	return err;
}

static int fill_from_zstd(struct scanner *scanner, struct copy_writer *copy, void *name)
{
	ZSTD_DCtx *decoder = ZSTD_createDCtx();
	int err;

	if (!decoder)
		return fail_no_memory();
	/* The Pile and Pushshift were written with --long=31. */
	ZSTD_DCtx_setParameter(decoder, ZSTD_d_windowLogMax, ZSTD_LONGEST_WINDOW_BITS);
	err = decode(scanner, copy, &(struct codec){ name, zstd_step, decoder });
	ZSTD_freeDCtx(decoder);
	return err;
}

static bool begins(const uint8_t *head, size_t size, const char *signature)
{
	return size >= strlen(signature) && memcmp(head, signature, strlen(signature)) == 0;
}

/* zlib's header is two bytes, and "x^" could as well begin text. */
static bool is_zlib(const uint8_t *head, size_t size)
{
	uint8_t out[4 * SNIFFED];
	z_stream stream = { head, (unsigned)size, .next_out = out, .avail_out = sizeof(out) };
	int result;

	if (size < 8 || head[0] != 0x78 || (head[0] << 8 | head[1]) % 31 ||
	    inflateInit(&stream) != Z_OK)
		return false;
	result = inflate(&stream, Z_NO_FLUSH);
	inflateEnd(&stream);
	return result == Z_STREAM_END || (result == Z_OK && (head[1] != '^' || size == SNIFFED));
}

/* Each test takes in enough bytes that bare tokens never pass it by chance. */
static const char *unsupported_packing(const uint8_t *head, size_t size)
{
	if (size >= 10 && begins(head, size, "BZh") && begins(head + 4, 6, "1AY&SY"))
		return "bzip2";
	if (begins(head, size, "\3757zXZ"))
		return "xz";
	if (begins(head, size, "7z\xbc\xaf\x27\x1c"))
		return "7z";
	if (size >= 6 && begins(head, size, "\x04\x22\x4d\x18") && head[4] >> 6 == 1 &&
	    !(head[5] & 0x8f))
		return "lz4";
	if (size >= 10 && begins(head, size, "PK\3\4") && head[4] < 64 && !head[9])
		return "zip (as .npz, .pt and .xlsx files are)";
	return NULL;
}

static bool is_gzip(const uint8_t *head, size_t size)
{
	return begins(head, size, "\x1f\x8b\x08");
}

static bool is_zstd(const uint8_t *head, size_t size)
{
	return begins(head, size, "\x28\xb5\x2f\xfd") || begins(head, size, "\x50\x2a\x4d\x18");
}

int unpack_check_supported(const uint8_t *head, size_t size)
{
	const char *packing = unsupported_packing(head, size);

	return packing ? fail(ENOTSUP, "it is packed with %s; unpack it, or use gzip or zstd",
			      packing)
		       : 0;
}

const char *unpack_suffix(const uint8_t *head, size_t size)
{
	if (is_gzip(head, size))
		return ".gz";
	return is_zstd(head, size) ? ".zst" : NULL;
}

int unpack_if_compressed(struct scanner *scanner)
{
	size_t size = MIN(scanner->file->size, SNIFFED);
	const uint8_t *head;
	int err = scanner_peek(scanner, 0, size, &head);

	if (err < 0 || (err = unpack_check_supported(head, size)) < 0)
		return err;
	if (is_gzip(head, size))
		err = cached_copy_use(scanner, "unpacked", fill_by_inflating, "gzip");
	else if (is_zstd(head, size))
		err = cached_copy_use(scanner, "unpacked", fill_from_zstd, "zstd");
	else if (is_zlib(head, size))
		err = cached_copy_use(scanner, "unpacked", fill_by_inflating, "zlib");
	else
		return 0;
	return err < 0 ? err : 1;
}

size_t unpacked_name_length(const char *name)
{
	static const char *const suffixes[] = { ".gz", ".gzip", ".zst", ".zstd", ".zz", ".zlib" };

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (text_ends_with(name, suffixes[i]))
			return strlen(name) - strlen(suffixes[i]);
	return strlen(name);
}
