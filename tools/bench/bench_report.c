#include "bench/bench_report.h"

void bench_report_begin(bench_report *self, const command_line *line, const char *title,
                        const timed_model *model, const char *device_name, const char *kernel_path) {
    *self = (bench_report){.page.title = title, .writer.file = stdout};
    self->json = flag_is_given(line, "json") ? &self->writer : nullptr;
    if (self->json)
        json_begin_object(self->json, nullptr);
    if (model)
        timed_model_describe(model, &self->page, self->json);
    describe_device(device_name, &self->page, self->json);
    report_add_machine(&self->page, self->json, line, kernel_path);
    if (self->json)
        json_begin_array(self->json, "results");
}

pn_status bench_report_end(bench_report *self, const command_line *line, pn_error *error) {
    if (self->json) {
        json_end_array(self->json);
        json_end_object(self->json);
    }
    const pn_status status = report_emit(&self->page, line, error);
    report_free(&self->page);
    return status;
}
