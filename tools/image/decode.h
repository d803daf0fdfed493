// Decoding PNG and JPEG files as transformers' load_image does: to upright 8-bit RGB, without the alpha
// channel and without color management.
#pragma once

#include "base/file.h"
#include "image/image.h"

// Each checks IMAGE_MAX_PIXELS before it decodes any pixel. The messages do not name the file.
[[nodiscard]] pn_status decode_png(mapped_file file, arena *memory, rgb_image *image, pn_error *error);
[[nodiscard]] pn_status decode_jpeg(mapped_file file, arena *memory, rgb_image *image, pn_error *error);

// Selects the decoder by the file's signature.
[[nodiscard]] pn_status decode_image(mapped_file file, arena *memory, rgb_image *image, pn_error *error);
