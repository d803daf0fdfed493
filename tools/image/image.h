// 8-bit RGB images, and the geometric operations on them. Results are bit-identical to Pillow's.
#pragma once

#include "base/error.h"
#include "base/memory.h"

constexpr size_t IMAGE_MAX_PIXELS = 178'956'970; // Pillow's limit
constexpr size_t IMAGE_CHANNEL_COUNT = 3;

// A view: flipping or transposing changes the strides and copies nothing.
typedef struct {
    uint8_t *origin; // the top left pixel
    size_t width, height;
    ptrdiff_t x_stride, y_stride; // in bytes
} rgb_image;

// Pillow's numbers, which preprocessor_config.json uses.
typedef enum {
    RESAMPLE_NEAREST,
    RESAMPLE_LANCZOS,
    RESAMPLE_BILINEAR,
    RESAMPLE_BICUBIC,
    RESAMPLE_BOX,
    RESAMPLE_HAMMING,
} resample_filter;

static inline uint8_t *image_get_pixel(const rgb_image *image, size_t x, size_t y) {
    return image->origin + (ptrdiff_t)x * image->x_stride + (ptrdiff_t)y * image->y_stride;
}

// Allocates contiguous rows. Fails above IMAGE_MAX_PIXELS.
[[nodiscard]] pn_status image_allocate(size_t width, size_t height, arena *memory, rgb_image *image,
                                       pn_error *error);

// The upright view of an image that is stored with this EXIF orientation. Values outside 2 to 8 have no
// effect.
rgb_image image_apply_orientation(rgb_image image, unsigned orientation);

// Replaces `image` with a resized copy, as Image.resize does.
[[nodiscard]] pn_status image_resize(rgb_image *image, size_t width, size_t height, resample_filter filter,
                                     arena *memory, pn_error *error);
