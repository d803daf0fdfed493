// A download's progress bar, drawn on stderr if that is a terminal.
#pragma once

#include <stdint.h>

typedef struct {
    const char *label; // nullptr hides the bar
    uint64_t start_ns, last_draw_ns;
    int64_t start_bytes;
} progress_bar;

progress_bar progress_create_bar(const char *label);
// `total_bytes` is negative if it is unknown.
void progress_draw_bar(progress_bar *bar, int64_t received_bytes, int64_t total_bytes);
void progress_erase_bar(const progress_bar *bar);
