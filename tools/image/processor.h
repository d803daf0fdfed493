// From an image file to a model's input, as transformers' ViTImageProcessor computes it with Pillow.
#pragma once

#include "image/image.h"

typedef struct {
    size_t height, width, shortest_edge; // either shortest_edge or the others; all 0 skips the step
} image_size;

typedef struct {
    image_size resize, crop;
    resample_filter filter;
    double rescale_factor;
    float mean[IMAGE_CHANNEL_COUNT], standard_deviation[IMAGE_CHANNEL_COUNT];
} image_processor;

// Reads a checkpoint's preprocessor_config.json, or the "image_processor" of its processor_config.json.
[[nodiscard]] pn_status image_processor_load(const char *directory, image_processor *processor,
                                             pn_error *error);

// Writes `pixels` [3][input_size][input_size]. Fails if the processed image has another size.
[[nodiscard]] pn_status image_processor_run(const image_processor *processor, const char *path,
                                            size_t input_size, float *pixels, pn_error *error);
