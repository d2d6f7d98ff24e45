#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "io/listing.h"
#include "support/samples.h"

#define MAGIC "\x0a\x23\xd7\xce"

static size_t count_entries(const char *folder)
{
	scoped(strings_free) string_vec names = { 0 };

	assert_ok(folder_list(scratch(folder), &names));
	return names.count;
}

static void images_are_packed_in_torchvisions_order(void **state)
{
	static const char *const in_order[] = { "10/z.png",  "2/b.JPG",	    "2/z.jpg",
						"2/a/x.jpg", "2/a-b/x.jpg", "2/a/b/x.jpg",
						"Z/x.bmp",   "a/x.webp" };
	static const float labels[] = { 0, 1, 1, 1, 1, 1, 2, 3 };
	struct rf_dataset *dataset;

	for (size_t i = 0; i < ARRAY_SIZE(in_order); i++)
		write_text(text("in/%s", in_order[i]), text(MAGIC "%s", in_order[i]));
	write_text("in/preview.jpg", "in no class");
	write_text("in/2/notes.txt", "not an image");
	write_text("in/2/._b.JPG", "litter");
	require(symlink("..", scratch("in/2/a/loop")) == 0);
	assert_contains(ringfeed("pack in out.rec").out, "packed 8 images of 4 classes");
	assert_contains(read_text(scratch("out.idx")), "0\t0\n1\t48\n");

	dataset = open_dataset(scratch("out.rec"), "");
	assert_int_equal(rf_dataset_sample_count(dataset), ARRAY_SIZE(in_order));
	for (size_t i = 0; i < ARRAY_SIZE(in_order); i++) {
		assert_string_equal(read_value(dataset, i, "image").data,
				    text(MAGIC "%s", in_order[i]));
		assert_value(dataset, i, "label", "float32", &labels[i], sizeof(float));
	}
	rf_dataset_close(dataset);
}

static void nothing_is_overwritten_unasked(void **state)
{
	write_text("in/a/x.jpg", "image");
	write_text("out/a.idx", "precious");
	assert_contains(ringfeed("pack in -o out/a.rec").err,
			"out/a.idx already exists; --force replaces it");
	assert_string_equal(read_text(scratch("out/a.idx")), "precious");
	assert_int_equal(count_entries("out"), 1);
	assert_contains(ringfeed("pack in out/").err, "the output needs a file name");
	assert_int_equal(ringfeed("pack in -o out/a --force").status, 0);
	assert_string_equal(read_text(scratch("out/a.idx")), "0\t0\n");
	assert_int_equal(count_entries("out"), 2);
}

static void a_failure_leaves_the_old_files_and_no_others(void **state)
{
	write_file("in/a/large.jpg", keep_until_test_ends(calloc(1, MIB)), MIB);
	write_text("out/a.rec", "old");
	in_child {
		require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 64 * KIB, 64 * KIB }) == 0);
		assert_contains(ringfeed("pack in out/a.rec --force").err,
				"cannot write out/a.rec: File too large");
	}
	write_text("in/b/empty.jpg", "");
	assert_contains(ringfeed("pack in out/a.rec --force").err,
			"in/b/empty.jpg: the file is empty");
	write_text("in/c/notes.txt", "no images");
	assert_contains(ringfeed("pack in out/a.rec --force").err, "in/c: the class has no images");
	assert_string_equal(read_text(scratch("out/a.rec")), "old");
	assert_int_equal(count_entries("out"), 1);
}

