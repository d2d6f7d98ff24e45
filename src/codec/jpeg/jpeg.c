/*
 * libjpeg-turbo reads every JPEG's header, and decodes the rare kinds. Of a progressive one it only
 * finds the terms.
 */
#include <math.h>
#include <setjmp.h>

#include "codec/jpeg/planes.h"

#include <jerror.h>

/* Each scan costs a pass over the image, however few its bytes. Encoders write about ten. */
#define MAX_SCANS 100

/* Chroma is interpolated from its neighbours, so the outer columns of a crop are not exact. */
#define CHROMA_MARGIN 4

/* The share of the units down to its last row that a crop must be under, to use entry points. */
#define WORTH_JUMPING 0.95

/* With more in hand, libjpeg-turbo takes a quicker path, on which a bad code is a zero. */
#define CHECKED_PIECE 511

#define SMOOTHED_TERMS 10
#define ROWS_AT_ONCE 16
#define START_OF_SCAN 0xda

struct jpeg_reader {
	struct jpeg_decompress_struct info; /* first, for callbacks to find the rest */
	struct jpeg_error_mgr errors;
	struct jpeg_progress_mgr progress;
	jmp_buf escape;
	int err;
	const uint8_t *given, *end; /* of the data, once libjpeg is given it in pieces */
	struct scan scan;
	struct planes_reader planes;
};

static _Noreturn void escape(j_common_ptr info, int err)
{
	struct jpeg_reader *reader = (struct jpeg_reader *)info;

	reader->err = err;
	longjmp(reader->escape, 1);
}

static void on_error(j_common_ptr info)
{
	char message[JMSG_LENGTH_MAX];

	if (info->err->msg_code == JERR_OUT_OF_MEMORY)
		escape(info, fail_no_memory());
	if (info->err->msg_code == JWRN_JPEG_EOF)
		escape(info, fail_truncated());
	info->err->format_message(info, message);
	escape(info, fail(EBADMSG, "%s", message));
}

/* After any other warning libjpeg makes pixels up. */
static bool is_harmless(int warning)
{
	return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_JFIF_MAJOR ||
	       warning == JWRN_ADOBE_XFORM || warning == JWRN_NOT_SEQUENTIAL;
}

static void on_message(j_common_ptr info, int level)
{
	if (level < 0 && !is_harmless(info->err->msg_code))
		on_error(info);
}

static void on_progress(j_common_ptr info)
{
	if (((j_decompress_ptr)info)->input_scan_number > MAX_SCANS)
		escape(info, fail(EBADMSG, "it is over the limit of %d scans", MAX_SCANS));
}

static struct jpeg_reader *reader_of(const struct decoding *decoding)
{
	return *decoding->state;
}

static void free_reader(void *state)
{
	struct jpeg_reader *reader = state;

	jpeg_destroy_decompress(&reader->info);
	scan_free(&reader->scan);
	bytes_free(&reader->planes.storage);
	free(reader);
}

/* A scan can't hold this marker, and it is nearly always the file's last two bytes. */
static bool has_end_marker(const uint8_t *scan, size_t size)
{
	const uint8_t *at = scan + size;

	while ((at = memrchr(scan, JPEG_EOI, (size_t)(at - scan))) && at > scan)
		if (at[-1] == 0xff)
			return true;
	return false;
}

/* Huffman coding spends a bit on a block's mean and, unless progressive, one on ending it. */
static uint64_t least_bytes(const struct jpeg_decompress_struct *info)
{
	uint64_t blocks = 0;

	if (info->arith_code)
		return 0;
	for (int i = 0; i < info->num_components; i++)
		blocks += (uint64_t)info->comp_info[i].width_in_blocks *
			  info->comp_info[i].height_in_blocks;
	return blocks / (info->progressive_mode ? 8 : 4);
}

static struct metadata after_prefix(struct metadata segment, const char *prefix, size_t size)
{
	if (segment.size < size || memcmp(segment.data, prefix, size) != 0)
		return (struct metadata){ 0 };
	return (struct metadata){ segment.data + size, segment.size - size };
}

