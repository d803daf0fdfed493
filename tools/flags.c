#include "flags.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/thread_pool.h"

struct flag_setting {
    const flag *flag;
    const char *value;
};

const flag common_flags[] = {
    {"model", 'm', FLAG_MODEL, "MODEL", .help = "a directory, hub id, alias or preset, then :changes",
     .default_value = "gpt2"},
    {"tokenizer", 0, FLAG_MODEL, "MODEL", .help = "load the tokenizer from another model"},
    {"threads", 't', FLAG_INT, "N", .help = "thread count (default: the physical cores)", .min = 1,
     .max = MAX_THREAD_COUNT},
    {"device", 0, FLAG_CHOICE, "cpu|cuda", .help = "the device that runs the model", .default_value = "cpu"},
    {"json", .help = "print one JSON object"},
    {"quiet", 'q', .help = "print no progress or timings"},
    {"offline", .help = "never use the network"},
    {"help", 'h', .help = "print this help"},
    {},
};

const flag *command_get_flag(const command *target, size_t index) {
    for (size_t table_index = 0; table_index <= MAX_FLAG_TABLES; table_index++)
        for (const flag *option = table_index < MAX_FLAG_TABLES ? target->flags[table_index] : common_flags;
             option && option->name; option++)
            if (index-- == 0)
                return option;
    return nullptr;
}

bool parse_seed(const char *text, size_t length, uint64_t *seed) {
    errno = 0;
    *seed = strtoull(text, nullptr, 10);
    return length > 0 && strspn(text, "0123456789") == length && errno == 0;
}

// Returns the number of integers in the list, or 0 if one is invalid.
static size_t parse_ints(const flag *option, const char *text, int numbers[FLAG_MAX_INTS]) {
    char *end = nullptr;
    for (size_t count = 0; count < FLAG_MAX_INTS; text = end + 1) {
        const double number = (double)strtoll(text, &end, 10);
        if (end == text || number < option->min || number > option->max || (*end && *end != ','))
            break;
        numbers[count++] = (int)number;
        if (!*end)
            return count;
    }
    return 0;
}

static bool is_valid_number(const flag *option, const char *text) {
    char *end = nullptr;
    const double number = strtod(text, &end);
    return end != text && !*end && number >= option->min && number <= option->max;
}

static bool is_valid_choice(const flag *option, const char *text) {
    for (const char *choice = option->value_name; *choice; choice += *choice == '|') {
        const size_t length = strcspn(choice, "|");
        if (length == strlen(text) && memcmp(choice, text, length) == 0)
            return true;
        choice += length;
    }
    return false;
}

static pn_status check_value(const flag *option, const char *value, pn_error *error) {
    int numbers[FLAG_MAX_INTS];
    uint64_t seed = 0;
    if (option->type == FLAG_INT && parse_ints(option, value, numbers) != 1)
        return FAIL(error, PN_INVALID, "expected an integer from %.0f to %.0f", option->min, option->max);
    if (option->type == FLAG_INTS && parse_ints(option, value, numbers) == 0)
        return FAIL(error, PN_INVALID, "expected up to %zu comma-separated integers from %.0f to %.0f",
                    FLAG_MAX_INTS, option->min, option->max);
    if (option->type == FLAG_NUMBER && !is_valid_number(option, value))
        return FAIL(error, PN_INVALID, "expected a number from %g to %g", option->min, option->max);
    if (option->type == FLAG_SEED && !parse_seed(value, strlen(value), &seed))
        return FAIL(error, PN_INVALID, "expected " SEED_RANGE);
    if (option->type == FLAG_CHOICE && !is_valid_choice(option, value))
        return FAIL(error, PN_INVALID, "expected one of %s", option->value_name);
    if ((option->type == FLAG_INPUT_FILE || option->type == FLAG_OUTPUT_FILE || option->type == FLAG_MODEL) &&
        !*value)
        return FAIL(error, PN_INVALID, "expected a non-empty name");
    return PN_OK;
}

