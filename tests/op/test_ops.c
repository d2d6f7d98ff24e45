/* The `image` option's text, and what it promises before any image is read. */

#include "op/running.h"

static const struct image_input encoded, grey = { .raw_size = { 28, 20 }, .raw_channels = 1 };

static const char *describe(const char *ops, const struct image_input *input)
{
	struct image_output output;

	assert_ok(chain_output(parse(ops), input, &output));
	return text("%ux%ux%u %s%s%s", output.size.width, output.size.height, output.channels,
		    rf_dtype_name(output.dtype), output.hwc ? " hwc" : "",
		    output.keeps_crop ? " crop" : "");
}

static bool give_the_same(const char *ops, const char *other_ops)
{
	for (uint64_t key = 0; key < 8; key++) {
		struct result one = run(ops, noise(40, 30, 3, false), key);
		struct result other = run(other_ops, noise(40, 30, 3, false), key);

		if (one.count != other.count ||
		    memcmp(one.data, other.data, one.count * rf_dtype_size(one.shape.dtype)) != 0)
			return false;
	}
	return true;
}

static void spellings_agree(void **state)
{
	static const char *const spellings[] = {
		"random_resized_crop(224,scale=[0.2,1]),flip,normalize(imagenet)",
		" random_resized_crop ( 224 , ( .2 , 1. , ) ) ,\n\tflip ( ) , "
		"normalize('imagenet'),",
		"decode, random_resized_crop(scale=(2e-1, 1), size=[224, 224], ratio=[0.75, 4 / 3],"
		"interpolation=\"BILINEAR\"), flip(p=1/2),"
		"normalize([0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])",
	};

	for (size_t i = 1; i < ARRAY_SIZE(spellings); i++)
		require(give_the_same(spellings[0], spellings[i]));
	require(!give_the_same(spellings[0],
			       "random_resized_crop(224), flip, normalize(imagenet)"));
}

