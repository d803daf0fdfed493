#include "generation_settings.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static constexpr float DEFAULT_TEMPERATURE = 0.8F;

// The index of a setting in generation_flags and, up to JSONL_KEY_COUNT, in jsonl_keys.
enum { MAX_TOKENS, TEMPERATURE, TOP_K, TOP_P, MIN_P, SEED, STOP, JSONL_KEY_COUNT };

static const char *const jsonl_keys[JSONL_KEY_COUNT + 1] = {"max_tokens", "temperature", "top_k", "top_p",
                                                            "min_p",      "seed",        "stop"};

const flag generation_flags[] = {
    [MAX_TOKENS] = {"n-predict", 'n', FLAG_INT, "N", .help = "maximum tokens to generate",
                    .default_value = "128", .min = 1, .max = INT_MAX},
    [TEMPERATURE] = {"temp", 0, FLAG_NUMBER, "T",
                     .help = "temperature; 0 is greedy (default: the model's, else 0.8)", .max = 1000},
    [TOP_K] = {"top-k", 0, FLAG_INT, "K", .help = "top-k sampling; 0 is off (default: the model's, else 40)",
               .max = INT_MAX},
    [TOP_P] = {"top-p", 0, FLAG_NUMBER, "P",
               .help = "nucleus sampling; 1 is off (default: the model's, else 0.95)", .min = 1e-9, .max = 1},
    [MIN_P] = {"min-p", 0, FLAG_NUMBER, "P",
               .help = "drop tokens under P times the top probability; 0 is off", .max = 1},
    [SEED] = {"seed", 's', FLAG_SEED, "SEED", .help = "the same seed gives the same text (default: random)"},
    [STOP] = {"stop", 0, FLAG_TEXT, "TEXT", .help = "stop before this string; may be repeated"},
    {"repeat-penalty", 0, FLAG_NUMBER, "R", .help = "repetition penalty; 1 is off", .min = 0.01, .max = 100},
    {},
};

// A key has the range of its flag. `*number` is NaN if neither gives a value.
static pn_status read_number(const command_line *line, size_t index, json_span value, double *number,
                             pn_error *error) {
    const flag *option = &generation_flags[index];
    if (json_line_is_missing(value)) {
        *number = flag_get_string(line, option->name) ? flag_get_number(line, option->name) : NAN;
        return PN_OK;
    }
    char *end = nullptr;
    *number = strtod(value.text, &end);
    const bool is_integer = option->type == FLAG_INT;
    if (end == value.text || *number < option->min || *number > option->max ||
        (is_integer && *number != floor(*number)))
        return FAIL(error, PN_BAD_INPUT, "\"%s\" must be %s from %.10g to %.10g", jsonl_keys[index],
                    is_integer ? "an integer" : "a number", option->min, option->max);
    return PN_OK;
}

static pn_sampling override_sampling(const command_line *line, const double *numbers, pn_sampling sampling) {
    const bool has_filter = !isnan(numbers[TOP_K]) || !isnan(numbers[TOP_P]) || !isnan(numbers[MIN_P]);
    if (!isnan(numbers[TEMPERATURE]))
        sampling.temperature = (float)numbers[TEMPERATURE];
    else if (has_filter && sampling.temperature == 0)
        sampling.temperature = DEFAULT_TEMPERATURE;
    if (!isnan(numbers[TOP_K]))
        sampling.top_k = (int)numbers[TOP_K];
    if (!isnan(numbers[TOP_P]))
        sampling.top_p = (float)numbers[TOP_P];
    if (!isnan(numbers[MIN_P]))
        sampling.min_p = (float)numbers[MIN_P];
    if (flag_is_given(line, "repeat-penalty"))
        sampling.repeat_penalty = (float)flag_get_number(line, "repeat-penalty");
    return sampling;
}

static pn_status read_seed(const command_line *line, json_span value, uint64_t *seed, pn_error *error) {
    if (json_line_is_missing(value)) {
        *seed = flag_get_seed(line, "seed");
        return PN_OK;
    }
    // pandas writes an integer column that has missing values as floats.
    if (value.length > 2 && memcmp(value.text + value.length - 2, ".0", 2) == 0)
        value.length -= 2;
    if (!parse_seed(value.text, value.length, seed))
        return FAIL(error, PN_BAD_INPUT, "\"seed\" must be " SEED_RANGE);
    return PN_OK;
}

static pn_status decode_stop_string(json_span value, arena *memory, const char **stop_string,
                                    pn_error *error) {
    size_t length = 0;
    if (value.text[0] == '"')
        TRY(json_line_decode_string(value, "stop", memory, stop_string, &length, error));
    if (length == 0 || strlen(*stop_string) < length)
        return FAIL(error, PN_BAD_INPUT,
                    "\"stop\" must be a string or an array of strings, each non-empty and without U+0000");
    return PN_OK;
}

static pn_status read_stop_strings(const command_line *line, json_span value, arena *memory,
                                   const char ***stop_strings, pn_error *error) {
    if (json_line_is_missing(value)) {
        if (!flag_is_given(line, "stop"))
            return PN_OK;
        *stop_strings = flag_get_all(line, "stop", memory);
        return *stop_strings ? PN_OK : OUT_OF_MEMORY(error);
    }
    // Each string takes at least two bytes of the value.
    const char **next = *stop_strings =
        (const char **)arena_alloc(memory, value.length / 2 + 1, sizeof *next);
    if (!next)
        return OUT_OF_MEMORY(error);
    if (value.text[0] != '[')
        return decode_stop_string(value, memory, next, error);
    for (json_span element = {}; json_line_get_next_element(value, &element);)
        TRY(decode_stop_string(element, memory, next++, error));
    return PN_OK;
}

pn_status generation_settings_read(const command_line *line, json_span object, pn_sampling default_sampling,
                                   arena *memory, generation_settings *settings, pn_error *error) {
    json_span values[JSONL_KEY_COUNT] = {};
    if (object.text)
        TRY(json_line_find_members(object, jsonl_keys, values, error));
    double numbers[MIN_P + 1];
    for (size_t i = 0; i < COUNT(numbers); i++)
        TRY(read_number(line, i, values[i], &numbers[i], error));
    *settings = (generation_settings){.max_tokens = (int)numbers[MAX_TOKENS],
                                      .sampling = override_sampling(line, numbers, default_sampling)};
    TRY(read_seed(line, values[SEED], &settings->seed, error));
    return read_stop_strings(line, values[STOP], memory, &settings->stop_strings, error);
}
