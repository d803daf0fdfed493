// fingerprint MODEL_DIRECTORY...: prints the kernel path on standard error and, on standard output, what must
// not depend on the CPU: a hash of the logits' bits, and greedy and sampled tokens, for each model and for
// several specs of the first.
#include <inttypes.h>
#include <prenorm.h>
#include <stdio.h>
#include <stdlib.h>

enum { PROMPT_LENGTH = 19 };

static pn_error error;

static void exit_on_error(pn_status status) {
    if (status == PN_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static bool print_token(void *user, const pn_piece *piece) { return fprintf(user, " %d", piece->token) > 0; }

static void print_logit_hash(pn_context *context, const int32_t *prompt, size_t vocab) {
    float *logits = calloc(PROMPT_LENGTH * vocab, sizeof *logits);
    if (!logits)
        exit(1);
    exit_on_error(pn_forward(context, prompt, PROMPT_LENGTH - 1, PROMPT_LENGTH - 1, logits, &error));
    exit_on_error(
        pn_forward(context, prompt + PROMPT_LENGTH - 1, 1, 1, logits + (PROMPT_LENGTH - 1) * vocab, &error));
    uint64_t hash = 0xcbf29ce484222325; // FNV-1a
    for (size_t i = 0; i < PROMPT_LENGTH * vocab * sizeof *logits; i++)
        hash = (hash ^ ((const uint8_t *)logits)[i]) * 0x100000001b3;
    printf("logits %016" PRIx64 "\n", hash);
    free(logits);
}

static void print_tokens(pn_context *context, const int32_t *prompt, float temperature) {
    const pn_generate_options options = {.max_tokens = 12,
                                         .sampling =
                                             &(pn_sampling){.temperature = temperature, .top_p = 0.95F},
                                         .ignore_eos = true,
                                         .drafting = PN_DRAFT_ALWAYS,
                                         .on_piece = print_token,
                                         .user = stdout};
    pn_generation sequence = {.prompt = prompt, .prompt_count = PROMPT_LENGTH, .seed = 7};
    printf(temperature > 0 ? "sampled" : "greedy");
    exit_on_error(pn_generate(context, &options, &sequence, 1, &error));
    printf("\n");
}

static void print_model(const char *source, const char *changes) {
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    exit_on_error(
        pn_model_open(source, &(pn_model_options){.changes = changes, .threads = 2}, &model, &error));
    exit_on_error(pn_context_open(model, 2, &context, &error));
    const pn_model_info *info = pn_model_describe(model);
    fprintf(stderr, "%s\n", info->kernels);
    int32_t prompt[PROMPT_LENGTH];
    for (int32_t i = 0; i < PROMPT_LENGTH; i++)
        prompt[i] = (37 * i + 11) % info->vocab;
    printf("%s:%s\n", source, changes);
    if (info->kind == PN_ENCODER_DECODER)
        exit_on_error(pn_read_source(context, prompt, PROMPT_LENGTH, &error));
    print_logit_hash(context, prompt, (size_t)info->vocab);
    print_tokens(context, prompt, 0);
    print_tokens(context, prompt, 1);
    pn_context_close(context);
    pn_model_close(model);
}

int main(int argc, char **argv) {
    static const char *const changes[] = {"",
                                          "wiring=post",
                                          "norm=rms",
                                          "weights=f16",
                                          "weights=bf16",
                                          "weights=q8",
                                          "weights=q4",
                                          "weights=q8,activations=f32"};
    if (argc < 2)
        return 2;
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++)
        print_model(argv[1], changes[i]);
    for (int i = 2; i < argc; i++)
        print_model(argv[i], "");
    print_model("random", "layers=2,width=150,heads=3,ffn=333,activation=silu");
    return 0;
}