/* Only some versions of libjpeg-turbo read these, and none can crop them all. */
static int check_frame(uint8_t marker, struct metadata segment)
{
	bool is_frame = marker >> 4 == 0xc && (marker == 0xc0 || marker & 3);

	if (is_frame && (marker & 3) == 3)
		return fail(EBADMSG,
			    "it is a lossless JPEG, which can't be decoded: convert it to PNG");
	if (is_frame && marker & 4)
		return fail(EBADMSG,
			    "it is a hierarchical JPEG, which can't be decoded: convert it to PNG");
	if (is_frame && segment.size && segment.data[0] != 8)
		return fail(EBADMSG,
			    "it is a %u-bit JPEG, which can't be decoded: convert it to PNG",
			    segment.data[0]);
	return 0;
}

/* Goes through the segments before the first scan, and leaves any damage for libjpeg to name. */
static int read_segments(const struct decoding *decoding, struct image_facts *facts)
{
	struct metadata exif = { 0 }, xmp = { 0 };
	const uint8_t *data = decoding->data;

	for (size_t at = 2; range_fits(at, 4, decoding->size);) {
		uint8_t marker = data[at + 1];
		size_t length = MAX(load_be16(data + at + 2), 2);
		struct metadata segment = { data + at + 4, length - 2 };

		if (data[at] != 0xff || marker == 0xff || marker <= 1 ||
		    (marker >= JPEG_RST0 && marker <= JPEG_EOI)) {
			at++;
			continue;
		}
		if (marker == START_OF_SCAN || !range_fits(at + 2, length, decoding->size))
			break;
		if (check_frame(marker, segment) < 0)
			return -EBADMSG;
		if (marker == JPEG_APP0 + 1 && !exif.size)
			exif = after_prefix(segment, SIGNATURE("Exif\0\0"));
		if (marker == JPEG_APP0 + 1 && !xmp.size)
			xmp = after_prefix(segment, SIGNATURE("http://ns.adobe.com/xap/1.0/\0"));
		at += 2 + length;
	}
	facts->orientation = metadata_orientation(exif, xmp);
	return 0;
}

static int read_header(struct decoding *decoding, struct image_facts *facts)
{
	struct jpeg_reader *reader = reader_of(decoding);
	struct jpeg_decompress_struct *info = &reader->info;
	int err;

	/* One that was kept would lend its tables to an image that lacks them. */
	jpeg_destroy_decompress(info);
	info->err = jpeg_std_error(&reader->errors);
	reader->errors.error_exit = on_error;
	reader->errors.emit_message = on_message;
	jpeg_create_decompress(info);
	reader->progress.progress_monitor = on_progress;
	info->progress = &reader->progress;

	jpeg_mem_src(info, decoding->data, decoding->size);
	jpeg_read_header(info, TRUE);
	facts->size = (struct size){ info->image_width, info->image_height };
	/* 8 keeps only the means of blocks, which hide text and ringing. */
	facts->most_shrink = planes_can_read(info) ? 4 : 1;

	err = check_pixel_count(facts->size);
	if (err < 0)
		return err;
	if (info->jpeg_color_space == JCS_UNKNOWN)
		return fail(EBADMSG, "it has %d channels, not 1, 3 or 4", info->num_components);
	if (!has_end_marker(info->src->next_input_byte, info->src->bytes_in_buffer))
		return fail_truncated();
	return check_fillable(facts->size, least_bytes(info), info->src->bytes_in_buffer);
}

static int read_facts(struct decoding *decoding, struct image_facts *facts)
{
	if (!*decoding->state)
		*decoding->state = calloc(1, sizeof(struct jpeg_reader));
	if (!*decoding->state)
		return fail_no_memory();
	if (setjmp(reader_of(decoding)->escape))
		return reader_of(decoding)->err;
	return read_segments(decoding, facts) ?: read_header(decoding, facts);
}

/*
 * An unfinished progressive image is smoothed across blocks. Before version 3, libjpeg-turbo reads
 * uninitialised memory in scaled crops of the rarer samplings.
 */
static bool crops_exactly(const struct jpeg_decompress_struct *info)
{
	return !info->progressive_mode &&
	       (info->scale_denom == 1 ||
		MAX(info->max_h_samp_factor, info->max_v_samp_factor) <= 2);
}

/* Returns the first column that will be decoded. */
static uint32_t crop_columns(struct jpeg_decompress_struct *info, struct rect part)
{
	uint32_t margin = info->max_h_samp_factor > 1 ? CHROMA_MARGIN : 0;
	JDIMENSION left = part.left - MIN(part.left, margin);
	JDIMENSION width = MIN(part.left + part.width + margin, info->output_width) - left;

	if (!crops_exactly(info))
		return 0;
	jpeg_crop_scanline(info, &left, &width);
	return left;
}

