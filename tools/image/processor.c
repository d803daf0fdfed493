// scripts/classify_fixtures.py checks that these are all the keys of the installed transformers.
#include "image/processor.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "image/decode.h"

static constexpr size_t DEFAULT_SIZE = 224;
static constexpr int MAX_SIZE = 8192;

// A setting that is on by default. In transformers, null turns it off.
static bool is_enabled(json_reader *reader, const char *key) {
    return json_read_bool(reader, key, !cJSON_GetObjectItemCaseSensitive(reader->object, key));
}

// A side's length, or 0 if `value` is not one.
static size_t get_side_length(const cJSON *value) {
    return json_is_count(value, MAX_SIZE) ? (size_t)value->valueint : 0;
}

static image_size read_size(json_reader *reader, const char *key, bool is_square_by_default) {
    const cJSON *value = json_get(reader->object, key);
    const size_t length = get_side_length(value);
    image_size size =
        is_square_by_default ? (image_size){length, length} : (image_size){.shortest_edge = length};
    if (cJSON_IsArray(value))
        size = (image_size){get_side_length(value->child), get_side_length(cJSON_GetArrayItem(value, 1))};
    if (cJSON_IsObject(value)) {
        size = (image_size){get_side_length(json_get(value, "height")),
                            get_side_length(json_get(value, "width")),
                            get_side_length(json_get(value, "shortest_edge"))};
        for (const cJSON *member = value->child; member; member = member->next)
            if (!cJSON_IsNull(member) && strcmp(member->string, "height") != 0 &&
                strcmp(member->string, "width") != 0 && strcmp(member->string, "shortest_edge") != 0)
                json_fail(reader, PN_UNSUPPORTED, "%s.%.80s is not supported", key, member->string);
    }
    if (size.shortest_edge ? size.height || size.width : !size.height || !size.width)
        json_fail(reader, PN_BAD_FILE, "%s must give a height and a width, or a shortest_edge, from 1 to %d",
                  key, MAX_SIZE);
    return size;
}

// One number for all channels, or a list. ViT's default is 0.5.
static void read_channel_values(json_reader *reader, const char *key, float values[IMAGE_CHANNEL_COUNT]) {
    const cJSON *value = json_get(reader->object, key);
    const bool is_list = cJSON_IsArray(value) && cJSON_GetArraySize(value) == IMAGE_CHANNEL_COUNT;
    for (size_t i = 0; i < IMAGE_CHANNEL_COUNT; i++) {
        values[i] =
            value ? (float)cJSON_GetNumberValue(is_list ? cJSON_GetArrayItem(value, (int)i) : value) : 0.5F;
        if (!isfinite(values[i]))
            json_fail(reader, PN_BAD_FILE, "%s must be a number or a list of 3 numbers", key);
    }
}

// Other classes have other defaults and steps.
static void check_processor_class(json_reader *reader) {
    static const char *const classes[] = {"ViTImageProcessor", "ViTImageProcessorFast",
                                          "ViTImageProcessorPil", "ViTFeatureExtractor"};
    const char *key =
        json_get(reader->object, "image_processor_type") ? "image_processor_type" : "feature_extractor_type";
    const char *class = json_read_string(reader, key, classes[0]);
    bool is_supported = false;
    for (size_t i = 0; i < COUNT(classes); i++)
        is_supported |= strcmp(class, classes[i]) == 0;
    if (!is_supported)
        json_fail(reader, PN_UNSUPPORTED, "%s = \"%.80s\" is not supported; expected %s", key, class,
                  classes[0]);
    if (json_get(reader->object, "auto_map"))
        json_fail(reader, PN_UNSUPPORTED, "auto_map, which names custom code, is not supported");
}

