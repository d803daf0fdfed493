#include "compare/kind.h"

static const struct {
    const char *title, *scope;
} kinds[] = {
    [KIND_ABLATION] = {"Kind 1, one trained model, changed",
                       "shows what these weights depend on, not which design is better"},
    [KIND_INDEPENDENT_MODELS] =
        {"Kind 2, natively trained models",
         "shows what working models look like, not that the wiring caused a difference"},
    [KIND_RANDOM_WEIGHTS] = {"Kind 3, random weights",
                             "shows what wiring does to scale and sensitivity, not quality after training"},
    [KIND_MATCHED_MODELS] =
        {"Kind 4, matched models: Pre-Norm against Post-Norm",
         "shows what the wiring causes in small models, not that it does so in large ones"},
};

void render_kind(comparison_kind kind, report *page) {
    if (page->title) {
        report_add_heading(page, "%s", kinds[kind].title);
        report_add_note(page, "This %s.", kinds[kind].scope);
        return;
    }
    page->title = kinds[kind].title;
    page->subtitle = arena_format(&page->memory, "This %s.", kinds[kind].scope);
}

void write_kind(comparison_kind kind, json_writer *json) {
    json_put_int(json, "kind", kind);
    json_put_string(json, "title", kinds[kind].title);
    json_put_string(json, "scope", kinds[kind].scope);
}

void write_optional_index(json_writer *json, const char *key, int64_t index) {
    if (index < 0)
        json_put_string(json, key, nullptr);
    else
        json_put_int(json, key, index);
}
