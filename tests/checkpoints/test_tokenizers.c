// Compares real tokenizers with token counts and hashes of AutoTokenizer's output.
#include "../tokenizer/helpers.h"

#define DATA "../shared/data"

static const uint32_t FNV_START = 0x811C9DC5, FNV_PRIME = 0x01000193;

typedef struct {
    const char *hub_id;
    pn_tokenizer *tokenizer;
    size_t count;
    uint32_t ids, decoded; // FNV-1a hashes
} checksum;

static checksum create_checksum(const char *hub_id) {
    const command_result pulled = run_prenorm("pull", "-q", hub_id);
    if (pulled.status != 0)
        fail_test(__FILE__, __LINE__, "%s", pulled.err);
    char directory[PATH_SIZE];
    snprintf(directory, sizeof directory, "%.*s", (int)strcspn(pulled.out, "\n"), pulled.out);
    return (checksum){hub_id, open_tokenizer(directory), 0, FNV_START, FNV_START};
}

static void hash_text(checksum *sum, span text) {
    const buffer ids = encode_text(sum->tokenizer, text, true),
                 decoded = decode_ids(sum->tokenizer, ids, false);
    for (size_t i = 0; i < ids.length / sizeof(int32_t); i++, sum->count++)
        sum->ids = (sum->ids ^ ((const uint32_t *)ids.data)[i]) * FNV_PRIME;
    for (size_t i = 0; i < decoded.length; i++)
        sum->decoded = (sum->decoded ^ ((const uint8_t *)decoded.data)[i]) * FNV_PRIME;
    free(ids.data);
    free(decoded.data);
}

// Also resets the checksum.
static void assert_checksum(checksum *sum, const char *group) {
    cJSON *golden = load_json(FIXTURES, "real.json");
    const cJSON *expected = get_member(get_member(golden, sum->hub_id), group);
    assert_int_equal(sum->count, get_member_number(expected, "count"));
    assert_int_equal(sum->ids, get_member_number(expected, "ids"));
    assert_int_equal(sum->decoded, get_member_number(expected, "decoded"));
    cJSON_Delete(golden);
    *sum = (checksum){sum->hub_id, sum->tokenizer, 0, FNV_START, FNV_START};
}

static void matches_transformers_on_multilingual_text(void **state) {
    checksum sum = create_checksum(*state);
    cJSON *inputs = load_json(FIXTURES, "texts.json");
    buffer scratch = {};
    const cJSON *text;
    cJSON_ArrayForEach (text, get_member(inputs, "texts"))
        hash_text(&sum, read_string(text, &scratch));
    assert_checksum(&sum, "scripts");
    free(scratch.data);
    cJSON_Delete(inputs);
    pn_tokenizer_close(sum.tokenizer);
}

static void hash_cases(checksum *sum, const char *path) {
    char *lines = read_file(path, nullptr), *rest = nullptr;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(nullptr, "\n", &rest)) {
        cJSON *item = cJSON_Parse(line);
        hash_text(sum, span_from_string(get_member_string(item, "text")));
        cJSON_Delete(item);
    }
    free(lines);
}

static void matches_transformers_on_public_data(void **state) {
    if (!file_exists(DATA, "wikitext2-test.txt") || !file_exists(DATA, "tokenizer-cases")) {
        print_message("%s is absent\n", DATA);
        skip();
    }
    checksum sum = create_checksum(*state);
    size_t size = 0;
    char *wikitext = read_file(DATA "/wikitext2-test.txt", &size);
    hash_text(&sum, (span){wikitext, size});
    free(wikitext);
    assert_checksum(&sum, "wikitext");
    hash_cases(&sum, DATA "/tokenizer-cases/gpt2.jsonl");
    hash_cases(&sum, DATA "/tokenizer-cases/bert.jsonl");
    assert_checksum(&sum, "cases");
    pn_tokenizer_close(sum.tokenizer);
}

#define CHECKPOINT_TEST(test, hub_id) {hub_id " " #test, test, nullptr, nullptr, hub_id}
#define CHECKPOINT_TESTS(hub_id)                                                                             \
    CHECKPOINT_TEST(matches_transformers_on_multilingual_text, hub_id),                                      \
        CHECKPOINT_TEST(matches_transformers_on_public_data, hub_id)

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKPOINT_TESTS("openai-community/gpt2"),
        CHECKPOINT_TESTS("distilbert/distilgpt2"),
        CHECKPOINT_TESTS("openai-community/openai-gpt"),
        CHECKPOINT_TESTS("google-bert/bert-base-uncased"),
        CHECKPOINT_TESTS("google-bert/bert-base-cased"),
        CHECKPOINT_TESTS("distilbert/distilbert-base-uncased"),
        CHECKPOINT_TESTS("FacebookAI/roberta-base"),
        CHECKPOINT_TESTS("sentence-transformers/all-MiniLM-L6-v2"),
        CHECKPOINT_TESTS("google-t5/t5-small"),
        CHECKPOINT_TESTS("google/flan-t5-small"),
        CHECKPOINT_TESTS("HuggingFaceTB/SmolLM2-135M-Instruct"),
        CHECKPOINT_TESTS("EleutherAI/pythia-70m"),
        CHECKPOINT_TESTS("EleutherAI/gpt-neo-125m"),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