static void read_rows(struct jpeg_decompress_struct *info, const struct picture *picture)
{
	for (uint32_t y = 0; y < picture->height;) {
		uint32_t count = MIN(picture->height - y, ROWS_AT_ONCE);
		JSAMPROW rows[ROWS_AT_ONCE];

		for (uint32_t i = 0; i < count; i++)
			rows[i] = picture->data + (y + i) * picture->stride;
		y += jpeg_read_scanlines(info, rows, count);
	}
}

/* Like Pillow, this takes every file to store its inks inverted, as Photoshop does. */
static void convert_cmyk(const struct picture *picture)
{
	for (uint32_t y = 0; y < picture->height; y++) {
		uint8_t *pixel = picture->data + y * picture->stride;

		for (uint32_t x = 0; x < picture->width; x++, pixel += 4)
			for (int i = 0; i < 3; i++)
				pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127U) / 255);
	}
}

/* libjpeg takes a channel that no scan has for grey, without a warning. */
static bool lacks_a_channel(const struct jpeg_decompress_struct *info)
{
	for (int i = 0; i < info->num_components; i++)
		if (!info->comp_info[i].quant_table)
			return true;
	return false;
}

static boolean give_next_piece(j_decompress_ptr info)
{
	struct jpeg_reader *reader = (struct jpeg_reader *)info;

	if (reader->given == reader->end)
		escape((j_common_ptr)info, fail_truncated());
	info->src->next_input_byte = reader->given;
	info->src->bytes_in_buffer = MIN((size_t)(reader->end - reader->given), CHECKED_PIECE);
	reader->given += info->src->bytes_in_buffer;
	return TRUE;
}

static void have_codes_checked(struct jpeg_reader *reader)
{
	struct jpeg_source_mgr *source = reader->info.src;

	reader->given = source->next_input_byte;
	reader->end = reader->given + source->bytes_in_buffer;
	source->bytes_in_buffer = 0;
	source->fill_input_buffer = give_next_piece;
}

static int read_by_libjpeg(struct decoding *decoding, uint32_t shrink, struct rect part,
			   struct picture *picture)
{
	struct jpeg_decompress_struct *info = &reader_of(decoding)->info;
	struct picture decoded;
	uint32_t left;

	if (info->out_color_space == JCS_RGB)
		info->out_color_space = JCS_EXT_RGBX;
	info->scale_num = 1;
	info->scale_denom = shrink;
	have_codes_checked(reader_of(decoding));
	jpeg_start_decompress(info);
	if (lacks_a_channel(info))
		return fail_truncated();
	left = crop_columns(info, part);
	if (picture_make(&decoded, &decoding->pixels,
			 (struct size){ info->output_width, part.height },
			 (uint32_t)info->output_components) < 0)
		return -ENOMEM;
	jpeg_skip_scanlines(info, part.top);
	part = (struct rect){ part.left - left, 0, part.width, part.height };
	read_rows(info, &decoded);
	decoding->aliasing = shrink > 1 ? INFINITY : 0; /* for all that is known */
	*picture = picture_part(&decoded, part);
	if (info->out_color_space == JCS_CMYK)
		convert_cmyk(picture);
	return 0;
}

/* Frames of video leave out the standard tables, which libjpeg supplies as it starts to decode. */
static int begin_scan(struct jpeg_reader *reader, struct decoding *decoding)
{
	struct jpeg_decompress_struct *info = &reader->info;
	int result = scan_begin(&reader->scan, info);

	if (result || info->dc_huff_tbl_ptrs[0] || info->arith_code ||
	    jpeg_has_multiple_scans(info))
		return result;
	jpeg_start_decompress(info);
	return scan_begin(&reader->scan, info) ?: read_header(decoding, &(struct image_facts){ 0 });
}

