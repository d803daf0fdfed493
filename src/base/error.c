#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(pn_error *error, pn_status status, const char *format, ...) {
    if (!error)
        return;
    pn_error result = {.status = status}; // an argument may point into error->message
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    for (char *c = result.message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';
    *error = result;
}
