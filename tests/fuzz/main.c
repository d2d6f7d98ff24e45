/* The table of targets, of which FUZZ_TARGET names one, and the folder that they run in. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/os/memfd.h"
#include "fuzz/fuzz.h"

/* The seeds' too, so that an index among them takes a mutated file for the one it was made from. */
#define FILE_TIME 1000000000

#define FILES(...) { __VA_ARGS__ }
#define WINDOWS "seq_len=1 seq_len=7 stride=1 stride=3 "
#define LENGTHS "pad=0 buckets=2 max_tokens=8 "
#define COLUMNAR LENGTHS "fields=c,c.null fields=c.null.1 dtype=float32 files=f={c}"
#define ENCODINGS \
	"encoding=utf-8 encoding=utf-16le encoding=utf-16 encoding=utf-32be encoding=shift_jis " \
	"encoding=windows-1252 encoding=utf-7 "

static const struct fuzz_target targets[] = {
	{ "recordio", fuzz_format, FILES("a.rec", "a.idx", "property"),
	  .settings = LENGTHS
	  "format=recordio ragged_labels=on record_header=image record_header=none "
	  "record_header=insightface record_header=detection" },
	{ "tfrecord", fuzz_format, FILES("a.tfrecord", "a.tfindex"), mend_tfrecord,
	  LENGTHS "format=tfrecord record_header=none" },
	{ "tar", fuzz_format, FILES("a.tar", "a.tar.idx"), mend_tar, LENGTHS "format=tar" },
	{ "npy", fuzz_format, FILES("a.npy"), .settings = WINDOWS "format=npy" },
	{ "idx", fuzz_format, FILES("a-ubyte"), .settings = WINDOWS "format=idx" },
	{ "tokens", fuzz_format, FILES("a.bin", "a.idx"),
	  .settings = WINDOWS LENGTHS
	  "packing=on format=tokens format=megatron token_dtype=int64 token_dtype=bool" },
	{ "mds", fuzz_format, FILES("a.mds", "index.json", "b.mds.zstd"),
	  .settings = LENGTHS "format=mds" },
	{ "csv", fuzz_format, FILES("a.csv"),
	  .settings = LENGTHS
	  "format=csv format=tsv delimiter=tab delimiter=; delimiter=, quote=' "
	  "quote=none header=on header=off skip_rows=0 skip_rows=2 decimal=comma" },
	{ "jsonl", fuzz_format, FILES("a.jsonl"),
	  .settings = LENGTHS "format=jsonl decimal=comma" },
	{ "lines", fuzz_format, FILES("a.txt"), .settings = ENCODINGS LENGTHS "format=lines" },
	{ "list", fuzz_format, FILES("a.txt"),
	  .settings = "format=list root=images classes=dog,cat,1 classes=images" },
	{ "unpack", fuzz_format, FILES("a.gz"),
	  .settings = "format=lines format=tokens format=csv" },
	{ "index", fuzz_format, FILES("data", "index"), mend_index,
	  WINDOWS LENGTHS "classes=dog,cat" },
	{ "parquet", fuzz_format, FILES("a.parquet"), .settings = COLUMNAR },
	{ "arrow", fuzz_format, FILES("a.arrow"), .settings = COLUMNAR },
	{ "images", fuzz_images },
	{ "audio", fuzz_audio },
	{ "video", fuzz_video },
	{ "options", fuzz_options },
	{ "server", fuzz_server, .seed = seed_server },
	{ "client", fuzz_client, .seed = seed_client },
	{ "view", fuzz_view, .seed = seed_view },
};

static const struct fuzz_target *chosen;
static char scratch[PATH_MAX];
static int home;

void fail_check(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: not true: %s\nlast error: %s\n", file, line, condition,
		rf_last_error());
	abort();
}

void touch(const void *data, size_t size)
{
	check(!__asan_region_is_poisoned((void *)data, size));
}

void touch_line(void *context, enum rf_log_level level, const char *line)
{
	check(level <= RF_LOG_DEBUG);
	touch(line, strlen(line));
}

void put_file(const char *name, const void *data, size_t size)
{
	scoped_fd int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	check(fd >= 0 && write_fully(fd, data, size) == 0);
	check(futimens(fd, (struct timespec[]){ { FILE_TIME }, { FILE_TIME } }) == 0);
}

bool is_confined(const char *path)
{
	/* Braces could make a URL of any colon. */
	if (strstr(path, "://") || (strchr(path, ':') && strchr(path, '{')))
		return false;
	if (strncmp(path, scratch, strlen(scratch)) == 0)
		return !strstr(path, "..");
	return !strchr("/.", *path) && !strstr(path, "/.") && !strstr(path, "=.") &&
	       !strstr(path, "=/") && !strchr(path, '\\');
}

static void put_text(const char *name, const char *text)
{
	put_file(name, text, strlen(text));
}

static void furnish_scratch(void)
{
	check(!mkdir("images", 0700) && !mkdir("images/cat", 0700) && !mkdir("images/dog", 0700));
	put_text("images/cat/1.jpg", "\xff\xd8\xff cat");
	put_text("images/dog/2 b.png", "\x89PNG dog");
	put_text("images/dog/3.jpg", "");
	put_text("1.jpg", "\xff\xd8\xff");
	put_text("text.txt", "a\nbb\nccc\ndddd\neeeee\n");
	put_text("numbers.txt", "1\n0\n");
	put_text("table.csv", "a,b\n1,x\n2,y\n");
	put_text("lists.jsonl",
		 "{\"a\": [1], \"b\": [2]}\n{\"a\": [3, 4, 5, 6, 7]}\n{\"a\": [8, 9]}\n");
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET"), *folder = getenv("FUZZ_SCRATCH");

	for (size_t i = 0; name && i < ARRAY_SIZE(targets); i++)
		if (same_text(targets[i].name, name))
			chosen = &targets[i];
	if (!chosen || !folder) {
		fputs("tests/fuzz/run sets FUZZ_TARGET and FUZZ_SCRATCH\n", stderr);
		exit(EXIT_FAILURE);
	}
	home = open(".", O_PATH | O_CLOEXEC);
	check(chdir(folder) == 0 && getcwd(scratch, sizeof(scratch)));
	furnish_scratch();
	if (chosen->seed)
		chosen->seed();
	check(fchdir(home) == 0);
	return 0;
}

static void split(const uint8_t *data, size_t size, struct fuzz_part *parts)
{
	const uint8_t *end = data + size;

	for (struct fuzz_part *part = parts; part < parts + MAX_PARTS; part++) {
		const uint8_t *next = memmem(data, (size_t)(end - data), SEPARATOR,
					     strlen(SEPARATOR));

		part->size = (size_t)((next ? next : end) - data);
		part->data = malloc(part->size);
		check(part->data);
		memcpy(part->data, data, part->size);
		if (!next)
			break;
		data = next + strlen(SEPARATOR);
	}
}

/* Holds a few descriptors at once, since a leaked one needn't be the lowest. */
static int sum_of_free_descriptors(void)
{
	int fds[8], sum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		sum += fds[i] = dup(home);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close_fd(&fds[i]);
	return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_part parts[MAX_PARTS + 1] = { 0 };
	int descriptors = sum_of_free_descriptors();

	split(data, size, parts);
	check(chdir(scratch) == 0);
	chosen->run(chosen, parts);
	check(fchdir(home) == 0);
	for (struct fuzz_part *part = parts; part->data; part++)
		free(part->data);
	check(sum_of_free_descriptors() == descriptors);
	return 0;
}
