#include "format/unpack.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "format/copies.h"

#define UNPACKED "unpacked"

#define PIECE (256 * KIB)
#define SNIFFED 512
#define ENOUGH_TO_GUESS (4 * MIB) /* of the stored bytes, to tell the unpacked size */

/* A shuffled record costs half of this in inflating, and each costs the index about 11 KiB. */
#define DEFLATE_CHUNK (512 * KIB)
#define WINDOW (32 * KIB)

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

/* One pass over the content, which either writes it or lists its chunks. */
struct pass {
	const char *name;
	const char *(*step)(struct pass *pass,
			    struct flow *flow); /* returns what is wrong, or NULL */
	struct copy_writer *copy;
	struct chunk_list list;
	uint64_t offset, made; /* before this turn */
	int error;	       /* from listing */

	ZSTD_DCtx *zstd;
	z_stream stream;
	uint8_t last_byte; /* that the stream took */
};

static uint64_t chunk_so_far(const struct pass *pass, uint64_t made)
{
	const struct chunk_list *list = &pass->list;

	return list->chunks.count ? made - list->chunks.at[list->chunks.count - 1].start : 0;
}

/*
 * Deflate can be taken up at any block, given the bits of the last byte that are left and the text
 * before it. A note is that count, that byte, and that text as zstd.
 */
static int note_block(struct pass *pass, uint64_t offset, uint64_t made)
{
	uint8_t window[WINDOW], note[2 + ZSTD_COMPRESSBOUND(WINDOW)];
	unsigned size = 0;
	size_t packed;

	if (pass->stream.total_out && chunk_so_far(pass, made) < DEFLATE_CHUNK)
		return 0;
	note[0] = pass->stream.data_type & 7;
	note[1] = pass->last_byte;
	inflateGetDictionary(&pass->stream, window, &size);
	packed = ZSTD_compress(note + 2, sizeof(note) - 2, window, size, 1);
	return ZSTD_isError(packed) ? fail_no_memory()
				    : chunk_list_add(&pass->list, made, offset, note, 2 + packed);
}

static const char *inflate_step(struct pass *pass, struct flow *flow)
{
	z_stream *stream = &pass->stream;
	size_t taken;
	int result;

	if (flow->at_end)
		inflateReset(stream);
	stream->next_in = flow->in;
	stream->avail_in = (unsigned)flow->in_size;
	stream->next_out = flow->out;
	stream->avail_out = PIECE;
	result = inflate(stream, pass->copy ? Z_NO_FLUSH : Z_BLOCK);
	taken = flow->in_size - stream->avail_in;
	pass->last_byte = taken ? flow->in[taken - 1] : pass->last_byte;
	flow->in += taken;
	flow->in_size -= taken;
	flow->out_size = PIECE - stream->avail_out;
	flow->at_end = result == Z_STREAM_END;
	if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
		return stream->msg ? stream->msg : zError(result);
	/* Before a block, and not after a member's last. */
	if (!pass->copy && (stream->data_type & (128 | 64)) == 128)
		pass->error = note_block(pass, pass->offset + taken, pass->made + flow->out_size);
	return NULL;
}