static void read_settings(json_reader *reader, image_processor *processor) {
    *processor = (image_processor){.rescale_factor = 1, .standard_deviation = {1, 1, 1}};
    check_processor_class(reader);
    if (is_enabled(reader, "do_resize")) {
        processor->resize = json_get(reader->object, "size")
                                ? read_size(reader, "size", is_enabled(reader, "default_to_square"))
                                : (image_size){DEFAULT_SIZE, DEFAULT_SIZE};
        const int filter = json_read_count(reader, "resample", RESAMPLE_BILINEAR);
        if (filter > RESAMPLE_HAMMING)
            json_fail(reader, PN_UNSUPPORTED, "resample = %d is not supported; expected 0 to 5", filter);
        else if (filter >= RESAMPLE_NEAREST)
            processor->filter = (resample_filter)filter;
    }
    if (json_read_bool(reader, "do_center_crop", false))
        processor->crop = read_size(reader, "crop_size", true);
    if (processor->crop.shortest_edge)
        json_fail(reader, PN_BAD_FILE, "crop_size must give a height and a width");
    if (is_enabled(reader, "do_rescale"))
        processor->rescale_factor = json_read_number(reader, "rescale_factor", 1.0 / UINT8_MAX);
    if (is_enabled(reader, "do_normalize")) {
        read_channel_values(reader, "image_mean", processor->mean);
        read_channel_values(reader, "image_std", processor->standard_deviation);
    }
    for (size_t i = 0; i < IMAGE_CHANNEL_COUNT; i++)
        if (processor->standard_deviation[i] == 0)
            json_fail(reader, PN_BAD_FILE, "image_std must not be 0");
    if (json_read_bool(reader, "do_pad", false) && json_get(reader->object, "pad_size"))
        json_fail(reader, PN_UNSUPPORTED, "do_pad with a pad_size is not supported");
}

pn_status image_processor_load(const char *directory, image_processor *processor, pn_error *error) {
    char path[PATH_SIZE];
    cJSON *root = nullptr;
    TRY(path_join(path, directory, "processor_config.json", error));
    if (file_exists(directory, "processor_config.json"))
        TRY(json_load(path, &root, error));
    json_reader reader = {json_get(root, "image_processor"), path, error};
    if (!reader.object) {
        cJSON_Delete(root);
        TRY(path_join(path, directory, "preprocessor_config.json", error));
        TRY(json_load(path, &root, error));
        reader.object = root;
    }
    read_settings(&reader, processor);
    cJSON_Delete(root);
    return reader.status;
}

static pn_status resize_image(const image_processor *processor, rgb_image *image, arena *memory,
                              pn_error *error) {
    image_size size = processor->resize;
    if (size.shortest_edge) {
        const size_t shortest_edge = min_size(image->width, image->height);
        size.width = image->width * size.shortest_edge / shortest_edge;
        size.height = image->height * size.shortest_edge / shortest_edge;
    }
    return size.width ? image_resize(image, size.width, size.height, processor->filter, memory, error)
                      : PN_OK;
}

// Crops the center, rescales and normalizes. A crop that exceeds the image is padded with black.
static void write_pixels(const image_processor *processor, const rgb_image *image, size_t size,
                         float *pixels) {
    for (size_t channel = 0; channel < IMAGE_CHANNEL_COUNT; channel++)
        for (size_t row = 0; row < size; row++)
            for (size_t column = 0; column < size; column++) {
                const double x = (double)column + floor(((double)image->width - (double)size) / 2);
                const double y = (double)row + floor(((double)image->height - (double)size) / 2);
                const bool is_inside =
                    x >= 0 && x < (double)image->width && y >= 0 && y < (double)image->height;
                const int sample = is_inside ? image_get_pixel(image, (size_t)x, (size_t)y)[channel] : 0;
                *pixels++ = ((float)(sample * processor->rescale_factor) - processor->mean[channel]) /
                            processor->standard_deviation[channel];
            }
}

static pn_status process_file(const image_processor *processor, mapped_file file, size_t input_size,
                              float *pixels, arena *memory, pn_error *error) {
    rgb_image image;
    TRY(decode_image(file, memory, &image, error));
    TRY(resize_image(processor, &image, memory, error));
    const image_size size = processor->crop.width ? processor->crop : (image_size){image.height, image.width};
    if (size.width != input_size || size.height != input_size)
        return FAIL(
            error, PN_BAD_INPUT,
            "%zu x %zu pixels after preprocessing, but the model takes %zu x %zu; check do_resize, size "
            "and crop_size in preprocessor_config.json",
            size.width, size.height, input_size, input_size);
    write_pixels(processor, &image, input_size, pixels);
    return PN_OK;
}

pn_status image_processor_run(const image_processor *processor, const char *path, size_t input_size,
                              float *pixels, pn_error *error) {
    mapped_file file;
    TRY(file_map(path, &file, error));
    arena memory = {};
    pn_error cause = {};
    const pn_status status = process_file(processor, file, input_size, pixels, &memory, &cause);
    arena_free(&memory);
    file_unmap(&file);
    return status == PN_OK ? PN_OK : FAIL(error, status, "%s: %s", path, cause.message);
}
