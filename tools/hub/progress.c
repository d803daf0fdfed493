#include "hub/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "hub/environment.h"

static constexpr uint64_t REDRAW_INTERVAL_NS = 100'000'000;

progress_bar progress_create_bar(const char *label) {
    const bool is_visible = isatty(STDERR_FILENO) && !environment_is_true("HF_HUB_DISABLE_PROGRESS_BARS");
    return (progress_bar){.label = is_visible ? label : nullptr};
}

void progress_draw_bar(progress_bar *bar, int64_t received_bytes, int64_t total_bytes) {
    static const char full_bar[] = "====================";
    const uint64_t now_ns = clock_get_ns();
    if (!bar->label || now_ns - bar->last_draw_ns < REDRAW_INTERVAL_NS)
        return;
    if (!bar->last_draw_ns) {
        bar->start_ns = now_ns - 1;
        bar->start_bytes = received_bytes;
    }
    bar->last_draw_ns = now_ns;
    const double megabytes_per_second =
        (double)(received_bytes - bar->start_bytes) / (double)(now_ns - bar->start_ns) * 1e3;
    fprintf(stderr, "\r%.24s ", bar->label);
    if (total_bytes > 0) {
        constexpr int width = sizeof full_bar - 1;
        const int filled_width = (int)((double)received_bytes / (double)total_bytes * width);
        fprintf(stderr, "[%-*.*s] %.1f/", width, filled_width, full_bar, (double)received_bytes / 1e6);
    }
    fprintf(stderr, "%.1f MB  %.1f MB/s\033[K",
            (double)(total_bytes > 0 ? total_bytes : received_bytes) / 1e6, megabytes_per_second);
}

void progress_erase_bar(const progress_bar *bar) {
    if (bar->last_draw_ns)
        fputs("\r\033[K", stderr);
}