static void arguments_mean_what_they_do_in_torchvision(void **state)
{
	static const char *const pairs[][2] = {
		{ "random_crop([3, 50], [1, 2], True, padding_mode=reflect)",
		  "random_crop(size=[3, 50], padding=[1, 2, 1, 2], pad_if_needed=1, fill=0, "
		  "padding_mode=reflect)" },
		{ "color_jitter(1.5, [0.5, 2], hue=0.1)",
		  "color_jitter(brightness=[0, 2.5], contrast=[0.5, 2], saturation=[1, 1], "
		  "hue=[-0.1, 0.1])" },
		{ "rand_augment(fill=None)",
		  "rand_augment(num_ops=2, magnitude=9, interpolation=nearest)" },
		{ "resize(9, nearest, 10)", "resize([7, 10], interpolation=nearest)" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		require(give_the_same(pairs[i][0], pairs[i][1]));
}

static void mistakes_are_explained(void **state)
{
	static const char *const cases[][2] = {
		{ " ", "there are no ops" },
		{ "flip,,hwc", "expected an op's name at ',hwc'" },
		{ "flip hwc", "flip: expected ',' before the next op at 'hwc'" },
		{ "resize(224", "resize: expected ',' or ')', but the text ends" },
		{ "resize([2, 3)", "expected ',' or ']' at ')'" },
		{ "resize(224x224)", "at 'x224)'" },
		{ "resize(size=)", "expected a number at ')'" },
		{ "flip(1/0)", "finite" },
		{ "resize([1,2,3,4,5])", "size must be a side or" },
		{ "flip(1,1,1,1,1,1,1,1,1)", "too many arguments" },
		{ "centre_crop(3)", "did you mean 'center_crop'?" },
		{ "RandomResizedCrop(3)", "did you mean 'random_resized_crop'?" },
		{ "random_horizontal_flip", "did you mean 'flip'?" },
		{ "elastic_warping", "random_crop" },
		{ "random_resized_crop(3, scales=[0,1])", "did you mean 'scale'?" },
		{ "resize(3, antialias=true)", "it takes size, interpolation, max_size" },
		{ "resize(3, bicubc)", "did you mean 'bicubic'?" },
		{ "resize(224, 224)",
		  "interpolation must be bilinear, bicubic or nearest, not 224" },
		{ "resize", "size is missing" },
		{ "resize(0)", "from 1 to 65535, not 0" },
		{ "resize(2.5)", "not 2.5" },
		{ "resize([])", "not []" },
		{ "resize(60000)", "limit of 178956970 pixels" },
		{ "resize(3, size=4)", "size is given twice" },
		{ "resize(size=4, nearest)", "without a name follows" },
		{ "resize(8, max_size=8)", "above size" },
		{ "resize([8, 8], max_size=9)", "one number" },
		{ "hwc(1)", "takes no arguments" },
		{ "flip(2)", "p must be a number from 0 to 1" },
		{ "flip(nan)", "p must be" },
		{ "random_crop(3, [1,2,3])", "1, 2 or 4" },
		{ "random_resized_crop(3, [1, 0.5])", "scale must be [low, high]" },
		{ "random_resized_crop(3, ratio=[0, 1])", "above 0" },
		{ "color_jitter(hue=0.6)", "0.5" },
		{ "grayscale(1, p=0.5)", "cannot be 1" },
		{ "rand_augment(magnitude=31)", "below num_magnitude_bins" },
		{ "random_erasing(value=0.5), normalize", "from 0 to 255" },
		{ "normalize(imagnet)", "did you mean 'imagenet'?" },
		{ "normalize([124, 116, 104], 58)", "from 0 to 1" },
		{ "normalize(0.5, 0)", "above 0" },
		{ "normalize(0.5)", "both mean and std" },
		{ "normalize(clip, 1)", "their own std" },
		{ "normalize, normalize", "given twice" },
		{ "normalize, flip", "must come before normalize" },
		{ "flip, exif", "exif: it must come before flip" },
		{ "grey_bits(7)", "from 8 to 16" },
		{ "grey_bits(17)", "from 8 to 16" },
		{ "exif, ignore_orientation", "not both" },
		{ "keep_crop, rand_augment", "use keep_affine" },
		{ "keep_crop, keep_affine", "not both" },
		{ "float16", "needs normalize" },
		{ "normalize, float16, bfloat16", "not both" },
	};
	struct op_chain *chain;
	const char *many = "flip";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_fails(chain_parse(cases[i][0], &chain), EINVAL, cases[i][1]);
	for (int i = 0; i < MAX_OPS; i++)
		many = text("%s,flip", many);
	assert_fails(chain_parse(many, &chain), EINVAL, "limit of 32 ops");
}

static void damaged_text_is_parsed_or_refused(void **state)
{
	static const char whole[] =
		"exif, random_crop([3,5], (1,2), fill=[1,2,3]), resize(9, 'nearest'),"
		"random_erasing(1/2, value=random), normalize(0.5, std=2e-1)";
	static const char marks[] = "()[],='\"/ -.0e9_\xff";
	struct rng rng = { 1 };

	for (int round = 0; round < 5000; round++) {
		struct op_chain *chain = NULL;
		char ops[sizeof(whole)];

		memcpy(ops, whole, sizeof(whole));
		for (int i = 0; i <= round % 3; i++) {
			char mark = marks[rng_below(&rng, sizeof(marks))];

			ops[rng_below(&rng, sizeof(ops) - 1)] = mark;
		}
		int err = chain_parse(ops, &chain);

		require(chain ? err == 0 : err == -EINVAL);
		free(chain);
	}
}

static void the_output_is_foreseen(void **state)
{
	assert_string_equal(describe("decode", &encoded), "0x0x3 uint8");
	assert_string_equal(describe("resize(256), hwc", &encoded), "0x0x3 uint8 hwc");
	assert_string_equal(describe("center_crop([30, 70]), resize(20), keep_crop", &encoded),
			    "46x20x3 uint8 crop");
	assert_string_equal(describe("grayscale, normalize", &encoded), "0x0x1 float32");
	assert_string_equal(describe("grayscale(p=0.1), bfloat16, normalize", &encoded),
			    "0x0x3 bfloat16");
	assert_string_equal(describe("grayscale(p=0.1), normalize, float16", &grey),
			    "28x20x1 float16");
	assert_string_equal(
		describe("resize(40, max_size=50), grayscale(3), normalize(clip)", &grey),
		"50x35x3 float32");
}

static void unfit_images_are_refused(void **state)
{
	struct image_input thread = { .raw_size = { 1, 60000 }, .raw_channels = 1 };
	struct image_input two = { .raw_size = { 4, 4 }, .raw_channels = 2 };
	struct image_output output;

	assert_fails(chain_output(parse("normalize(imagenet)"), &grey, &output), EINVAL,
		     "grayscale(3)");
	assert_fails(
		chain_output(parse("grayscale, rand_augment(fill=[1,2,3])"), &encoded, &output),
		EINVAL, "rand_augment has values for three channels");
	assert_fails(chain_output(parse("random_crop(24, 1)"), &grey, &output), EINVAL,
		     "pad_if_needed");
	assert_fails(chain_output(parse("resize(256), center_crop(224)"), &thread, &output),
		     EBADMSG, "limit of 178956970 pixels");
	assert_fails(chain_output(parse("flip"), &two, &output), EINVAL, "1, 3 or 4 channels");
}

TEST_MAIN(TEST(spellings_agree), TEST(arguments_mean_what_they_do_in_torchvision),
	  TEST(mistakes_are_explained), TEST(damaged_text_is_parsed_or_refused),
	  TEST(the_output_is_foreseen), TEST(unfit_images_are_refused))
