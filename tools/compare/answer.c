// The answer of the default comparison. Every claim is computed from the training record and the intervals.
#include <math.h>

#include "compare/training.h"

#define FORMAT(page, ...) replace_null(arena_format(&(page)->memory, __VA_ARGS__))

static const char *replace_null(const char *text) { return text ? text : ""; }

typedef struct {
    double learning_rate; // the highest that does not diverge, or 0
    bool is_lower_bound;  // the sweep has no higher one
} stability_limit;

static stability_limit find_stability_limit(const training_record *record, trained_wiring wiring,
                                            bool has_warmup) {
    const run_list *sweep = &record->sweep;
    const double threshold = training_get_divergence_threshold(record);
    double max_stable_rate = 0, max_rate = 0;
    for (const training_run *run = sweep->runs; run < sweep->runs + sweep->run_count; run++) {
        if (run->wiring != wiring || (run->warmup_step_count > 0) != has_warmup)
            continue;
        max_rate = fmax(max_rate, run->learning_rate);
        if (run->bits_per_byte <= threshold)
            max_stable_rate = fmax(max_stable_rate, run->learning_rate);
    }
    return (stability_limit){max_stable_rate, max_stable_rate == max_rate};
}

static const char *format_limit(stability_limit limit, report *page) {
    return limit.learning_rate == 0
               ? "none"
               : FORMAT(page, "%s%g", limit.is_lower_bound ? "at least " : "", limit.learning_rate);
}

static const char *describe_stability(const training_record *record, report *page) {
    const char *lists[2];
    // The settings in which Pre-Norm's limit is higher, minus those in which it is lower.
    int pre_norm_lead = 0;
    for (int has_warmup = 0; has_warmup < 2; has_warmup++) {
        stability_limit limits[TRAINED_WIRING_COUNT];
        for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++)
            limits[wiring] = find_stability_limit(record, wiring, has_warmup);
        const double gap = limits[PRE_NORM].learning_rate - limits[POST_NORM].learning_rate;
        pre_norm_lead += (gap > 0) - (gap < 0);
        lists[has_warmup] =
            FORMAT(page, "%s for Pre-Norm, %s for Post-Norm and %s for DeepNorm",
                   format_limit(limits[PRE_NORM], page), format_limit(limits[POST_NORM], page),
                   format_limit(limits[DEEP_NORM], page));
    }
    const char *claim = pre_norm_lead > 0   ? "Pre-Norm trains more stably than Post-Norm"
                        : pre_norm_lead < 0 ? "Post-Norm trains more stably than Pre-Norm"
                                            : "Neither Pre-Norm nor Post-Norm trains more stably";
    return FORMAT(
        page,
        "%s. Without warm-up, the highest learning rate that does not diverge is %s. With warm-up it is %s.",
        claim, lists[0], lists[1]);
}

// The interval covers the choice of text, and the seed ranges cover that of the initialization and the
// batches.
static const char *describe_quality(const training_record *record, trained_wiring wiring,
                                    confidence_interval difference, report *page) {
    const char *name = trained_wiring_names[wiring].title;
    const char *claim = FORMAT(page, "%s is not scored on this text", name);
    if (isfinite(difference.mean)) {
        const char *relation = !interval_excludes_zero(difference) ? "ends with no measurable difference from"
                               : difference.mean < 0               ? "ends better than"
                                                                   : "ends worse than";
        claim = FORMAT(page, "%s %s Pre-Norm on this text: %s bits per byte", name, relation,
                       format_difference(difference, page));
    }
    const seed_range own = training_get_seed_range(record, wiring),
                     pre = training_get_seed_range(record, PRE_NORM);
    if (own.seed_count == 1)
        return FORMAT(page, "%s. On the validation split it has %.3f against %.3f, from one training seed.",
                      claim, own.min, pre.min);
    const char *seeds = own.max < pre.min   ? "is better in every run"
                        : own.min > pre.max ? "is worse in every run"
                                            : "overlaps with Pre-Norm";
    return FORMAT(page, "%s. On the validation split (training seeds: %d each), it %s.", claim,
                  own.seed_count, seeds);
}

static double get_middle_value(const training_record *record, trained_wiring wiring, training_stage stage,
                               const char *metric) {
    const cJSON *layers = training_get_layers(record, wiring, stage, metric);
    return get_array_number(layers, cJSON_GetArraySize(layers) / 2);
}

static double get_last_initial_gradient(const training_record *record, trained_wiring wiring) {
    const cJSON *layers = training_get_layers(record, wiring, AT_INITIALIZATION, "gradient_norm");
    return get_array_number(layers, cJSON_GetArraySize(layers) - 1);
}

static const char *describe_mechanism(const training_record *record, report *page) {
    const double pre_gradient = get_last_initial_gradient(record, PRE_NORM);
    return FORMAT(
        page,
        "Why they differ: at the middle layer, training takes the RMS of the residual stream from %.1f to "
        "%.1f "
        "under Pre-Norm, and from %.1f to %.1f under Post-Norm. An update there ends at %.0f%% of the stream "
        "under Pre-Norm, %.0f%% under Post-Norm and %.0f%% under DeepNorm. At initialization, the last "
        "layer's "
        "gradient norm is %.1f× Pre-Norm's under Post-Norm, and %.1f× under DeepNorm.",
        get_middle_value(record, PRE_NORM, AT_INITIALIZATION, "residual_rms"),
        get_middle_value(record, PRE_NORM, AFTER_TRAINING, "residual_rms"),
        get_middle_value(record, POST_NORM, AT_INITIALIZATION, "residual_rms"),
        get_middle_value(record, POST_NORM, AFTER_TRAINING, "residual_rms"),
        100 * get_middle_value(record, PRE_NORM, AFTER_TRAINING, "update_ratio"),
        100 * get_middle_value(record, POST_NORM, AFTER_TRAINING, "update_ratio"),
        100 * get_middle_value(record, DEEP_NORM, AFTER_TRAINING, "update_ratio"),
        get_last_initial_gradient(record, POST_NORM) / pre_gradient,
        get_last_initial_gradient(record, DEEP_NORM) / pre_gradient);
}

training_answer compose_answer(const training_record *record,
                               const confidence_interval differences[TRAINED_WIRING_COUNT], report *page) {
    return (training_answer){
        .stability = describe_stability(record, page),
        .quality = FORMAT(page, "%s %s", describe_quality(record, POST_NORM, differences[POST_NORM], page),
                          describe_quality(record, DEEP_NORM, differences[DEEP_NORM], page)),
        .mechanism = describe_mechanism(record, page),
        .limits =
            "The models share their data, tokenizer, initial draws and batches, and each has its own "
            "learning rate and warm-up from a sweep of short runs; a long run can diverge at a lower rate. "
            "12 layers and 3M parameters can show the sensitivity to the learning "
            "rate, and how scales and gradients vary with the layer. They cannot show which wiring ends "
            "better in a deeper or larger model, or after longer training.",
    };
}

void write_answer(const training_answer *answer, json_writer *json) {
    json_begin_object(json, "answer");
    json_put_string(json, "stability", answer->stability);
    json_put_string(json, "quality", answer->quality);
    json_put_string(json, "mechanism", answer->mechanism);
    json_put_string(json, "limits", answer->limits);
    json_end_object(json);
}
