// Which input channels quantization keeps in float32, and how many bits the other weights take.
#include "api/handles.h"
#include "support/golden.h"

static const model_weights *get_weights(test_model opened) { return &opened.model->model.shared->weights; }

static void amplify_row(tensor_file *file, const char *name, size_t row, size_t row_length) {
    float *values = get_tensor_values(file, name) + row * row_length;
    for (size_t i = 0; i < row_length; i++)
        values[i] *= 100;
}

static void assert_has_outlier(const packed_matrix *matrix, uint32_t channel) {
    size_t match_count = 0;
    for (size_t i = 0; i < matrix->outlier_count; i++)
        match_count += matrix->outlier_channels[i] == channel;
    assert_int_equal(match_count, 1);
}

TEST(q4_and_gated_q8_keep_the_channels_that_earlier_weights_amplify) {
    const test_model original = open_model(MODELS "llama", nullptr, nullptr);
    const layer_weights *shapes = get_weights(original)->layers;
    const size_t width = shapes->ffn_up.input_count;
    for (uint32_t first = 4; first < 16; first += 5) {
        const char *directory = copy_model("llama");
        tensor_file file = read_tensors(directory);
        amplify_row(&file, "model.layers.0.input_layernorm.weight", first, 1);
        amplify_row(&file, "model.layers.0.self_attn.o_proj.weight", first + 1,
                    shapes->attention_out.input_count);
        amplify_row(&file, "model.layers.0.mlp.gate_proj.weight", first + 2, width);
        amplify_row(&file, "model.layers.0.mlp.up_proj.weight", first + 3, width);
        amplify_row(&file, "model.layers.0.mlp.down_proj.weight", first + 4, shapes->ffn_down.input_count);
        write_tensors(directory, file, 0);
        const test_model opened = open_model(directory, first == 9 ? "weights=q8" : "weights=q4", nullptr);
        const layer_weights *layers = get_weights(opened)->layers;
        assert_has_outlier(&layers[0].qkv, first);
        assert_has_outlier(&layers[0].ffn_gate, first + 1);
        assert_has_outlier(&layers[0].ffn_up, first + 1);
        assert_has_outlier(&layers[0].ffn_down, first + 2);
        assert_has_outlier(&layers[0].ffn_down, first + 3);
        assert_has_outlier(&layers[1].qkv, first + 1);
        assert_has_outlier(&layers[1].qkv, first + 4);
        close_model(opened);
    }
    close_model(original);
}

TEST(q4_takes_a_fifth_bit_unless_the_width_is_a_multiple_of_256) {
    const struct {
        const char *changes;
        double expected_bits; // with a 16-bit scale for each 64 weights
    } cases[] = {{"weights=q4,layers=1,width=256", 4.25}, {"weights=q4,layers=1,width=192", 5.25}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const test_model opened = open_model("random", cases[i].changes, nullptr);
        const packed_matrix *matrix = &get_weights(opened)->layers->attention_out;
        assert_true(8 * (double)get_matrix_bytes(matrix) ==
                    cases[i].expected_bits * (double)(matrix->input_count * matrix->output_count));
        close_model(opened);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(q4_and_gated_q8_keep_the_channels_that_earlier_weights_amplify),
        cmocka_unit_test(q4_takes_a_fifth_bit_unless_the_width_is_a_multiple_of_256),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
