// Image decoding and preprocessing, against Pillow and transformers (scripts/classify_fixtures.py).
#include "image/decode.h"
#include "image/orientation.h"
#include "image/processor.h"
#include "support/command.h"
#include "support/golden.h"

#define IMAGES "tests/fixtures/images/"

static constexpr uint32_t FNV_OFFSET_BASIS = 0x811C9DC5;

static uint32_t update_hash(uint32_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x01000193;
    return hash;
}

// The contents are to be freed.
static mapped_file read_image_file(const char *name) {
    char path[PATH_SIZE];
    assert_ok(path_join(path, IMAGES, name, &error));
    mapped_file file = {};
    file.data = read_file(path, &file.size);
    return file;
}

static pn_status decode_and_discard(mapped_file file, pn_error *error) {
    arena memory = {};
    rgb_image image;
    const pn_status status = decode_image(file, &memory, &image, error);
    arena_free(&memory);
    return status;
}

static pn_status load_config(const char *config, image_processor *processor, pn_error *error) {
    const char *directory = create_temp_directory();
    write_file(directory, "preprocessor_config.json", config, strlen(config));
    return image_processor_load(directory, processor, error);
}

TEST(decoded_pixels_match_load_image) {
    cJSON *golden = load_golden("images");
    for (const cJSON *expected = get_member(golden, "decoded")->child; expected; expected = expected->next) {
        const mapped_file file = read_image_file(get_member_string(expected, "file"));
        arena memory = {};
        rgb_image image;
        assert_ok(decode_image(file, &memory, &image, &error));
        uint32_t hash = FNV_OFFSET_BASIS;
        for (size_t y = 0; y < image.height; y++)
            for (size_t x = 0; x < image.width; x++)
                hash = update_hash(hash, image_get_pixel(&image, x, y), IMAGE_CHANNEL_COUNT);
        if (hash != get_member_number(expected, "hash") ||
            image.width != (size_t)get_member_number(expected, "width"))
            fail_test(__FILE__, __LINE__, "expected %s", cJSON_PrintUnformatted(expected));
        arena_free(&memory);
        free((void *)file.data);
    }
    cJSON_Delete(golden);
}

TEST(processed_pixels_match_transformers) {
    cJSON *golden = load_golden("images");
    for (const cJSON *expected = get_member(golden, "processed")->child; expected;
         expected = expected->next) {
        char *config = cJSON_Print(get_member(expected, "config"));
        image_processor processor;
        assert_ok(load_config(config, &processor, &error));
        const size_t size = (size_t)get_member_number(expected, "size");
        const size_t byte_count = IMAGE_CHANNEL_COUNT * size * size * sizeof(float);
        float *pixels = malloc(byte_count);
        char path[PATH_SIZE];
        assert_ok(path_join(path, IMAGES, get_member_string(expected, "file"), &error));
        assert_ok(image_processor_run(&processor, path, size, pixels, &error));
        if (update_hash(FNV_OFFSET_BASIS, pixels, byte_count) != get_member_number(expected, "hash"))
            fail_test(__FILE__, __LINE__, "expected %s", cJSON_PrintUnformatted(expected));
        free(pixels);
        cJSON_free(config);
    }
    cJSON_Delete(golden);
}

TEST(unsupported_and_malformed_settings_are_rejected_by_name) {
    static const struct {
        const char *config;
        pn_status status;
        const char *message;
    } cases[] = {
        {"{\"image_processor_type\": \"DeiTImageProcessor\"}", PN_UNSUPPORTED, "image_processor_type"},
        {"{\"feature_extractor_type\": \"BeitFeatureExtractor\"}", PN_UNSUPPORTED, "feature_extractor_type"},
        {"{\"auto_map\": {\"AutoImageProcessor\": \"a.B\"}}", PN_UNSUPPORTED, "auto_map"},
        {"{\"size\": {\"shortest_edge\": 8, \"longest_edge\": 9}}", PN_UNSUPPORTED, "size.longest_edge"},
        {"{\"size\": {\"max_height\": 8, \"max_width\": 8}}", PN_UNSUPPORTED, "size.max_height"},
        {"{\"resample\": 6}", PN_UNSUPPORTED, "resample = 6"},
        {"{\"do_pad\": true, \"pad_size\": 32}", PN_UNSUPPORTED, "pad_size"},
        {"{\"size\": 0}", PN_BAD_FILE, "size must give"},
        {"{\"size\": [8]}", PN_BAD_FILE, "size must give"},
        {"{\"size\": {\"height\": 8, \"width\": 1e9}}", PN_BAD_FILE, "size must give"},
        {"{\"do_center_crop\": true}", PN_BAD_FILE, "crop_size"},
        {"{\"do_center_crop\": true, \"crop_size\": {\"shortest_edge\": 8}}", PN_BAD_FILE, "crop_size"},
        {"{\"image_mean\": [0.5, 0.5]}", PN_BAD_FILE, "image_mean"},
        {"{\"image_std\": [1, 0, 1]}", PN_BAD_FILE, "image_std"},
        {"{\"do_resize\": \"no\"}", PN_BAD_FILE, "do_resize"},
    };
    image_processor processor;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_fails(load_config(cases[i].config, &processor, &error), cases[i].status, cases[i].message);
    assert_fails(image_processor_load(create_temp_directory(), &processor, &error), PN_NOT_FOUND,
                 "preprocessor_config.json");
}

