#include <fcntl.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "format/listing.h"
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
	write_text("in/loose.jpg", "in no class");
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
	  TEST(progress_shows_only_on_a_terminal))
