// The settings of one generation request: a --jsonl line's keys, else the flags, else the checkpoint's.
#pragma once

#include "flags.h"
#include "json_line.h"

extern const flag generation_flags[];

typedef struct {
    int max_tokens;
    pn_sampling sampling;
    const char **stop_strings; // NULL-terminated; NULL if neither the line nor a flag gives any
    uint64_t seed;
} generation_settings;

// `object` is the --jsonl line, or zeroed. An invalid key fails with PN_BAD_INPUT.
[[nodiscard]] pn_status generation_settings_read(const command_line *line, json_span object,
                                                 pn_sampling default_sampling, arena *memory,
                                                 generation_settings *settings, pn_error *error);
