#include "help.h"

#include <string.h>

#include "flags.h"
#include "model_name.h"

#define PURPOSE "run Transformers on the CPU, and see how they normalize"

static const char model_help[] =
    "MODEL is a directory, a Hugging Face id, an alias such as gpt2, a built-in model such as tiny-pre\n"
    "or a preset such as random, optionally followed by changes to its spec: gpt2:wiring=post,eps=1e-6.\n";

bool command_starts_with(const command *target, const char *word) {
    const size_t length = strcspn(target->name, " ");
    return strlen(word) == length && strncmp(target->name, word, length) == 0;
}

const char *command_get_subcommand(const command *target) {
    const char *space = strchr(target->name, ' ');
    return space ? space + 1 : nullptr;
}

void print_overview(FILE *file, const char *group) {
    fputs("prenorm: " PURPOSE "\n\nUsage: prenorm COMMAND [FLAGS]\n\n", file);
    const char *example = nullptr;
    for (const command *const *c = commands; *c; c++) {
        if (group && !command_starts_with(*c, group))
            continue;
        fprintf(file, "  %-14s%s\n", (*c)->name, (*c)->summary);
        example = example ? example : (*c)->example;
    }
    fprintf(file, "\nExample:\n  %s\n\n`prenorm COMMAND --help` lists a command's flags.\n", example);
}

typedef struct {
    char usage[96], explanation[512];
} flag_description;

static flag_description describe_flag(const flag *option) {
    flag_description description;
    const char letter[] = {'-', option->letter, ',', ' ', 0};
    snprintf(description.usage, sizeof description.usage, "%s--%s%s%s", option->letter ? letter : "",
             option->name, option->value_name ? " " : "", option->value_name ? option->value_name : "");
    snprintf(description.explanation, sizeof description.explanation,
             option->default_value ? "%s (default: %s)" : "%s", option->help, option->default_value);
    return description;
}

void print_help(const command *target) {
    printf("prenorm %s: %s\n\nUsage: prenorm %s [FLAGS]", target->name, target->summary, target->name);
    if (target->operands)
        printf(" %s", target->operands);
    printf("\n\nExample:\n  %s\n\n", target->example);
    const flag *option = nullptr;
    for (size_t i = 0; (option = command_get_flag(target, i)); i++) {
        const flag_description description = describe_flag(option);
        printf("%s  %*s%-*s  %s\n", option == common_flags && i ? "\n" : "", option->letter ? 0 : 4, "",
               option->letter ? 24 : 20, description.usage, description.explanation);
    }
    printf("\n%s", model_help);
}

// Prints a roff request, then `text` with roff's markup escaped.
static void print_roff(const char *request, const char *text) {
    printf("%s\n\\&", request);
    for (const char *c = text; *c; c++)
        if (*c == '\'')
            fputs("\\(aq", stdout);
        else if (*c == '\n')
            fputs(c[1] ? "\n\\&" : "", stdout);
        else if (*c == '-' || *c == '\\')
            fputs(*c == '-' ? "\\-" : "\\e", stdout);
        else
            putchar(*c);
    putchar('\n');
}

static void print_roff_item(const char *term, const char *explanation) {
    print_roff(".TP\n.B", term);
    print_roff(".", explanation);
}

static void print_roff_flags(const flag *table) {
    for (const flag *option = table; option && option->name; option++) {
        const flag_description description = describe_flag(option);
        print_roff_item(description.usage, description.explanation);
    }
}