TEST(nested_processor_config_takes_precedence) {
    const char *directory = create_temp_directory();
    image_processor processor;
    write_file(directory, "preprocessor_config.json", "{\"size\": 8}", 11);
    write_file(directory, "processor_config.json", "{}", 2);
    assert_ok(image_processor_load(directory, &processor, &error));
    assert_int_equal(processor.resize.width, 8);
    set_key(directory, "processor_config.json", "image_processor", "{\"size\": 9}");
    assert_ok(image_processor_load(directory, &processor, &error));
    assert_int_equal(processor.resize.width, 9);
}

TEST(processed_size_must_equal_the_input_size) {
    image_processor processor;
    assert_ok(load_config("{\"do_resize\": false}", &processor, &error));
    assert_fails(image_processor_run(&processor, IMAGES "gray.jpg", 13, nullptr, &error), PN_BAD_INPUT,
                 "gray.jpg: 19 x 13 pixels after preprocessing, but the model takes 13 x 13");
}

TEST(every_truncated_file_is_rejected) {
    static const char *const names[] = {"interlaced.png", "exif-6.jpg", "progressive.jpg"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const mapped_file file = read_image_file(names[i]);
        // A baseline JPEG file is complete without its final 2-byte marker.
        for (size_t size = 4; size < file.size - 2; size++)
            assert_fails(decode_and_discard((mapped_file){file.data, size}, &error), PN_BAD_INPUT,
                         "truncated");
        free((void *)file.data);
    }
}

TEST(other_formats_are_rejected) {
    assert_fails(decode_and_discard((mapped_file){"GIF89a", 6}, &error), PN_BAD_INPUT, "not a PNG or JPEG");
    assert_fails(decode_and_discard((mapped_file){}, &error), PN_BAD_INPUT, "empty");
}

// Neither file has its pixel data, so decoding would report that instead.
TEST(pixel_limit_is_checked_before_decoding) {
    static const char png[] =
        "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0N \0\0N \1\0\0\0\0\xcb\x0b\x7b\x94\0\0\0\0IDAT";
    static const char jpeg[] = "\xff\xd8\xff\xc0\0\x0b\x08N N \1\1\x11\0\xff\xda\0\x08\1\1\0\0\x3f\0";
    const char *message = "20000 x 20000 pixels exceed the limit of 178956970";
    assert_fails(decode_and_discard((mapped_file){png, sizeof png - 1}, &error), PN_BAD_INPUT, message);
    assert_fails(decode_and_discard((mapped_file){jpeg, sizeof jpeg - 1}, &error), PN_BAD_INPUT, message);
}

TEST(jpeg_scan_count_is_limited) {
    enum { REPEAT_COUNT = 500, END_MARKER_SIZE = 2 };
    const mapped_file file = read_image_file("progressive.jpg");
    const char *first_scan = file.data;
    while (memcmp(first_scan, "\xff\xda", 2) != 0)
        first_scan++;
    const char *scan_end = first_scan;
    while (memcmp(scan_end, "\xff\xc4", 2) != 0)
        scan_end++;
    char *data = nullptr;
    size_t size = 0;
    FILE *stream = open_memstream(&data, &size);
    fwrite(file.data, 1, scan_end - file.data, stream);
    for (int i = 0; i < REPEAT_COUNT; i++)
        fwrite(first_scan, 1, scan_end - first_scan, stream);
    fwrite("\xff\xd9", 1, END_MARKER_SIZE, stream);
    fclose(stream);
    assert_fails(decode_and_discard((mapped_file){data, size}, &error), PN_BAD_INPUT, "limit of 500 scans");
    free(data);
    free((void *)file.data);
}

TEST(mutated_files_decode_or_fail_with_a_message) {
    static const char *const names[] = {"exif-text.png", "exif-7.jpg", "xmp.jpg", "cmyk.jpg"};
    uint64_t seed = 1;
    for (size_t i = 0; i < 400; i++) {
        const mapped_file file = read_image_file(names[i % COUNT(names)]);
        ((uint8_t *)file.data)[draw_random_index(&seed, (uint32_t)file.size)] = draw_random_index(&seed, 256);
        pn_error error = {};
        const pn_status status = decode_and_discard(file, &error);
        assert_true(status == PN_OK || (status == PN_BAD_INPUT && error.message[0]));
        free((void *)file.data);
    }
}

TEST(exif_offsets_outside_the_data_give_no_orientation) {
    static const uint8_t exif[] = "MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\6";
    assert_int_equal(parse_exif_orientation(exif, sizeof exif - 1), 6);
    for (size_t size = 0; size < sizeof exif - 1; size++)
        assert_int_equal(parse_exif_orientation(exif, size), 0);
    assert_int_equal(parse_exif_orientation((const uint8_t *)"II*\0\xff\xff\xff\xff", 8), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoded_pixels_match_load_image),
        cmocka_unit_test(processed_pixels_match_transformers),
        cmocka_unit_test(unsupported_and_malformed_settings_are_rejected_by_name),
        cmocka_unit_test(nested_processor_config_takes_precedence),
        cmocka_unit_test(processed_size_must_equal_the_input_size),
        cmocka_unit_test(every_truncated_file_is_rejected),
        cmocka_unit_test(other_formats_are_rejected),
        cmocka_unit_test(pixel_limit_is_checked_before_decoding),
        cmocka_unit_test(jpeg_scan_count_is_limited),
        cmocka_unit_test(mutated_files_decode_or_fail_with_a_message),
        cmocka_unit_test(exif_offsets_outside_the_data_give_no_orientation),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
