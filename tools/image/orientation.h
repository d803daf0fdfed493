// The orientation tag in an image's metadata. Malformed metadata has no orientation, which is 0.
#pragma once

#include <stddef.h>
#include <stdint.h>

// `data` is a TIFF structure, after an optional "Exif\0\0".
unsigned parse_exif_orientation(const uint8_t *data, size_t size);

unsigned parse_xmp_orientation(const char *text, size_t length);
