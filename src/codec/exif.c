/* The orientation that an image's EXIF or XMP gives. */
#include <ctype.h>

#include "codec/codec.h"

#define ORIENTATION_TAG 0x112
#define ENTRY_SIZE 12
#define TYPE_SHORT 3
#define TYPE_LONG 4

static uint32_t short_at(const uint8_t *at, bool big)
{
	return big ? load_be16(at) : load_le16(at);
}

static uint32_t long_at(const uint8_t *at, bool big)
{
	return big ? load_be32(at) : load_u32(at);
}

static uint32_t or_upright(uint32_t orientation)
{
	return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

/* From a TIFF header, which may follow "Exif\0\0". */
uint32_t exif_orientation(const uint8_t *data, size_t size)
{
	uint64_t at;
	uint32_t count;
	bool big;

	while (size >= 6 && memcmp(data, "Exif\0", 6) == 0) {
		data += 6;
		size -= 6;
	}
	if (size < 8 || (memcmp(data, "II*", 4) != 0 && memcmp(data, "MM\0*", 4) != 0))
		return 0;
	big = data[0] == 'M';
	at = long_at(data + 4, big);
	if (!range_fits(at, 2, size))
		return 0;
	count = short_at(data + at, big);
	for (at += 2; count-- && range_fits(at, ENTRY_SIZE, size); at += ENTRY_SIZE) {
		uint32_t type = short_at(data + at + 2, big), value = 0;

		if (short_at(data + at, big) != ORIENTATION_TAG)
			continue;
		if (type == TYPE_SHORT)
			value = short_at(data + at + 8, big);
		else if (type == TYPE_LONG)
			value = long_at(data + at + 8, big);
		return or_upright(value);
	}
	return 0;
}

/* It is an attribute or an element. */
static uint32_t xmp_orientation(const uint8_t *data, size_t size)
{
	static const char name[] = "tiff:Orientation";
	const uint8_t *at;

	while (size && (at = memmem(data, size, name, strlen(name)))) {
		at += strlen(name);
		size -= (size_t)(at - data);
		data = at;
		if (size >= 2 && at[0] == '>' && isdigit(at[1]))
			return or_upright(at[1] - '0');
		if (size >= 3 && at[0] == '=' && (at[1] == '"' || at[1] == '\'') && isdigit(at[2]))
			return or_upright(at[2] - '0');
	}
	return 1;
}

uint32_t metadata_orientation(struct metadata exif, struct metadata xmp)
{
	return exif_orientation(exif.data, exif.size) ?: xmp_orientation(xmp.data, xmp.size);
}
