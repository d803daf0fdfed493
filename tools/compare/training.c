#include "compare/training.h"

#include <math.h>
#include <string.h>

const wiring_name trained_wiring_names[] = {
    {"pre", "Pre-Norm"}, {"post", "Post-Norm"}, {"deepnorm", "DeepNorm"}};

static pn_status read_run(const cJSON *object, const char *path, training_run *run, pn_error *error) {
    json_reader reader = {.object = object, .path = path, .error = error};
    *run = (training_run){.learning_rate = json_read_number(&reader, "learning_rate", NAN),
                          .bits_per_byte = json_read_number(&reader, "validation_bits_per_byte", NAN),
                          .warmup_step_count = json_read_count(&reader, "warmup_steps", 0),
                          .step_count = json_read_count(&reader, "step_count", 0),
                          .batch_size = json_read_count(&reader, "batch_size", 0),
                          .seed = json_read_count(&reader, "seed", 0),
                          .loss_curve = json_get(object, "training_loss"),
                          .layers = {json_get(object, "initial_layers"), json_get(object, "trained_layers")}};
    const char *wiring = json_read_string(&reader, "wiring", "");
    while (run->wiring < TRAINED_WIRING_COUNT && strcmp(wiring, trained_wiring_names[run->wiring].key) != 0)
        run->wiring++;
    if (run->wiring == TRAINED_WIRING_COUNT)
        json_fail(&reader, PN_BAD_FILE, "a run's wiring is '%.50s'; expected pre, post or deepnorm", wiring);
    return reader.status;
}

static pn_status read_runs(const cJSON *array, const char *path, arena *memory, run_list *list,
                           pn_error *error) {
    list->runs = arena_alloc(memory, (size_t)cJSON_GetArraySize(array), sizeof *list->runs);
    if (!list->runs)
        return OUT_OF_MEMORY(error);
    for (const cJSON *object = array ? array->child : nullptr; object; object = object->next)
        TRY(read_run(object, path, &list->runs[list->run_count++], error));
    return PN_OK;
}

pn_status training_open(const char *path, arena *memory, training_record *record, pn_error *error) {
    TRY(json_load(path, &record->root, error));
    TRY(read_runs(json_get(record->root, "sweep"), path, memory, &record->sweep, error));
    TRY(read_runs(json_get(record->root, "final"), path, memory, &record->final, error));
    for (const training_run *run = record->final.runs; run < record->final.runs + record->final.run_count;
         run++)
        if (run->seed == 0)
            record->checkpoint_runs[run->wiring] = run;
    for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++)
        if (!record->checkpoint_runs[wiring])
            return FAIL(error, PN_BAD_FILE, "%s: \"final\" has no run with wiring %s and seed 0", path,
                        trained_wiring_names[wiring].key);
    record->unigram_bits_per_byte = cJSON_GetNumberValue(json_get(record->root, "unigram_bits_per_byte"));
    if (isnan(record->unigram_bits_per_byte))
        return FAIL(error, PN_BAD_FILE, "%s: unigram_bits_per_byte is missing", path);
    return PN_OK;
}

void training_close(training_record *record) { cJSON_Delete(record->root); }

double get_array_number(const cJSON *array, int index) {
    return cJSON_GetNumberValue(cJSON_GetArrayItem(array, index));
}

const cJSON *training_get_layers(const training_record *record, trained_wiring wiring, training_stage stage,
                                 const char *metric) {
    return json_get(record->checkpoint_runs[wiring]->layers[stage], metric);
}

seed_range training_get_seed_range(const training_record *record, trained_wiring wiring) {
    seed_range range = {.min = INFINITY, .max = -INFINITY};
    for (const training_run *run = record->final.runs; run < record->final.runs + record->final.run_count;
         run++)
        if (run->wiring == wiring) {
            const double value = isnan(run->bits_per_byte) ? INFINITY : run->bits_per_byte;
            range = (seed_range){fmin(range.min, value), fmax(range.max, value), range.seed_count + 1};
        }
    return range;
}

double training_get_divergence_threshold(const training_record *record) {
    double best_loss = record->unigram_bits_per_byte;
    for (size_t i = 0; i < record->sweep.run_count; i++)
        best_loss = fmin(best_loss, record->sweep.runs[i].bits_per_byte);
    return (best_loss + record->unigram_bits_per_byte) / 2;
}
