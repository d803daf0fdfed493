// Fails each allocation in turn. The Makefile links this program with --wrap, which sends the library's calls
// here. Allocations inside Oniguruma, OpenBLAS and the OpenMP runtime are not intercepted.
#include <cJSON.h>
#include <errno.h>
#include <glob.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "support/test.h"

#define MODELS "tests/fixtures/models/"

static atomic_long countdown;        // the allocation that takes it from 1 to 0 fails
static atomic_long live_block_count; // blocks and mappings
static atomic_bool has_injected_failure;
static size_t json_call_count, json_stride;
static uint64_t digest; // of a scenario's results

static bool inject_failure(void) {
    if (countdown-- != 1)
        return false;
    errno = ENOMEM;
    has_injected_failure = true;
    return true;
}

static void *count_block(void *block) {
    live_block_count += block != nullptr;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, misc-use-internal-linkage)
typeof(malloc) __real_malloc;
typeof(calloc) __real_calloc;
typeof(realloc) __real_realloc;
typeof(free) __real_free;
typeof(mmap) __real_mmap;
typeof(munmap) __real_munmap;

void *__wrap_malloc(size_t size) { return inject_failure() ? nullptr : count_block(__real_malloc(size)); }
void *__wrap_calloc(size_t count, size_t size) {
    return inject_failure() ? nullptr : count_block(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size) {
    if (!block)
        return __wrap_malloc(size);
    return inject_failure() ? nullptr : __real_realloc(block, size);
}

void __wrap_free(void *block) {
    live_block_count -= block != nullptr;
    __real_free(block);
}

void *__wrap_mmap(void *address, size_t size, int access, int flags, int descriptor, off_t offset) {
    void *pages =
        inject_failure() ? MAP_FAILED : __real_mmap(address, size, access, flags, descriptor, offset);
    live_block_count += pages != MAP_FAILED;
    return pages;
}

int __wrap_munmap(void *pages, size_t size) {
    live_block_count--;
    return __real_munmap(pages, size);
}

// cJSON allocates thousands of times for one vocabulary, so only every json_stride-th call can fail.
static void *json_allocate(size_t size) {
    return json_call_count++ % json_stride ? count_block(__real_malloc(size)) : __wrap_malloc(size);
}

static void install_json_hooks(void) { cJSON_InitHooks(&(cJSON_Hooks){json_allocate, __wrap_free}); }
// NOLINTEND(bugprone-reserved-identifier, misc-use-internal-linkage)

static void update_digest(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = digest * 1000003 + ((const uint8_t *)data)[i] + 1;
}

typedef struct {
    const char *source, *changes;
    pn_tokenizer *tokenizer;
    pn_decoder *decoder;
    pn_model *model, *shared_model;
    pn_context *context;
    int32_t *tokens;
    size_t count;
    char *text, *normalized;
} scenario_state;

typedef pn_status scenario(scenario_state *s, pn_error *error);

static pn_status run_scenario(scenario *run, scenario_state s, long failure_index, pn_error *error) {
    digest = json_call_count = 0;
    has_injected_failure = false;
    countdown = failure_index;
    const pn_status status = run(&s, error);
    pn_free(s.text);
    pn_free(s.normalized);
    pn_free(s.tokens);
    pn_context_close(s.context);
    pn_model_close(s.model);
    pn_model_close(s.shared_model);
    pn_decoder_close(s.decoder);
    pn_tokenizer_close(s.tokenizer);
    return status;
}

// A run may succeed despite the failure, as by disabling speculative decoding, but only with equal results.
static void fail_each_allocation(scenario *run, scenario_state s, size_t stride) {
    json_stride = stride;
    assert_ok(run_scenario(run, s, 0, &error));
    const uint64_t expected = digest;
    const long allocation_count = -countdown;
    long error_count = 0;
    for (long failure_index = 1; failure_index <= allocation_count; failure_index++) {
        const long initial_block_count = live_block_count;
        pn_error error = {};
        const pn_status status = run_scenario(run, s, failure_index, &error);
        countdown = 0;
        const bool is_reported = status == PN_NO_MEMORY && error.status == status && *error.message;
        if (live_block_count != initial_block_count ||
            !(is_reported || (status == PN_OK && digest == expected)))
            fail_test(__FILE__, __LINE__, "%s, allocation %ld of %ld: %ld leaked, status %d, \"%s\"",
                      s.source, failure_index, allocation_count, live_block_count - initial_block_count,
                      status, error.message);
        error_count += is_reported;
    }
    assert_true(error_count > 0);
}

static pn_status run_tokenizer(scenario_state *s, pn_error *error) {
    static const char phrase[] = "It's the e\xcc\x81té of 2024, <s> and the <mask> of it. ";
    char text[3000]; // long enough for the word cache
    size_t length = 0;
    for (; length + sizeof phrase < sizeof text; length += sizeof phrase - 1)
        memcpy(text + length, phrase, sizeof phrase);
    TRY(pn_tokenizer_open(s->source, &s->tokenizer, error));
    TRY(pn_encode(s->tokenizer, text, length, true, &s->tokens, &s->count, error));
    update_digest(s->tokens, s->count * sizeof *s->tokens);
    TRY(pn_normalize_text(s->tokenizer, phrase, sizeof phrase - 1, &s->normalized, &length, error));
    update_digest(s->normalized, length);
    TRY(pn_decode(s->tokenizer, s->tokens, 100, false, &s->text, &length, error));
    update_digest(s->text, length);
    TRY(pn_decoder_open(s->tokenizer, false, &s->decoder, error));
    for (size_t i = 0; i <= 20; i++) {
        const char *piece = nullptr;
        TRY(pn_decoder_push(s->decoder, i < 20 ? s->tokens[i] : -1, &piece, &length, error));
        update_digest(piece, length);
    }
    return PN_OK;
}

static pn_status load_model(scenario_state *s, pn_error *error) {
    pn_model_options options = {.changes = s->changes, .threads = 1};
    TRY(pn_model_open(s->source, &options, &s->model, error));
    options.share = s->model;
    TRY(pn_model_open(s->source, &options, &s->shared_model, error));
    update_digest(pn_model_spec(s->shared_model), strlen(pn_model_spec(s->shared_model)));
    return pn_context_open(s->shared_model, 1, &s->context, error);
}

static bool hash_piece(void *user, const pn_piece *piece) {
    uint64_t *hashes = user; // how sequences interleave depends on speculative decoding
    hashes[piece->sequence] = hashes[piece->sequence] * 1000003 + (uint64_t)piece->token + piece->length;
    return true;
}

static pn_status generate_tokens(scenario_state *s, size_t count, pn_error *error) {
    uint64_t hashes[2] = {};
    const pn_generate_options options = {.max_tokens = 8,
                                         .tokenizer = s->tokenizer,
                                         .stops = (const char *const[]){"absent stop string", nullptr},
                                         .ignore_eos = true,
                                         .drafting = PN_DRAFT_ALWAYS,
                                         .on_piece = hash_piece,
                                         .user = hashes};
    pn_generation sequences[] = {{.prompt = s->tokens, .prompt_count = s->count}, {.seed = 1}};
    TRY(pn_generate(s->context, &options, sequences, count, error));
    update_digest(hashes, sizeof hashes);
    assert_true(sequences[0].drafted > 0 || count > 1 || has_injected_failure);
    return PN_OK;
}

static pn_status run_model(scenario_state *s, pn_error *error) {
    TRY(pn_tokenizer_open(nullptr, &s->tokenizer, error));
    TRY(pn_encode(s->tokenizer, "Once upon", 9, true, &s->tokens, &s->count, error));
    TRY(load_model(s, error));
    TRY(generate_tokens(s, 1, error));
    TRY(generate_tokens(s, 2, error));
    float outputs[1024];
    assert_true((size_t)pn_model_describe(s->model)->vocab <= COUNT(outputs));
    pn_scoring text = {.tokens = s->tokens, .count = s->count, .logprobs = outputs};
    TRY(pn_score(s->context, &(pn_score_options){.context = 6}, &text, 1, error));
    update_digest(outputs, (s->count - 1) * sizeof *outputs);
    TRY(pn_forward(s->context, s->tokens, s->count, 1, outputs, error));
    update_digest(outputs, sizeof *outputs);
    const float residual[256] = {1};
    TRY(pn_unembed(s->context, residual, 1, outputs, error));
    update_digest(outputs, sizeof *outputs);
    return PN_OK;
}

static pn_status run_encoder(scenario_state *s, pn_error *error) {
    static const int32_t tokens[] = {2, 7, 4, 9, 3};
    float outputs[1024];
    TRY(load_model(s, error));
    pn_embedding text = {.tokens = tokens, .count = COUNT(tokens), .vector = outputs};
    TRY(pn_embed(s->context, nullptr, &text, 1, error));
    update_digest(outputs, sizeof *outputs);
    TRY(pn_fill(s->context, tokens, COUNT(tokens), 4, outputs, error));
    update_digest(outputs, sizeof *outputs);
    return PN_OK;
}

static pn_status run_encoder_decoder(scenario_state *s, pn_error *error) {
    static const int32_t tokens[] = {2, 7, 4, 9, 3};
    TRY(load_model(s, error));
    TRY(pn_read_source(s->context, tokens, COUNT(tokens), error));
    pn_generation sequence = {.prompt = tokens, .prompt_count = COUNT(tokens)};
    const pn_generate_options options = {.max_tokens = 4, .on_piece = hash_piece, .user = &digest};
    return pn_generate(s->context, &options, &sequence, 1, error);
}

static pn_status run_completion(scenario_state *s, pn_error *error) {
    return pn_complete(s->source, "Once upon", 3, hash_piece, &digest, error);
}

TEST(tokenizers_report_allocation_failure_without_leaks) {
    glob_t directories;
    assert_int_equal(glob("tests/fixtures/tokenizers/*/", 0, nullptr, &directories), 0);
    for (size_t i = 0; i < directories.gl_pathc; i++)
        fail_each_allocation(run_tokenizer, (scenario_state){.source = directories.gl_pathv[i]}, 61);
    globfree(&directories);
}

TEST(loading_reports_allocation_failure_without_leaks) {
    fail_each_allocation(load_model, (scenario_state){.source = MODELS "gpt2-bf16", .changes = "weights=q4"},
                         1);
    fail_each_allocation(load_model,
                         (scenario_state){.source = MODELS "gpt2-sharded", .changes = "center=on"}, 61);
    fail_each_allocation(load_model, (scenario_state){.source = MODELS "openai-gpt"}, 61);
}

TEST(inference_reports_allocation_failure_without_leaks) {
    fail_each_allocation(run_model, (scenario_state){.source = MODELS "gpt2"}, 997);
    fail_each_allocation(run_model,
                         (scenario_state){.source = "random",
                                          .changes = "layers=1,width=64,context=32,wiring=post,weights=bf16"},
                         997);
    fail_each_allocation(run_completion, (scenario_state){.source = MODELS "gpt2-finetune"}, 997);
}

TEST(other_families_report_allocation_failure_without_leaks) {
    fail_each_allocation(load_model, (scenario_state){.source = MODELS "llama3"}, 997);
    fail_each_allocation(load_model, (scenario_state){.source = MODELS "bloom"}, 997);
    fail_each_allocation(run_encoder, (scenario_state){.source = MODELS "bert"}, 997);
    fail_each_allocation(run_encoder_decoder, (scenario_state){.source = MODELS "t5"}, 997);
}

int main(void) {
    install_json_hooks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokenizers_report_allocation_failure_without_leaks),
        cmocka_unit_test(loading_reports_allocation_failure_without_leaks),
        cmocka_unit_test(inference_reports_allocation_failure_without_leaks),
        cmocka_unit_test(other_families_report_allocation_failure_without_leaks),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
