#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

#include "image/decode.h"
#include "image/orientation.h"

// Each scan of a progressive file is a pass over the image, however few bytes it has. Encoders write
// about 10.
static constexpr int MAX_SCAN_COUNT = 500;
static constexpr size_t CMYK_CHANNEL_COUNT = 4;

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that the callbacks can cast their argument
    struct jpeg_error_mgr error_manager;
    struct jpeg_progress_mgr progress_monitor;
    jmp_buf error_target;
    pn_error *error;
} jpeg_decoder;

[[noreturn]] static void handle_error(j_common_ptr jpeg) {
    jpeg_decoder *decoder = (jpeg_decoder *)jpeg;
    char message[JMSG_LENGTH_MAX] = "it is truncated";
    if (jpeg->err->msg_code != JWRN_JPEG_EOF)
        jpeg->err->format_message(jpeg, message);
    error_set(decoder->error, PN_BAD_INPUT, "malformed or unsupported JPEG file: %s", message);
    longjmp(decoder->error_target, 1);
}

// After these warnings libjpeg would substitute gray for the missing pixels.
static void handle_warning(j_common_ptr jpeg, int) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC)
        handle_error(jpeg);
}

static void check_scan_count(j_common_ptr jpeg) {
    jpeg_decoder *decoder = (jpeg_decoder *)jpeg;
    if (decoder->jpeg.input_scan_number > MAX_SCAN_COUNT) {
        error_set(decoder->error, PN_BAD_INPUT, "the JPEG file exceeds the limit of %d scans",
                  MAX_SCAN_COUNT);
        longjmp(decoder->error_target, 1);
    }
}

static unsigned read_orientation(jpeg_saved_marker_ptr marker) {
    static const char xmp_prefix[] = "http://ns.adobe.com/xap/1.0/";
    unsigned exif_orientation = 0;
    unsigned xmp_orientation = 0;
    for (; marker && !exif_orientation; marker = marker->next)
        if (marker->data_length > sizeof xmp_prefix &&
            memcmp(marker->data, xmp_prefix, sizeof xmp_prefix) == 0)
            xmp_orientation = parse_xmp_orientation((const char *)marker->data, marker->data_length);
        else
            exif_orientation = parse_exif_orientation(marker->data, marker->data_length);
    return exif_orientation ? exif_orientation : xmp_orientation;
}

// The samples are inverted, as Adobe writes them.
static void convert_cmyk_row(const uint8_t *cmyk, size_t width, uint8_t *rgb) {
    for (size_t x = 0; x < width; x++, cmyk += CMYK_CHANNEL_COUNT, rgb += IMAGE_CHANNEL_COUNT)
        for (size_t channel = 0; channel < IMAGE_CHANNEL_COUNT; channel++)
            rgb[channel] = (uint8_t)((cmyk[channel] * cmyk[3] + UINT8_MAX / 2) / UINT8_MAX);
}

static pn_status read_image(jpeg_decoder *decoder, mapped_file file, arena *memory, rgb_image *image) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress_monitor;
    jpeg_mem_src(jpeg, (const uint8_t *)file.data, file.size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    TRY(image_allocate(jpeg->image_width, jpeg->image_height, memory, image, decoder->error));
    const bool is_cmyk = jpeg->out_color_space == JCS_CMYK;
    uint8_t *cmyk_row = arena_alloc(memory, image->width, CMYK_CHANNEL_COUNT);
    if (!cmyk_row)
        return OUT_OF_MEMORY(decoder->error);
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    for (size_t y = 0; y < image->height; y++) {
        uint8_t *row = image_get_pixel(image, 0, y);
        jpeg_read_scanlines(jpeg, is_cmyk ? &cmyk_row : &row, 1);
        if (is_cmyk)
            convert_cmyk_row(cmyk_row, image->width, row);
    }
    *image = image_apply_orientation(*image, read_orientation(jpeg->marker_list));
    return PN_OK;
}

static pn_status catch_errors(jpeg_decoder *decoder, mapped_file file, arena *memory, rgb_image *image) {
    if (setjmp(decoder->error_target))
        return PN_BAD_INPUT;
    return read_image(decoder, file, memory, image);
}

pn_status decode_jpeg(mapped_file file, arena *memory, rgb_image *image, pn_error *error) {
    jpeg_decoder decoder = {.progress_monitor.progress_monitor = check_scan_count, .error = error};
    decoder.jpeg.err = jpeg_std_error(&decoder.error_manager);
    decoder.error_manager.error_exit = handle_error;
    decoder.error_manager.emit_message = handle_warning;
    const pn_status status = catch_errors(&decoder, file, memory, image);
    jpeg_destroy_decompress(&decoder.jpeg);
    return status;
}
