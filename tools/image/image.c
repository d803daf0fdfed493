#include "image/image.h"

#include <math.h>
#include <stdckdint.h>

static constexpr int WEIGHT_FRACTION_BITS = 22; // the fixed-point format of the filters' weights

pn_status image_allocate(size_t width, size_t height, arena *memory, rgb_image *image, pn_error *error) {
    size_t pixel_count;
    if (ckd_mul(&pixel_count, width, height) || pixel_count > IMAGE_MAX_PIXELS)
        return FAIL(error, PN_BAD_INPUT,
                    "%zu x %zu pixels exceed the limit of %zu; downscale or crop the image", width, height,
                    IMAGE_MAX_PIXELS);
    *image = (rgb_image){arena_alloc(memory, pixel_count, IMAGE_CHANNEL_COUNT), width, height,
                         IMAGE_CHANNEL_COUNT, (ptrdiff_t)(width * IMAGE_CHANNEL_COUNT)};
    return image->origin ? PN_OK : OUT_OF_MEMORY(error);
}

static rgb_image transpose_image(rgb_image image) {
    return (rgb_image){image.origin, image.height, image.width, image.y_stride, image.x_stride};
}

static rgb_image flip_left_right(rgb_image image) {
    image.origin = image_get_pixel(&image, image.width - 1, 0);
    image.x_stride = -image.x_stride;
    return image;
}

rgb_image image_apply_orientation(rgb_image image, unsigned orientation) {
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8)
        image = flip_left_right(image);
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7)
        image = transpose_image(flip_left_right(transpose_image(image)));
    return orientation >= 5 && orientation <= 8 ? transpose_image(image) : image;
}

static double compute_sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

static double evaluate_filter(resample_filter filter, double x) {
    const double distance = fabs(x);
    switch (filter) {
    case RESAMPLE_LANCZOS:
        return distance < 3 ? compute_sinc(x) * compute_sinc(x / 3) : 0;
    case RESAMPLE_BILINEAR:
        return fmax(1 - distance, 0);
    case RESAMPLE_BICUBIC: // Keys' kernel with a = -0.5
        if (distance < 1)
            return (1.5 * distance - 2.5) * distance * distance + 1;
        return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
    case RESAMPLE_HAMMING:
        return distance < 1 ? compute_sinc(x) * (0.54F + 0.46F * cos(M_PI * x)) : 0;
    default:
        return x > -0.5 && x <= 0.5;
    }
}

// One output column is the weighted sum of `count` input columns.
typedef struct {
    size_t first_index, count;
    int32_t *weights;
} filter_taps;

// When downscaling, the filter is widened by `scale`, which antialiases.
static filter_taps compute_taps(resample_filter filter, double center, double scale, size_t input_width,
                                arena *memory) {
    static const double radii[] = {[RESAMPLE_LANCZOS] = 3,
                                   [RESAMPLE_BILINEAR] = 1,
                                   [RESAMPLE_BICUBIC] = 2,
                                   [RESAMPLE_BOX] = 0.5,
                                   [RESAMPLE_HAMMING] = 1};
    const double radius = radii[filter] * fmax(scale, 1);
    const double step = 1 / fmax(scale, 1);
    filter_taps taps = {.first_index = (size_t)fmax(center - radius + 0.5, 0)};
    taps.count = min_size((size_t)(center + radius + 0.5), input_width) - taps.first_index;
    taps.weights = arena_alloc(memory, taps.count, sizeof *taps.weights);
    double weight_sum = 0;
    for (size_t i = 0; i < taps.count; i++)
        weight_sum += evaluate_filter(filter, ((double)(taps.first_index + i) - center + 0.5) * step);
    for (size_t i = 0; taps.weights && weight_sum != 0 && i < taps.count; i++) {
        const double weight = evaluate_filter(filter, ((double)(taps.first_index + i) - center + 0.5) * step);
        taps.weights[i] = (int32_t)lround(ldexp(weight / weight_sum, WEIGHT_FRACTION_BITS));
    }
    return taps;
}

static void filter_pixel(const rgb_image *input, const filter_taps *taps, size_t y, uint8_t *output) {
    int32_t sums[IMAGE_CHANNEL_COUNT] = {};
    for (size_t i = 0; i < taps->count; i++) {
        const uint8_t *pixel = image_get_pixel(input, taps->first_index + i, y);
#pragma GCC unroll 3
        for (size_t channel = 0; channel < IMAGE_CHANNEL_COUNT; channel++)
            sums[channel] += pixel[channel] * taps->weights[i];
    }
    for (size_t channel = 0; channel < IMAGE_CHANNEL_COUNT; channel++) {
        const int32_t value = (sums[channel] + (1 << (WEIGHT_FRACTION_BITS - 1))) >> WEIGHT_FRACTION_BITS;
        output[channel] = (uint8_t)(value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value);
    }
}

// Resizes the rows and transposes the result, so two calls resize both axes.
static pn_status resize_and_transpose(rgb_image *image, size_t width, resample_filter filter, arena *memory,
                                      pn_error *error) {
    static int32_t unit_weight = 1 << WEIGHT_FRACTION_BITS;
    rgb_image output = *image;
    if (width != image->width) {
        TRY(image_allocate(width, image->height, memory, &output, error));
        filter_taps *columns = arena_alloc(memory, width, sizeof *columns);
        const double scale = (double)image->width / (double)width;
        double nearest_x = scale / 2; // accumulated, with Pillow's rounding errors
        for (size_t x = 0; columns && x < width; x++) {
            columns[x] = filter == RESAMPLE_NEAREST
                             ? (filter_taps){min_size((size_t)nearest_x, image->width - 1), 1, &unit_weight}
                             : compute_taps(filter, ((double)x + 0.5) * scale, scale, image->width, memory);
            nearest_x += scale;
        }
        if (!columns || memory->has_failed)
            return OUT_OF_MEMORY(error);
        for (size_t y = 0; y < image->height; y++)
            for (size_t x = 0; x < width; x++)
                filter_pixel(image, &columns[x], y, image_get_pixel(&output, x, y));
    }
    *image = transpose_image(output);
    return PN_OK;
}

pn_status image_resize(rgb_image *image, size_t width, size_t height, resample_filter filter, arena *memory,
                       pn_error *error) {
    // Each pass rounds to 8 bits, so their order must be Pillow's.
    const double height_reduction = (double)image->height - (double)height;
    const double width_reduction = (double)image->width - (double)width;
    const bool is_vertical_first = height_reduction > 0 && height_reduction > 2 * width_reduction;
    if (is_vertical_first)
        *image = transpose_image(*image);
    TRY(resize_and_transpose(image, is_vertical_first ? height : width, filter, memory, error));
    TRY(resize_and_transpose(image, is_vertical_first ? width : height, filter, memory, error));
    if (is_vertical_first)
        *image = transpose_image(*image);
    return PN_OK;
}