/* Returns 1, or 0 if it isn't one plain scan. */
static int read_scan(struct jpeg_reader *reader, struct decoding *decoding)
{
	struct jpeg_decompress_struct *info = &reader->info;
	struct planes_reader *planes = &reader->planes;
	struct size all = planes->all_units;
	struct rect units = planes->units;
	int result;

	for (uint32_t channel = 0; channel < planes->count; channel++) {
		uint32_t table = (uint32_t)info->comp_info[channel].quant_tbl_no;

		if (table >= NUM_QUANT_TBLS || !info->quant_tbl_ptrs[table])
			return 0;
		planes_set_steps(planes, channel, info->quant_tbl_ptrs[table]);
	}
	result = begin_scan(reader, decoding);
	if (result <= 0)
		return result;
	if ((double)units.width * units.height <
	    all.width * (units.top + units.height) * WORTH_JUMPING)
		scan_load_hints(&reader->scan, all.width * all.height, decoding);
	for (uint32_t y = 0; result >= 0 && y < units.height; y++) {
		result = scan_read(&reader->scan, (units.top + y) * all.width + units.left,
				   units.width, &planes->rows);
		planes_add_row(planes, y);
	}
	scan_store_hints(&reader->scan, decoding);
	return result < 0 ? result : 1;
}

/* libjpeg smooths the blocks of an image whose scans leave the slower terms unfinished. */
static bool is_unfinished(const struct jpeg_decompress_struct *info)
{
	for (int i = 0; info->progressive_mode && i < info->num_components; i++)
		for (int term = 0; term < SMOOTHED_TERMS; term++)
			if (info->coef_bits[i][term])
				return true;
	return false;
}

static void take_terms(int16_t *pairs, JBLOCKROW blocks, size_t count)
{
	for (size_t x = 0; x < count; x++) {
		int16_t *block = block_in_row(pairs, x);

#pragma GCC unroll 64
		for (int i = 0; i < BLOCK_TERMS; i++)
			block[TERM_PLACE(i)] = blocks[x][i];
	}
}

/* Returns 1, or 0 if libjpeg has to make the pixels too. */
static int read_terms(struct jpeg_reader *reader)
{
	struct jpeg_decompress_struct *info = &reader->info;
	struct planes_reader *planes = &reader->planes;
	struct rect units = planes->units;
	jvirt_barray_ptr *arrays;

	have_codes_checked(reader);
	arrays = jpeg_read_coefficients(info);
	if (lacks_a_channel(info))
		return fail_truncated();
	if (is_unfinished(info))
		return 0;
	for (uint32_t channel = 0; channel < planes->count; channel++)
		planes_set_steps(planes, channel, info->comp_info[channel].quant_table);
	for (uint32_t y = 0; y < units.height; y++) {
		for (uint32_t channel = 0; channel < planes->count; channel++) {
			const struct plane *plane = &planes->planes[channel];
			JBLOCKARRAY rows = info->mem->access_virt_barray(
				(j_common_ptr)info, arrays[channel], (units.top + y) * plane->down,
				plane->down, FALSE);

			for (uint32_t row = 0; row < plane->down; row++)
				take_terms(planes->rows.pairs[channel][row],
					   rows[row] + (size_t)units.left * plane->across,
					   (size_t)units.width * plane->across);
		}
		planes_add_row(planes, y);
	}
	return 1;
}

static int read_part(struct decoding *decoding, uint32_t shrink, struct rect part,
		     struct picture *picture)
{
	struct jpeg_reader *reader = reader_of(decoding);
	int result;

	if (!planes_can_read(&reader->info))
		return read_by_libjpeg(decoding, shrink, part, picture);
	result = planes_begin(&reader->planes, &reader->info, shrink, part)
			 ?: read_scan(reader, decoding)
			 ?: read_terms(reader);
	if (result == 0)
		return read_header(decoding, &(struct image_facts){ 0 })
			       ?: read_by_libjpeg(decoding, shrink, part, picture);
	decoding->aliasing = planes_aliasing(&reader->planes);
	return result < 0 ? result
			  : planes_finish(&reader->planes, decoding->may_defer, &decoding->pixels,
					  picture);
}

static int decode(struct decoding *decoding, uint32_t shrink, struct rect part,
		  struct picture *picture)
{
	if (setjmp(reader_of(decoding)->escape))
		return reader_of(decoding)->err;
	return read_part(decoding, shrink, part, picture);
}

static bool probe(const uint8_t *data, size_t size)
{
	return has_signature(data, size, SIGNATURE("\xff\xd8\xff"));
}

const struct codec_ops codec_jpeg = { "JPEG", probe, read_facts, decode, free_reader };
