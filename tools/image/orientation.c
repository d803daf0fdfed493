#include "image/orientation.h"

#include <ctype.h>
#include <string.h>

enum { TIFF_SHORT = 3, TIFF_LONG = 4, TIFF_ENTRY_SIZE = 12, TIFF_ORIENTATION_TAG = 0x112 };

// An integer of `byte_count` bytes in the byte order of the TIFF header, or 0 if it is out of bounds.
static uint32_t read_integer(const uint8_t *tiff, size_t size, size_t offset, size_t byte_count) {
    if (offset > size || byte_count > size - offset)
        return 0;
    uint32_t value = 0;
    for (size_t i = 0; i < byte_count; i++)
        value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : byte_count - 1 - i)];
    return value;
}

unsigned parse_exif_orientation(const uint8_t *data, size_t size) {
    static const char prefix[] = "Exif\0";
    while (size >= sizeof prefix && memcmp(data, prefix, sizeof prefix) == 0) {
        data += sizeof prefix;
        size -= sizeof prefix;
    }
    if (size < 4 || (memcmp(data, "II*\0", 4) != 0 && memcmp(data, "MM\0*", 4) != 0))
        return 0;
    const size_t directory_offset = read_integer(data, size, 4, 4);
    const size_t entry_count = read_integer(data, size, directory_offset, 2);
    for (size_t i = 0; i < entry_count; i++) {
        const size_t offset = directory_offset + 2 + i * TIFF_ENTRY_SIZE;
        const uint32_t type = read_integer(data, size, offset + 2, 2);
        if (read_integer(data, size, offset, 2) == TIFF_ORIENTATION_TAG &&
            (type == TIFF_SHORT || type == TIFF_LONG))
            return read_integer(data, size, offset + 8, type == TIFF_SHORT ? 2 : 4);
    }
    return 0;
}

unsigned parse_xmp_orientation(const char *text, size_t length) {
    static const char *const patterns[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
    for (size_t offset = 0; offset < length; offset++)
        for (size_t i = 0; i < 2; i++) {
            const size_t digit_offset = offset + strlen(patterns[i]);
            if (digit_offset < length && memcmp(text + offset, patterns[i], digit_offset - offset) == 0 &&
                isdigit((unsigned char)text[digit_offset]))
                return (unsigned)(text[digit_offset] - '0');
        }
    return 0;
}