// Finds the flag that `argument` names. `*value` is its attached value, as in --seed=1 and -s1, or NULL.
static const flag *match_flag(const command *target, const char *argument, const char **value) {
    const size_t length = strcspn(argument, "=");
    const flag *option = nullptr;
    for (size_t i = 0; (option = command_get_flag(target, i)); i++) {
        if (argument[1] == '-' && length == 2 + strlen(option->name) &&
            strncmp(argument + 2, option->name, length - 2) == 0) {
            *value = argument[length] ? argument + length + 1 : nullptr;
            break;
        }
        if (argument[1] == option->letter) {
            *value = argument[2] ? argument + 2 : nullptr;
            break;
        }
    }
    return option;
}

pn_status flags_parse(const command *target, size_t argument_count, char *const *arguments, arena *memory,
                      command_line *line, pn_error *error) {
    *line = (command_line){.command = target,
                           .operands = (const char **)arena_alloc(memory, argument_count + 1, sizeof(char *)),
                           .settings = arena_alloc(memory, argument_count, sizeof(struct flag_setting))};
    if (!line->operands || !line->settings)
        return OUT_OF_MEMORY(error);
    for (size_t i = 0; i < argument_count; i++) {
        const char *argument = arguments[i], *value = nullptr;
        if (argument[0] != '-' || !argument[1]) {
            if (!target->operands)
                return FAIL(error, PN_INVALID, "unexpected argument '%.100s'; see `prenorm %s --help`",
                            argument, target->name);
            line->operands[line->operand_count++] = argument;
            continue;
        }
        const flag *option = match_flag(target, argument, &value);
        if (!option)
            return FAIL(error, PN_INVALID, "unknown flag %.100s; see `prenorm %s --help`", argument,
                        target->name);
        if (option->type == FLAG_SWITCH && value)
            return FAIL(error, PN_INVALID, "%.100s: --%s takes no value", argument, option->name);
        if (option->type != FLAG_SWITCH && !value && i + 1 == argument_count)
            return FAIL(error, PN_INVALID, "%s needs a value: %s %s", argument, argument, option->value_name);
        const int name_length = value ? (int)strcspn(argument, "=") : (int)strlen(argument);
        if (!value)
            value = option->type == FLAG_SWITCH ? "" : arguments[++i];
        if (check_value(option, value, error) != PN_OK)
            return FAIL(error, PN_INVALID, "%.*s '%.100s': %s", argument[1] == '-' ? name_length : 2,
                        argument, value, error->message);
        line->settings[line->setting_count++] = (struct flag_setting){option, value};
    }
    return PN_OK;
}

static const char *find_last_value(const command_line *line, const char *name) {
    for (size_t i = line->setting_count; i-- > 0;)
        if (strcmp(line->settings[i].flag->name, name) == 0)
            return line->settings[i].value;
    return nullptr;
}

static const flag *find_flag(const command_line *line, const char *name) {
    for (size_t i = 0;; i++) {
        const flag *option = command_get_flag(line->command, i);
        assert(option);
        if (strcmp(option->name, name) == 0)
            return option;
    }
}

bool flag_is_given(const command_line *line, const char *name) {
    return find_last_value(line, name) != nullptr;
}

const char *flag_get_string(const command_line *line, const char *name) {
    const char *value = find_last_value(line, name);
    return value ? value : find_flag(line, name)->default_value;
}

double flag_get_number(const command_line *line, const char *name) {
    const char *text = flag_get_string(line, name);
    return text ? strtod(text, nullptr) : 0;
}

int flag_get_int(const command_line *line, const char *name) { return (int)flag_get_number(line, name); }

uint64_t flag_get_seed(const command_line *line, const char *name) {
    const char *text = flag_get_string(line, name);
    if (text)
        return strtoull(text, nullptr, 10);
    uint32_t seed = 0;
    return getentropy(&seed, sizeof seed) == 0 ? seed : (uint32_t)clock_get_ns();
}

size_t flag_get_ints(const command_line *line, const char *name, int numbers[FLAG_MAX_INTS]) {
    const char *text = flag_get_string(line, name);
    return text ? parse_ints(find_flag(line, name), text, numbers) : 0;
}

const char **flag_get_all(const command_line *line, const char *name, arena *memory) {
    const char **values = (const char **)arena_alloc(memory, line->setting_count + 1, sizeof *values);
    for (size_t i = 0, count = 0; values && i < line->setting_count; i++)
        if (strcmp(line->settings[i].flag->name, name) == 0)
            values[count++] = line->settings[i].value;
    return values;
}