void print_manual(void) {
    puts(".TH PRENORM 1 \"\" \"prenorm " PN_VERSION "\"\n.SH NAME\nprenorm \\- " PURPOSE);
    print_roff(".SH SYNOPSIS", "prenorm COMMAND [FLAGS]");
    print_roff(".SH DESCRIPTION", model_help);
    print_roff(".PP", "Results go to standard output; progress, timings and errors go to standard error.");
    puts(".SH FLAGS OF EVERY COMMAND");
    print_roff_flags(common_flags);
    puts(".SH COMMANDS");
    for (const command *const *c = commands; *c; c++) {
        printf(".SS %s %s\n", (*c)->name, (*c)->operands ? (*c)->operands : "");
        print_roff(".PP", (*c)->summary);
        print_roff(".IP\n.nf", (*c)->example);
        puts(".fi");
        for (size_t table_index = 0; table_index < MAX_FLAG_TABLES; table_index++)
            print_roff_flags((*c)->flags[table_index]);
    }
    puts(".SH ENVIRONMENT");
    print_roff_item("PRENORM_KERNELS", "Forces a kernel path: avx512, avx2, neon or blas.");
    print_roff_item("HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE, HF_ENDPOINT, HF_TOKEN",
                    "As for huggingface_hub.");
    print_roff(".SH EXIT STATUS", "0 for success, 1 for a failure, 2 for a usage error.");
}

static void print_bash_cases(const command *target) {
    const char *subcommand = command_get_subcommand(target);
    const flag *option = nullptr;
    printf("    '%s'%s)\n        case $previous in\n", target->name, subcommand ? "" : "' '*");
    for (size_t i = 0; (option = command_get_flag(target, i)); i++) {
        if (option->type == FLAG_SWITCH)
            continue;
        printf("        --%s", option->name);
        if (option->letter)
            printf("|-%c", option->letter);
        if (option->type == FLAG_CHOICE)
            printf(") words='%s' ;;\n", option->value_name);
        else if (option->type == FLAG_MODEL)
            puts(") words=$models files=-d ;;");
        else
            puts(option->type == FLAG_INPUT_FILE || option->type == FLAG_OUTPUT_FILE ? ") files=-f ;;"
                                                                                     : ") ;;");
    }
    printf("        *) %swords=\"%s", target->operands ? "files=-d " : "", target->operands ? "$models" : "");
    for (size_t i = 0; (option = command_get_flag(target, i)); i++)
        printf(" --%s", option->name);
    puts("\" ;;\n        esac ;;");
}

// zsh runs the same function through its bashcompinit.
pn_status print_completion(const char *shell, pn_error *error) {
    const bool is_zsh = strcmp(shell, "zsh") == 0;
    if (!is_zsh && strcmp(shell, "bash") != 0)
        return FAIL(error, PN_INVALID, "completion '%.100s': expected bash or zsh", shell);
    if (is_zsh)
        puts("#compdef prenorm\nautoload -Uz bashcompinit && bashcompinit");
    fputs("_prenorm_words() {\n    local models='", stdout);
    for (size_t i = 0; get_short_model_name(i); i++)
        printf(" %s", get_short_model_name(i));
    puts("'\n    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]} words= files=\n"
         "    case \"${COMP_WORDS[1]} ${COMP_WORDS[2]}\" in");
    for (const command *const *c = commands; *c; c++)
        print_bash_cases(*c);
    puts("    esac\n    [ $COMP_CWORD = 1 ] && words= files=");
    for (const command *const *c = commands; *c; c++) {
        const int length = (int)strcspn((*c)->name, " ");
        printf("    [ $COMP_CWORD = 1 ] && words+=' %.*s'\n", length, (*c)->name);
        if (command_get_subcommand(*c))
            printf("    [ \"$COMP_CWORD $previous\" = '2 %.*s' ] && words+=' %s'\n", length, (*c)->name,
                   command_get_subcommand(*c));
    }
    puts("    COMPREPLY=($(compgen -W \"${words//|/ }\" -- \"$current\"))\n"
         "    local IFS=$'\\n'\n"
         "    [ -z \"$files\" ] || COMPREPLY+=($(compgen $files -- \"$current\"))\n}\n"
         "complete -o filenames -F _prenorm_words prenorm");
    if (is_zsh) // loaded from $fpath, this file is itself the function that handles the first completion
        puts("if [[ $funcstack[1] == _prenorm ]]; then _bash_complete -o filenames -F _prenorm_words; fi");
    return PN_OK;
}
