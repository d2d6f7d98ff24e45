/*
 * Trains a softmax classifier on Fashion-MNIST, or any dataset in MNIST's four files.
 *
 *	cc -O2 train_mnist.c $(pkg-config --cflags --libs ringfeed) -lm -o train_mnist
 *	./train_mnist /usr/share/datasets/fashion-mnist
 */
#include <err.h>
#include <math.h>
#include <ringfeed.h>
#include <stdio.h>
#include <time.h>

enum {
	PIXELS = 28 * 28,
	CLASSES = 10,
	EPOCHS = 5,
	BATCH_SIZE = 256,
};

static float weights[CLASSES][PIXELS];
static float biases[CLASSES];

static struct rf_loader *open_split(const char *folder, const char *split, bool shuffle)
{
	char images[4096], labels[4096];
	const char *sources[] = { images, labels };
	struct rf_options options;
	struct rf_loader *loader;

	/* NAME=PATH joins the two files row by row. */
	snprintf(images, sizeof(images), "image=%s/%s-images-idx3-ubyte.gz", folder, split);
	snprintf(labels, sizeof(labels), "label=%s/%s-labels-idx1-ubyte.gz", folder, split);
	rf_options_init(&options);
	options.batch_size = BATCH_SIZE;
	options.shuffle = shuffle;
	if (rf_open_sources(sources, 2, &options, &loader) < 0)
		errx(1, "%s", rf_last_error());
	return loader;
}

/* NULL ends an epoch. */
static struct rf_batch *next_batch(struct rf_loader *loader)
{
	struct rf_batch *batch = NULL;

	if (rf_next(loader, &batch) < 0)
		errx(1, "%s", rf_last_error());
	return batch;
}

/* Fills in each class's probability, and returns the likeliest. */
static int classify(const float *input, float *probabilities)
{
	float total = 0;
	float highest;
	int best = 0;

	for (int c = 0; c < CLASSES; c++) {
		probabilities[c] = biases[c];
		for (int p = 0; p < PIXELS; p++)
			probabilities[c] += weights[c][p] * input[p];
		if (probabilities[c] > probabilities[best])
			best = c;
	}
	highest = probabilities[best];
	for (int c = 0; c < CLASSES; c++) {
		probabilities[c] = expf(probabilities[c] - highest);
		total += probabilities[c];
	}
	for (int c = 0; c < CLASSES; c++)
		probabilities[c] /= total;
	return best;
}

static void learn(const float *input, const float *probabilities, int label, float rate)
{
	for (int c = 0; c < CLASSES; c++) {
		float step = rate * (probabilities[c] - (float)(c == label));

		biases[c] -= step;
		for (int p = 0; p < PIXELS; p++)
			weights[c][p] -= step * input[p];
	}
}

/* Returns the percentage classified correctly. With a `rate` of 0 it only evaluates. */
static double run_epoch(struct rf_loader *loader, float rate)
{
	struct rf_batch *batch;
	size_t correct = 0;

	while ((batch = next_batch(loader))) {
		const struct rf_field *images = rf_batch_field(batch, "image");
		const uint8_t *labels = rf_batch_field(batch, "label")->data;
		const uint8_t *pixels = images->data;

		if (images->bytes != rf_batch_size(batch) * PIXELS)
			errx(1, "the images aren't 28 by 28 bytes");
		for (size_t i = 0; i < rf_batch_size(batch); i++, pixels += PIXELS) {
			float input[PIXELS], probabilities[CLASSES];

			for (int p = 0; p < PIXELS; p++)
				input[p] = (float)pixels[p] / 255 - 0.3F;
			correct += classify(input, probabilities) == labels[i];
			if (rate > 0)
				learn(input, probabilities, labels[i], rate);
		}
		rf_batch_release(batch);
	}
	return 100.0 * (double)correct / (double)rf_sample_count(loader);
}

static double seconds_now(void)
{
	struct timespec now;

	timespec_get(&now, TIME_UTC);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void report_loader_speed(struct rf_loader *loader)
{
	const struct rf_stats *stats = rf_loader_stats(loader);
	uint64_t samples_before = stats->samples;
	double began = seconds_now();

	printf("training waited %.1f ms for data in all\n", (double)stats->wait_ns / 1e6);
	while (seconds_now() - began < 0.5)
		rf_batch_release(next_batch(loader));
	printf("loader alone: %.0f samples/s (engine %s, %u workers)\n",
	       (double)(stats->samples - samples_before) / (seconds_now() - began), stats->engine,
	       (unsigned)stats->workers);
}

int main(int argc, char **argv)
{
	const char *folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
	struct rf_loader *train = open_split(folder, "train", true);
	struct rf_loader *test = open_split(folder, "t10k", false);
	float rate = 0.01F;

	for (int epoch = 1; epoch <= EPOCHS; epoch++) {
		printf("epoch %d: training accuracy %.1f%%\n", epoch, run_epoch(train, rate));
		rate /= 2;
	}
	printf("test accuracy: %.1f%%\n", run_epoch(test, 0));
	report_loader_speed(train);
	rf_close(test);
	rf_close(train);
	return 0;
}
