// One run in Chrome's trace format: phases that contain passes that contain steps. Nothing is subtracted.
#include "profile/profile.h"

typedef struct {
    json_writer json;
    const step_log *log;
    size_t step_index; // at which the next event starts
    uint64_t time_ns;  // of the start of that step
} trace_writer;

// The event ends before step `end_index`. Its "args" object stays open.
static void begin_event(trace_writer *trace, const char *name, const char *category, size_t end_index) {
    uint64_t duration_ns = 0;
    for (size_t i = trace->step_index; i < end_index; i++)
        duration_ns += trace->log->steps[i].elapsed_ns;
    json_writer *json = &trace->json;
    json_begin_object(json, nullptr);
    json_put_string(json, "name", name);
    json_put_string(json, "cat", category);
    json_put_string(json, "ph", "X");
    json_put_int(json, "pid", 1);
    json_put_int(json, "tid", 1);
    json_put_double(json, "ts", (double)trace->time_ns / 1000);
    json_put_double(json, "dur", (double)duration_ns / 1000);
    json_begin_object(json, "args");
}

static void end_event(json_writer *json) {
    json_end_object(json);
    json_end_object(json);
}

static void put_pass(trace_writer *trace, size_t phase_end) {
    const step_record *step = &trace->log->steps[trace->step_index];
    size_t end_index = trace->step_index + 1;
    while (end_index < phase_end && trace->log->steps[end_index].kind != PN_STEP_BEGIN)
        end_index++;
    begin_event(trace, step->is_draft ? "draft pass" : "pass", "pass", end_index);
    json_put_int(&trace->json, "rows", step->rows);
    json_put_int(&trace->json, "position", step->position);
    end_event(&trace->json);
}

static void put_step(trace_writer *trace) {
    static const char *const categories[] = {
        [PN_STEP_EMBED] = "embedding", [PN_STEP_ADD_NORM] = "add_norm", [PN_STEP_ATTENTION] = "attention",
        [PN_STEP_FFN] = "ffn",         [PN_STEP_HEAD] = "head",         [PN_STEP_SAMPLE] = "sampling",
    };
    const step_record *step = &trace->log->steps[trace->step_index];
    const char *category = categories[step->kind];
    const char *name = step->kind == PN_STEP_ADD_NORM ? get_norm_name(get_attributed_norm(step)) : category;
    begin_event(trace, name, category, trace->step_index + 1);
    json_writer *json = &trace->json;
    json_put_int(json, "layer", get_attributed_layer(step));
    json_put_int(json, "rows", step->rows);
    json_put_uint(json, "flops", step->flops);
    json_put_uint(json, "bytes", step->bytes);
    json_put_uint(json, "wait_ns", step->wait_ns);
    end_event(json);
}

void write_chrome_trace(const step_log *log, const char *model_name, FILE *file) {
    trace_writer trace = {.json.file = file, .log = log};
    json_writer *json = &trace.json;
    json_begin_object(json, nullptr);
    json_put_string(json, "displayTimeUnit", "ns");
    json_begin_array(json, "traceEvents");
    json_begin_object(json, nullptr);
    json_put_string(json, "name", "process_name");
    json_put_string(json, "ph", "M");
    json_put_int(json, "pid", 1);
    json_begin_object(json, "args");
    json_put_string(json, "name", model_name);
    end_event(json);
    for (size_t phase = 0; trace.step_index < log->count; phase++) {
        const size_t phase_end = find_phase_end(log, trace.step_index);
        begin_event(&trace, phase_names[phase], "phase", phase_end);
        end_event(json);
        for (; trace.step_index < phase_end; trace.step_index++) {
            const step_record *step = &log->steps[trace.step_index];
            if (step->kind != PN_STEP_BEGIN) {
                if (trace.step_index && step[-1].kind == PN_STEP_BEGIN)
                    put_pass(&trace, phase_end);
                put_step(&trace);
            }
            trace.time_ns += step->elapsed_ns;
        }
    }
    json_end_array(json);
    json_end_object(json);
}
