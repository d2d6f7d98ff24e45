/* A folder of images, with a text file for each that has a line for each box, as YOLO has them. */
#include <math.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "base/utf8.h"
#include "format/images/annotations.h"
#include "format/images/image_folder.h"
#include "format/line_index.h"
#include "io/listing.h"

#define MAX_LABELS_SIZE (64 * MIB)

/* Ultralytics allows a hundredth over, and tools round outwards. */
#define MAX_COORDINATE 1.5

static bool yolo_probe(const struct probe_data *probe)
{
	return false;
}

/* The folder's last `images` becomes `labels`. Without that one, they lie beside the images. */
static struct long_path find_labels(const char *folder)
{
	struct long_path path = path_join(folder, "");
	char *last = NULL;

	for (char *at = path.text; (at = strstr(at, "/images")); at++)
		last = !at[7] || at[7] == '/' ? at : last;
	if (last)
		memcpy(last, "/labels", 7); // NOLINT(bugprone-not-null-terminated-result)
	return path_is_folder(path.text) ? path : path_join(folder, "");
}

static int add_line(const char *at, const char *end, byte_vec *to)
{
	double numbers[5];
	size_t count = 0;

	for (size_t length = 0;; at += length, count++) {
		struct number number;

		while (at < end && is_blank((uint8_t)*at))
			at++;
		if (at == end)
			break;
		length = number_parse(at, (size_t)(end - at), '.', &number);
		if (!length || (at + length < end && !is_blank((uint8_t)at[length])))
			return fail(EBADMSG,
				    "it isn't numbers with spaces between, in UTF-8 or ASCII");
		numbers[MIN(count, 4)] = number.kind == NUMBER_SIGNED ? (double)number.whole
								      : number.real;
	}
	if (count != 5)
		return !count ? 0
			      : fail(EBADMSG,
				     "it has %zu numbers, and not a class, x, y, width and height; "
				     "segments, poses and scores aren't read",
				     count);
	if (!(numbers[0] >= 0 && numbers[0] <= INT32_MAX) || numbers[0] != floor(numbers[0]))
		return fail(EBADMSG, "its class isn't a whole number");
	for (int i = 1; i < 5; i++)
		if (!(fabs(numbers[i]) <= MAX_COORDINATE))
			return fail(EBADMSG, "%g isn't a share of the image's side", numbers[i]);
	numbers[3] = fabs(numbers[3]);
	numbers[4] = fabs(numbers[4]);
	return bytes_append(to,
			    &(struct stored_object){ (int64_t)numbers[0],
						     { (float)(numbers[1] - numbers[3] / 2),
						       (float)(numbers[2] - numbers[4] / 2),
						       (float)(numbers[1] + numbers[3] / 2),
						       (float)(numbers[2] + numbers[4] / 2) } },
			    sizeof(struct stored_object));
}

/* Returns 1, or 0 if there is no such file, as for an image with nothing in it. */
static int add_labels(struct scanner *scanner, const char *path, byte_vec *to)
{
	scoped(side_scan_free) struct side_scan scan;
	int err = scanner_depend_on(scanner, path);
	int opened = side_scan_open(&scan, scanner, path);
	const uint8_t *text;
	size_t line = 1;

	if (err < 0 || opened < 0)
		return err ?: opened == -ENOENT ? 0 : opened;
	if (scan.file.size > MAX_LABELS_SIZE)
		return fail(EFBIG, "%s: it is over the limit of %s", path,
			    size_phrase(MAX_LABELS_SIZE).text);
	if (!scan.file.size || (err = scanner_peek(&scan.scanner, 0, scan.file.size, &text)) < 0)
		return err ?: 1;
	for (size_t at = bom_size(text, scan.file.size), end; at < scan.file.size; at = end + 1) {
		for (end = at; end < scan.file.size && text[end] != '\n' && text[end] != '\r';)
			end++;
		if ((err = add_line((const char *)text + at, (const char *)text + end, to)) < 0)
			return fail_within(err, "%s, line %zu", path, line);
		line += end < scan.file.size && text[end] == '\n';
	}
	return 1;
}

/* One folder of labels, listed only once an image is found to have none there. */
struct label_folder {
	struct folder_path path;
	string_vec names;
};

static void label_folder_free(struct label_folder *folder)
{
	strings_free(&folder->names);
}

static int compare_caseless(const void *left, const void *right)
{
	return strcasecmp(*(char *const *)left, *(char *const *)right);
}

/* Windows ignores case, and an image whose labels were missed would pass for an empty one. */
static int add_labels_in_any_case(struct scanner *scanner, struct label_folder *folder,
				  const char *path, byte_vec *to)
{
	struct folder_path parent = folder_parent(path);
	const char *name = basename(path);
	char **found;
	int result = add_labels(scanner, path, to);

	if (result != 0)
		return result;
	if (!same_text(parent.text, folder->path.text)) {
		strings_free(&folder->names);
		folder->path = parent;
		if (path_is_folder(parent.text) &&
		    (result = scanner_depend_on(scanner, parent.text)
				      ?: folder_list(parent.text, &folder->names)) < 0)
			return result;
		if (folder->names.count)
			qsort((void *)folder->names.at, folder->names.count, sizeof(char *),
			      compare_caseless);
	}
	if (!folder->names.count ||
	    !(found = (char **)bsearch((const void *)&name, (void *)folder->names.at,
				       folder->names.count, sizeof(char *), compare_caseless)))
		return 0;
	if (strncmp(name, *found, strlen(name) - strlen("txt")) != 0)
		return fail(EINVAL,
			    "there is no %s, but %s differs only in case; give it its image's name",
			    path, *found);
	return add_labels(scanner, path_join(parent.text, *found).text, to);
}

static int index_yolo(struct scanner *scanner, struct shard *shard)
{
	scoped(file_list_builder_free) struct file_list_builder builder = { 0 };
	scoped(image_folder_free) struct image_folder listing = { 0 };
	scoped(label_folder_free) struct label_folder folder = { 0 };
	struct long_path labels = find_labels(scanner->file->path);
	size_t labelled = 0;
	int err = scanner->file->is_folder
			  ? image_folder_walk(&listing, scanner->file->path, FILE_IMAGE,
					      scanner_depend_on, scanner)
			  : fail(EINVAL, "format=yolo takes a folder of images");

	for (size_t i = 0; err >= 0 && i < listing.paths.count; i++) {
		const char *name = listing.paths.at[i];
		char text[PATH_MAX];

		snprintf(text, sizeof(text), "%.*s.txt", (int)(strrchr(name, '.') - name), name);
		err = file_list_add_file(&builder, name, 0)
			      ?: bytes_append(&builder.names, &(struct annotations_header){ 0 }, sizeof(struct annotations_header))
			      ?: add_labels_in_any_case(scanner, &folder, path_join(labels.text, text).text, &builder.names);
		labelled += err > 0;
		err = err < 0 ? err : annotations_end_file(&builder);
	}
	if (err == 0 && !labelled)
		return fail(ENOENT,
			    "no image has a .txt of its name in %s; those of images/NAME are "
			    "looked for in labels/NAME, if there is one",
			    labels.text);
	return err ?: annotations_finish(&builder, scanner, ANNOTATION_LABELS + 1, shard);
}

const struct format_ops format_yolo = {
	"yolo",
	yolo_probe,
	index_yolo,
	annotations_parse,
	file_list_locate,
	.can_parse = annotations_can_parse,
	.has_file_per_sample = true,
};