static void a_tar_has_a_key_an_image_and_a_class_for_each(void **state)
{
	const char *fits = text("b/%0120d/%090d", 1, 2), *too_long = text("b/%0200d", 3);
	const struct {
		const char *path, *key, *field;
		int64_t class;
	} samples[] = {
		{ "__x__/hidden from readers.jpg", "0", "jpg", 0 },
		{ "a.b/cat.1.JPG", "a.b/cat_1", "jpg", 1 },
		{ "a.b/x.bmp", "a.b/x", "bmp", 1 },
		{ "a.b/x.jpg", "a.b/x_3", "jpg", 1 },
		{ "a.b/x.png", "a.b/x_4", "png", 1 },
		{ "a.b/\xc3\xa9.jpg", "a.b/\xc3\xa9", "jpg", 1 },
		{ "a.b/\xe9.jpg", "6", "jpg", 1 },
		{ text("%s.jpg", too_long), too_long, "jpg", 2 },
		{ text("%s.jpg", fits), fits, "jpg", 2 },
	};
	struct rf_dataset *dataset;
	const char *archive;
	size_t size, pax_headers = 0;

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		write_text(text("in/%s", samples[i].path), samples[i].path);
	assert_contains(ringfeed("pack in -o out.tar").out, "packed 9 images of 3 classes");
	dataset = open_dataset(scratch("out.tar"), "");
	assert_int_equal(rf_dataset_sample_count(dataset), ARRAY_SIZE(samples));
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		assert_string_equal(read_value(dataset, i, "__key__").data, samples[i].key);
		assert_string_equal(read_value(dataset, i, samples[i].field).data, samples[i].path);
		assert_array(dataset, i, "cls", "int64", int64_t, samples[i].class);
	}
	rf_dataset_close(dataset);

	archive = read_file(scratch("out.tar"), &size);
	assert_int_equal(size % 10240, 0);
	assert_memory_equal(archive + 257, "ustar\00000", 8);
	for (size_t at = 0; at < size; at += 512)
		pax_headers += same_text(archive + at + 257, "ustar") && archive[at + 156] == 'x';
	assert_int_equal(pax_headers, 2);
}

static void a_tar_is_reproducible_and_replaced_only_on_request(void **state)
{
	const char *image = write_text("in/a/x.jpg", "image");
	const char *first, *second;
	size_t size, second_size;

	write_text("out/a.tar", "precious");
	write_text("out/a.tar.idx", "of the old archive");
	assert_contains(ringfeed("pack in out/a.tar").err, "out/a.tar already exists");
	assert_contains(ringfeed("pack in out/a.tar.gz").err, "pack doesn't compress");
	assert_int_equal(ringfeed("pack in out/a.tar --force").status, 0);
	assert_int_equal(count_entries("out"), 1);
	first = read_file(scratch("out/a.tar"), &size);

	require(chmod(image, 0400) == 0);
	require(utimensat(AT_FDCWD, image, (struct timespec[]){ { 5 }, { 5 } }, 0) == 0);
	assert_int_equal(ringfeed("pack in b.TAR").status, 0);
	write_text("in/b/empty.jpg", "");
	assert_contains(ringfeed("pack in b.TAR --force").err, "the file is empty");
	second = read_file(scratch("b.TAR"), &second_size);
	assert_int_equal(second_size, size);
	assert_memory_equal(second, first, size);
}

static void progress_shows_only_on_a_terminal(void **state)
{
	scoped_fd int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	char screen[4096] = "";
	size_t used = 0;
	ssize_t got;

	write_text("in/a/x.jpg", "image");
	write_text("in/b/x.jpg", "image");
	assert_string_equal(ringfeed("pack in piped.rec").err, "");
	require(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
	in_child {
		require(freopen(ptsname(terminal), "w", stderr) &&
			freopen("/dev/null", "w", stdout));
		execl(built("ringfeed"), "ringfeed", "pack", scratch("in"), scratch("shown.rec"),
		      NULL);
	}
	while ((got = read(terminal, screen + used, sizeof(screen) - 1 - used)) > 0)
		used += (size_t)got;
	assert_contains(screen, "####] 100% 2/2 images");
}

TEST_MAIN(TEST(images_are_packed_in_torchvisions_order), TEST(nothing_is_overwritten_unasked),
	  TEST(a_failure_leaves_the_old_files_and_no_others),
	  TEST(a_tar_has_a_key_an_image_and_a_class_for_each),
	  TEST(a_tar_is_reproducible_and_replaced_only_on_request),
	  TEST(progress_shows_only_on_a_terminal))
