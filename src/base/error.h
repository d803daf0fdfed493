// Reporting failures to the caller.
#pragma once

#include "prenorm.h"

// Fills `error`, unless it is null. Control characters become spaces, so the message stays one line.
[[gnu::format(printf, 3, 4)]] void error_set(pn_error *error, pn_status status, const char *format, ...);

// Fills `error` and evaluates to `status`.
#define FAIL(error, status, ...) (error_set(error, status, __VA_ARGS__), (pn_status)(status))
#define OUT_OF_MEMORY(error) FAIL(error, PN_NO_MEMORY, "out of memory")

// Returns the status of `call` if it failed.
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        const pn_status try_status = (call);                                                                 \
        if (try_status != PN_OK)                                                                             \
            return try_status;                                                                               \
    } while (0)
