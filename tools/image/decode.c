#include "image/decode.h"

#include <string.h>

static bool has_signature(mapped_file file, const char *signature) {
    return file.size >= strlen(signature) && memcmp(file.data, signature, strlen(signature)) == 0;
}

pn_status decode_image(mapped_file file, arena *memory, rgb_image *image, pn_error *error) {
    if (has_signature(file, "\x89PNG"))
        return decode_png(file, memory, image, error);
    if (has_signature(file, "\xff\xd8\xff"))
        return decode_jpeg(file, memory, image, error);
    return FAIL(error, PN_BAD_INPUT, "%s",
                file.size ? "not a PNG or JPEG file; convert it to one of these formats"
                          : "the file is empty");
}
