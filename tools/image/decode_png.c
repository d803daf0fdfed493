#include <ctype.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "image/decode.h"
#include "image/orientation.h"

[[noreturn]] static void handle_error(png_structp png, const char *message) {
    error_set(png_get_error_ptr(png), PN_BAD_INPUT, "malformed PNG file: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp, const char *) {}

static void read_bytes(png_structp png, uint8_t *bytes, size_t count) {
    mapped_file *unread = png_get_io_ptr(png);
    if (count > unread->size)
        png_error(png, "it is truncated");
    memcpy(bytes, unread->data, count);
    *unread = (mapped_file){unread->data + count, unread->size - count};
}

// ImageMagick stores EXIF as hexadecimal text after three header lines. This decodes `text` in place.
static unsigned parse_hex_exif_orientation(char *text) {
    size_t line_count = 0;
    size_t size = 0;
    for (const char *cursor = text; *cursor; cursor++) {
        line_count += *cursor == '\n';
        if (line_count >= 3 && isxdigit((unsigned char)cursor[0]) && isxdigit((unsigned char)cursor[1])) {
            text[size++] = (char)strtol((char[]){cursor[0], cursor[1], '\0'}, nullptr, 16);
            cursor++;
        }
    }
    return parse_exif_orientation((uint8_t *)text, size);
}

static unsigned read_orientation(png_structp png, png_infop info) {
    uint8_t *exif = nullptr;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png, info, &exif_size, &exif);
    unsigned exif_orientation = parse_exif_orientation(exif, exif_size);
    unsigned xmp_orientation = 0;
    png_text *texts = nullptr;
    const int text_count = png_get_text(png, info, &texts, nullptr);
    for (int i = 0; i < text_count; i++)
        if (!exif && strcmp(texts[i].key, "Raw profile type exif") == 0)
            exif_orientation = parse_hex_exif_orientation(texts[i].text);
        else if (strcmp(texts[i].key, "XML:com.adobe.xmp") == 0)
            xmp_orientation = parse_xmp_orientation(texts[i].text, strlen(texts[i].text));
    return exif_orientation ? exif_orientation : xmp_orientation;
}

// Pillow clamps 16-bit grayscale to 255, but takes the high byte of every other 16-bit format.
static void clamp_samples(png_structp, png_row_infop row, uint8_t *bytes) {
    for (size_t i = 0; i < (size_t)row->width * row->channels; i++)
        bytes[i] = bytes[2 * i] ? UINT8_MAX : bytes[2 * i + 1];
}

static pn_status read_image(png_structp png, png_infop info, arena *memory, rgb_image *image,
                            pn_error *error) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); // image_allocate has the limit
    png_read_info(png, info);
    TRY(image_allocate(png_get_image_width(png, info), png_get_image_height(png, info), memory, image,
                       error));
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16) {
        png_set_read_user_transform_fn(png, clamp_samples);
        png_set_user_transform_info(png, nullptr, 8, IMAGE_CHANNEL_COUNT);
    } else {
        png_set_strip_16(png);
    }
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int pass_count = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < pass_count; pass++)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image_get_pixel(image, 0, y), nullptr);
    png_read_end(png, info);
    *image = image_apply_orientation(*image, read_orientation(png, info));
    return PN_OK;
}

static pn_status catch_errors(png_structp png, png_infop info, arena *memory, rgb_image *image,
                              pn_error *error) {
    if (setjmp(png_jmpbuf(png)))
        return PN_BAD_INPUT;
    return read_image(png, info, memory, image, error);
}

pn_status decode_png(mapped_file file, arena *memory, rgb_image *image, pn_error *error) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, handle_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, read_bytes);
    const pn_status status = info ? catch_errors(png, info, memory, image, error) : OUT_OF_MEMORY(error);
    png_destroy_read_struct(&png, &info, nullptr);
    return status;
}