static bool inflate_chunk(const struct stored_chunk *chunk, uint8_t *to, size_t size)
{
	z_stream stream = { chunk->data, (unsigned)chunk->size, .next_out = to,
			    .avail_out = (unsigned)size };
	uint8_t window[WINDOW];
	size_t window_size;

	if (chunk->note_size < 2 || chunk->note[0] > 7)
		return false;
	window_size = ZSTD_decompress(window, sizeof(window), chunk->note + 2,
				      chunk->note_size - 2);
	if (ZSTD_isError(window_size) || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
		return false;
	inflatePrime(&stream, chunk->note[0], chunk->note[1] >> (8 - chunk->note[0]));
	inflateSetDictionary(&stream, window, (unsigned)window_size);
	inflate(&stream, Z_NO_FLUSH);
	inflateEnd(&stream);
	return !stream.avail_out;
}

/* Only a frame can be decoded by itself. */
static const char *zstd_step(struct pass *pass, struct flow *flow)
{
	ZSTD_inBuffer in = { flow->in, flow->in_size, 0 };
	ZSTD_outBuffer out = { flow->out, PIECE, 0 };
	size_t result = ZSTD_decompressStream(pass->zstd, &out, &in);

	if (!pass->copy && (flow->at_end || !pass->offset))
		pass->error = chunk_list_add(&pass->list, pass->made, pass->offset, NULL, 0);
	flow->in += in.pos;
	flow->in_size -= in.pos;
	flow->out_size = out.pos;
	flow->at_end = result == 0;
	return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static bool zstd_chunk(const struct stored_chunk *chunk, uint8_t *to, size_t size)
{
	size_t frame = ZSTD_findFrameCompressedSize(chunk->data, chunk->size);

	return !ZSTD_isError(frame) && ZSTD_decompress(to, size, chunk->data, frame) == size;
}

static int take_turn(struct pass *pass, struct flow *flow)
{
	size_t given = flow->in_size;
	uint64_t longest = chunk_so_far(pass, pass->made);
	const char *fault = pass->step(pass, flow);

	pass->offset += given - flow->in_size;
	pass->made += flow->out_size;
	if (fault)
		return fail(EBADMSG, "damaged %s data near offset %lu: %s", pass->name,
			    pass->offset, fault);
	if (!given && !flow->out_size && !flow->at_end)
		return fail(EBADMSG, "truncated: the %s data stops at offset %lu", pass->name,
			    pass->offset);
	if (pass->made > FREE_ALLOWANCE + pass->offset * MAX_RATIO)
		return fail(EFBIG,
			    "its first %s unpack to over %s, past the limit of %d to 1; "
			    "if that is meant, unpack it first",
			    size_phrase(pass->offset).text, size_phrase(pass->made).text,
			    MAX_RATIO);
	if (pass->copy)
		return copy_write(pass->copy, flow->out, flow->out_size);
	return longest + flow->out_size > CHUNK_MAX ? -ENOTSUP : pass->error;
}

static int run_pass(struct scanner *scanner, struct pass *pass)
{
	scoped_free uint8_t *piece = malloc(PIECE);
	struct flow flow = { .out = piece };
	uint64_t size = scanner->file->size;
	int err = piece ? 0 : fail_no_memory();

	if (pass->copy)
		copy_expect(pass->copy, 0);
	while (err == 0 &&
	       (err = scanner_next(scanner, pass->offset, &flow.in, &flow.in_size)) == 0) {
		if (flow.at_end && !flow.in_size)
			break;
		/* Tapes and some archivers add zeroes after a member. */
		if (flow.at_end && !*flow.in)
			pass->offset++;
		else
			err = take_turn(pass, &flow);
		if (pass->copy && pass->offset > MIN(size / 32, ENOUGH_TO_GUESS))
			copy_expect(pass->copy, (uint64_t)((double)pass->made /
							   (double)pass->offset * (double)size));
	}
	return err;
}

static int use_chunks(struct scanner *scanner, struct pass *pass, const struct format_ops *format)
{
	byte_vec stored = { 0 };
	int err = chunk_list_add(&pass->list, pass->made, pass->offset, NULL, 0)
			  ?: chunk_list_store(&pass->list, format->name, &stored);

	scanner_forget(scanner);
	if (err == 0)
		return file_set_chunks(scanner->file, stored, format->load_chunk);
	vec_free(&stored);
	return err;
}

/* With no `copy`, it gives the file chunks instead. */
static int unpack(struct scanner *scanner, struct copy_writer *copy, void *context)
{
	const struct format_ops *format = context;
	struct pass pass = { format->name, inflate_step, copy };
	int err = 0;

	if (format->load_chunk == zstd_chunk) {
		pass.step = zstd_step;
		pass.zstd = ZSTD_createDCtx();
		/* The Pile and Pushshift were written with --long=31. */
		if (pass.zstd)
			ZSTD_DCtx_setParameter(pass.zstd, ZSTD_d_windowLogMax,
					       ZSTD_LONGEST_WINDOW_BITS);
		else
			err = fail_no_memory();
	} else if (inflateInit2(&pass.stream, ANY_HEADER_WINDOW_BITS) != Z_OK) {
		err = fail_no_memory();
	}
	if (err == 0 && (err = run_pass(scanner, &pass)) == 0 && !copy)
		err = use_chunks(scanner, &pass, format);
	ZSTD_freeDCtx(pass.zstd);
	inflateEnd(&pass.stream);
	chunk_list_free(&pass.list);
	return err;
}

static bool begins(const uint8_t *head, size_t size, const char *signature)
{
	return size >= strlen(signature) && memcmp(head, signature, strlen(signature)) == 0;
}

/* zlib's header is two bytes, and "x^" could as well begin text. */
static bool is_zlib(const struct probe_data *probe)
{
	const uint8_t *head = probe->head;
	size_t size = probe->size;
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

static bool is_gzip(const struct probe_data *probe)
{
	return begins(probe->head, probe->size, "\x1f\x8b\x08");
}

static bool is_zstd(const struct probe_data *probe)
{
	return begins(probe->head, probe->size, "\x28\xb5\x2f\xfd") ||
	       begins(probe->head, probe->size, "\x50\x2a\x4d\x18");
}

static int index_chunks(struct scanner *scanner, struct shard *unused);

/* Their content is in another format, so they have no records of their own. */
static const struct format_ops containers[] = {
	{ "gzip", is_gzip, index_chunks, .load_chunk = inflate_chunk },
	{ "zstd", is_zstd, index_chunks, .load_chunk = zstd_chunk },
	{ "zlib", is_zlib, index_chunks, .load_chunk = inflate_chunk },
};

/* Returns 1, or 0 if the content is in none. */
static int find_container(struct scanner *scanner, const struct format_ops **format)
{
	struct probe_data probe = { .size = MIN(scanner->file->size, SNIFFED) };
	int err = scanner_peek(scanner, 0, probe.size, &probe.head)
			  ?: unpack_check_supported(probe.head, probe.size);

	for (*format = containers; err == 0 && *format < containers + ARRAY_SIZE(containers);
	     ++*format)
		if ((*format)->probe(&probe))
			return 1;
	return err;
}

static int index_chunks(struct scanner *scanner, struct shard *unused)
{
	const struct format_ops *format;
	int result = find_container(scanner, &format);

	return result > 0 ? unpack(scanner, NULL, (void *)format) : result ?: -ENOTSUP;
}

int unpack_use_chunks(struct file *file, byte_vec chunks, const struct format_ops *own)
{
	for (size_t i = 0;
	     chunks.count > sizeof(struct chunks_header) && i < ARRAY_SIZE(containers); i++)
		if (memcmp(chunks.at, containers[i].name, strlen(containers[i].name) + 1) == 0)
			own = &containers[i];
	return file_set_chunks(file, chunks, own->load_chunk);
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
	if (is_gzip(&(struct probe_data){ head, size }))
		return ".gz";
	return is_zstd(&(struct probe_data){ head, size }) ? ".zst" : NULL;
}

int unpack_if_compressed(struct scanner *scanner)
{
	byte_vec *rewritings = &scanner->validators->rewritings;
	const struct format_ops *format;
	int result = find_container(scanner, &format);

	if (result <= 0)
		return result;
	if (!scanner->file->remote || rewritings->count)
		return cached_copy_use(scanner, UNPACKED, unpack, (void *)format, format) ?: 1;
	scanner_forget(scanner);
	return bytes_append(rewritings, UNPACKED, sizeof(UNPACKED))
		       ?: file_use_unpacked(scanner->file, 0)
		       ?: 1;
}

int unpack_whole(struct scanner *scanner, struct copy_writer *copy, void *unused)
{
	const struct format_ops *format;
	int result = find_container(scanner, &format);

	return result > 0 ? unpack(scanner, copy, (void *)format)
			  : result ?: fail(ESTALE, "it isn't compressed, as its index says it is");
}

bool was_unpacked(const byte_vec *rewritings, bool and_nothing_else)
{
	size_t at = copies_have_digest(rewritings) ? strlen((const char *)rewritings->at) + 1 : 0;

	return at < rewritings->count && same_text((const char *)rewritings->at + at, UNPACKED) &&
	       (!and_nothing_else || at + sizeof(UNPACKED) == rewritings->count);
}

size_t unpacked_name_length(const char *name)
{
	static const char *const suffixes[] = { ".gz", ".gzip", ".zst", ".zstd", ".zz", ".zlib" };

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (text_ends_with(name, suffixes[i]))
			return strlen(name) - strlen(suffixes[i]);
	return strlen(name);
}
