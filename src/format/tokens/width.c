#include "format/tokens/width.h"

#include "format/shard.h"

#define PIECE (4 * KIB)
#define MAX_PIECES 32

/* Every vocabulary in use is below this, and a text's characters in pairs go above it. */
#define USUAL_VOCABULARY (1 << 20)
#define MAX_VOCABULARY (1 << 24)

/* Labels are masked with -1 or -100. */
#define MIN_MASK (-128)

/* The bits of the least float32 that isn't subnormal. */
#define MIN_NORMAL_FLOAT (1 << 23)

/* What the sampled bytes hold as 32-bit words of one byte order. */
struct words {
	uint32_t max;	   /* masks aside */
	uint32_t max_low;  /* of the lower halves of the same */
	bool has_mask;	   /* a small negative number */
	bool has_odd_word; /* that is no upper half of a 64-bit token */
};

struct sample {
	struct words little, big;
	bool has_subnormal, has_normal; /* as floats, of which zero is neither */
	bool not_float32, not_float64;	/* some value is no token as that */
};

static void add_word(struct words *words, uint32_t word, bool is_upper_half)
{
	words->has_odd_word |= is_upper_half && word && word != UINT32_MAX;
	if (word >= (uint32_t)MIN_MASK) {
		words->has_mask = true;
	} else {
		words->max = MAX(words->max, word);
		words->max_low = MAX(words->max_low, word & UINT16_MAX);
	}
}

static bool is_token(double value)
{
	return value >= MIN_MASK && value < MAX_VOCABULARY && value == (int32_t)value;
}

static void add_bytes(struct sample *sample, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at + 4 <= size; at += 4) {
		uint32_t word = load_u32(bytes + at);
		float narrow;
		double wide;

		add_word(&sample->little, word, at % 8);
		add_word(&sample->big, __builtin_bswap32(word), at % 8 == 0);
		sample->has_subnormal |= word && word < MIN_NORMAL_FLOAT;
		sample->has_normal |= word >= MIN_NORMAL_FLOAT;
		memcpy(&narrow, bytes + at, sizeof(narrow));
		sample->not_float32 |= !is_token(narrow);
		if (at % 8) {
			memcpy(&wide, bytes + at - 4, sizeof(wide));
			sample->not_float64 |= !is_token(wide);
		}
	}
}

static bool may_be_wide(const struct sample *sample)
{
	return MIN(sample->little.max, sample->big.max) < MAX_VOCABULARY || !sample->not_float32 ||
	       !sample->not_float64;
}

/* Takes pieces from end to end. Unless `takes_all`, stops once they rule out wide tokens. */
static int take_sample(struct scanner *scanner, bool takes_all, struct sample *sample)
{
	uint64_t size = scanner->file->size, count = divide_up(size, PIECE);
	uint64_t picks = MIN(count, MAX_PIECES);

	for (uint64_t i = 0; i < picks && (takes_all || may_be_wide(sample)); i++) {
		uint64_t offset = spread_pick(i, picks, count) * PIECE;
		size_t length = MIN(size - offset, PIECE);
		const uint8_t *bytes;
		int err = scanner_peek(scanner, offset, length, &bytes);

		if (err < 0)
			return err;
		add_bytes(sample, bytes, length);
	}
	return 0;
}

bool token_dtype_is_given(const struct rf_options *options)
{
	return (int)options->token_dtype != RF_AUTO;
}

/* Past the usual sizes, it shows in every second 16-bit half being far smaller than the rest. */
static bool are_tokens(const struct words *words)
{
	return words->max < USUAL_VOCABULARY ||
	       (words->max < MAX_VOCABULARY && words->max >> 16 < words->max_low / 16);
}

static const char *integer_type(const struct words *words, uint64_t size)
{
	if (words->has_odd_word || size % 8)
		return words->has_mask ? "int32" : "uint32";
	return "int64";
}

static int fail_readable(const char *type)
{
	return fail(EINVAL,
		    "it has no header, and its bytes fit %s tokens as well as uint16; set "
		    "token_dtype=%s, or token_dtype=uint16 if that is what it holds",
		    type, type);
}

static int fail_unreadable(const char *order, const char *type)
{
	return fail(
		EINVAL,
		"it has no header, and its bytes fit %s%s tokens as well as uint16; write them "
		"again with astype(\"<i4\"), or set token_dtype=uint16 if that is what it holds",
		order, type);
}

int token_width_check(struct scanner *scanner)
{
	uint64_t size = scanner->file->size;
	struct sample sample = { .not_float64 = size % 8 };
	int err;

	if (!size || size % 4)
		return 0;
	err = take_sample(scanner, false, &sample);
	if (err < 0)
		return err;
	if (are_tokens(&sample.little))
		return fail_readable(integer_type(&sample.little, size));
	if (!sample.not_float64)
		return fail_unreadable("", "float64");
	if (!sample.not_float32)
		return fail_readable("float32");
	if (are_tokens(&sample.big))
		return fail_unreadable("big-endian ", integer_type(&sample.big, size));
	return 0;
}

int token_type_of_words(struct scanner *scanner, enum rf_dtype *dtype)
{
	enum rf_dtype asked = scanner->options->token_dtype;
	struct sample sample = { 0 };
	int err;

	if (asked == RF_UINT32 || asked == RF_FLOAT32) {
		*dtype = asked;
		return 0;
	}
	err = take_sample(scanner, true, &sample);
	if (err < 0)
		return err;
	if (sample.has_normal && sample.has_subnormal)
		return fail(EINVAL,
			    "the data could be either; set token_dtype to uint32 or float32");
	*dtype = sample.has_normal ? RF_FLOAT32 : RF_UINT32;
	return 0;
}
