/* prenorm: a small Transformer inference engine.
 *
 *     #include <prenorm.h>
 *     #include <stdio.h>
 *     static bool print(void *user, const pn_piece *piece) { return fputs(piece->text, (FILE *)user) >= 0; }
 *     int main(int argc, char **argv) {
 *         pn_error error = {PN_INVALID, "usage: example MODEL_DIRECTORY PROMPT"};
 *         if (argc == 3 && pn_complete(argv[1], argv[2], 32, print, stdout, &error) == PN_OK)
 *             return 0;
 *         fprintf(stderr, "%s\n", error.message);
 *         return 1;
 *     }
 *
 * The library never prints, exits or reaches the network. A call that can fail returns a status and fills
 * `error`, which may be NULL. Threads may share models and tokenizers; a context or a decoder belongs to one
 * thread at a time. A zeroed options struct, or NULL in its place, gives the defaults. Every `_close`
 * accepts NULL. Models, tokenizers and idle contexts remain usable in a forked child; a child that is forked
 * inside a callback must not return from it. */
#ifndef PRENORM_H
#define PRENORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define PN_VERSION "0.1.0"

typedef enum {
    PN_OK,
    PN_INVALID,     // an argument or a spec change is invalid
    PN_NOT_FOUND,   // a file, directory or preset is missing
    PN_BAD_FILE,    // a file is malformed or contradicts another
    PN_BAD_INPUT,   // text or tokens that this model cannot take
    PN_UNSUPPORTED, // a model feature that prenorm does not implement
    PN_NO_MEMORY,
    PN_IO,
    PN_NOT_FINITE, // the model computed an infinity or a NaN
    PN_ABORTED,    // the context's abort callback returned true
} pn_status;

typedef struct {
    pn_status status;
    char message[1024]; // one line: the input, the cause and the remedy
} pn_error;

typedef enum { PN_F32, PN_F16, PN_BF16, PN_Q8, PN_Q4 } pn_type;

// Frees an array or a string that the library allocated for the caller.
void pn_free(void *memory);

// The threads used where a thread count is 0: the physical cores that affinity and the cgroup quota allow.
int pn_default_threads(void);

/* ---- Tokenizers ---- */

typedef struct pn_tokenizer pn_tokenizer;
typedef struct pn_decoder pn_decoder;

// Reads `directory`'s tokenizer files. With a NULL directory the tokens are the 256 bytes, as presets expect.
pn_status pn_tokenizer_open(const char *directory, pn_tokenizer **tokenizer, pn_error *error);
void pn_tokenizer_close(pn_tokenizer *tokenizer);

// Encodes UTF-8 as `*count` ids, to be freed with pn_free. `add_special` applies the tokenizer's template.
pn_status pn_encode(const pn_tokenizer *tokenizer, const char *text, size_t length, bool add_special,
                    int32_t **tokens, size_t *count, pn_error *error);

// As pn_encode with `add_special`, but a text that starts with the template's BOS token gets no second one.
pn_status pn_encode_prompt(const pn_tokenizer *tokenizer, const char *text, size_t length, int32_t **tokens,
                           size_t *count, pn_error *error);

// Encodes two texts with the tokenizer's pair template. `*second_type_start` is the index of the first token
// whose token type is 1, or `*count` if there is none.
pn_status pn_encode_pair(const pn_tokenizer *tokenizer, const char *text, size_t length, const char *pair,
                         size_t pair_length, int32_t **tokens, size_t *count, size_t *second_type_start,
                         pn_error *error);

// Decodes ids to NUL-terminated UTF-8, to be freed with pn_free. Ids that name no token give no text.
pn_status pn_decode(const pn_tokenizer *tokenizer, const int32_t *tokens, size_t count, bool skip_special,
                    char **text, size_t *length, pn_error *error);

// The text as the tokenizer's normalizer leaves it, to be freed with pn_free.
pn_status pn_normalize_text(const pn_tokenizer *tokenizer, const char *text, size_t length, char **normalized,
                            size_t *normalized_length, pn_error *error);

// One more than the largest id.
int32_t pn_tokenizer_size(const pn_tokenizer *tokenizer);

// The id that the tokenizer's files give to the role "bos", "eos", "unk", "mask" or "pad", or -1.
int32_t pn_tokenizer_special(const pn_tokenizer *tokenizer, const char *role);

// Streaming decode. Each push gives the text that `token` completes: whole characters, NUL-terminated, valid
// until the next push. Pushing -1 ends the stream and gives the pending text.
pn_status pn_decoder_open(const pn_tokenizer *tokenizer, bool skip_special, pn_decoder **decoder,
                          pn_error *error);
pn_status pn_decoder_push(pn_decoder *decoder, int32_t token, const char **text, size_t *length,
                          pn_error *error);
void pn_decoder_close(pn_decoder *decoder);

/* ---- Models ---- */

typedef struct pn_model pn_model;

typedef struct {
    const char *changes;   // to the spec, such as "wiring=post,eps=1e-6"
    const char *kernels;   // "avx512", "avx2", "neon" or "blas"; default $PRENORM_KERNELS, else the best
    int threads;           // for loading
    const pn_model *share; // a model whose weights are reused if they are the same; close in any order
    const char *device;    // "cpu" (the default) or "cuda". A device that is unavailable is an error
    bool random_weights;   // read only a checkpoint's config.json, and draw the weights as a preset does
} pn_model_options;

typedef struct {
    float temperature;    // 0 is greedy
    int top_k;            // 0 is off
    float top_p;          // 0 and 1 are off
    float min_p;          // 0 is off
    float repeat_penalty; // over the prompt and the continuation; 0 and 1 are off
} pn_sampling;

typedef enum {
    PN_DECODER,         // continues a text: GPT-2, LLaMA
    PN_ENCODER,         // reads a text as a whole: BERT
    PN_ENCODER_DECODER, // reads one text and writes another: T5
} pn_model_kind;

typedef struct {
    const char *family;  // config.json's model_type, or "random"
    const char *kernels; // the kernel path in use
    pn_model_kind kind;
    bool has_head; // it gives logits over the vocabulary, unlike a classifier or an encoder without its head
    int vocab, context, width, layers;
    int encoder_layers;  // of an encoder-decoder: the first encoder_layers of `layers` are the encoder's
    int norms;           // how many pn_model_norm describes
    int32_t bos_token;   // -1 if there is none. An encoder-decoder's output starts from it
    uint64_t parameters; // tied tensors count once
    uint64_t embedding_parameters, attention_parameters, ffn_parameters, norm_parameters, head_parameters;
    uint64_t weight_bytes;          // in memory
    uint64_t decode_bytes;          // of weights that one decoding step reads
    uint64_t cache_bytes_per_token; // of keys and values; a sliding-window layer stops growing
    pn_sampling sampling; // the checkpoint's settings, else temperature 0.8 (T5: 0), top-k 40, top-p 0.95
    const char *warning;  // names the stored tensors that the model does not use; NULL if there are none
    int embedding_dim;    // floats that pn_embed writes per text: width, or the checkpoint's truncate_dim
    const char *embedding_prompt; // the checkpoint's default prompt, to prepend to each text; or NULL
    const char *device;           // the GPU's name, or "cpu"
    // Of a classifier; label_count is 0 for any other model:
    int label_count;
    const char *const *labels; // [label_count]
    bool is_multi_label;       // each probability is its logit's sigmoid, not a softmax over the labels
    int image_size;            // pixels on each side of an image model's input; 0 for a text model
} pn_model_info;

typedef struct {
    const char *name;          // as in the checkpoint, such as "h.0.ln_1"
    int layer;                 // the block that owns it, or -1
    const float *gamma, *beta; // [width], NULL where absent
    int width; // of gamma and beta: the model's width or, for a QK-norm, a head's or a projection's
    float eps;
} pn_norm_info;

// `source` is a checkpoint's directory, a preset's JSON file or a built-in preset's name.
pn_status pn_model_open(const char *source, const pn_model_options *options, pn_model **model,
                        pn_error *error);
void pn_model_close(pn_model *model);

// Fails as pn_model_open would on `directory`'s config.json, but reads no weights.
pn_status pn_model_check_config(const char *directory, pn_error *error);

// The name of built-in preset number `index`, or NULL past the last.
const char *pn_preset_name(size_t index);

// These live as long as the model.
const pn_model_info *pn_model_describe(const pn_model *model);
const char *pn_model_spec(const pn_model *model);                    // a JSON object, usable as a preset
const pn_norm_info *pn_model_norm(const pn_model *model, int index); // in execution order; NULL past the last

/* ---- Running a model ---- */

typedef struct pn_context pn_context;

// A context holds threads, scratch memory and KV caches. The model must outlive it.
pn_status pn_context_open(const pn_model *model, int thread_count, pn_context **context, pn_error *error);
void pn_context_close(pn_context *context);

// `should_abort` is called on the caller's thread before each forward pass. If it returns true, the pass
// fails with PN_ABORTED, and the context remains usable. NULL turns it off.
void pn_context_set_abort_callback(pn_context *context, bool (*should_abort)(void *user), void *user);

// Appends `count` tokens to the context's sequence, and writes the logits of the last `output_count` to
// `logits` [output_count][vocab]. Non-finite logits are returned as they are. An encoder keeps no sequence:
// it reads the tokens as one whole text, and with output_count 0 runs them all through every layer and skips
// the head. An encoder-decoder's sequence is its decoder's, after pn_read_source.
pn_status pn_forward(pn_context *context, const int32_t *tokens, size_t count, size_t output_count,
                     float *logits, pn_error *error);

// Runs an encoder-decoder's encoder on the text that its decoder will attend to, and empties the sequence.
// The source lasts until the next one, or until pn_generate, which reads each prompt as a source.
pn_status pn_read_source(pn_context *context, const int32_t *tokens, size_t count, pn_error *error);

// Truncates the sequence that pn_forward extends to at most `length` tokens. pn_generate and pn_score empty
// it. With a sliding window, undoing more than 512 tokens may make the next pn_forward recompute the rest.
void pn_truncate(pn_context *context, size_t length);

// The logit lens: the final norm, if any, and the head on `residual` [row_count][width].
// Not to be called from a probe of the same context.
pn_status pn_unembed(pn_context *context, const float *residual, size_t row_count, float *logits,
                     pn_error *error);

typedef enum { PN_STOP_LENGTH, PN_STOP_EOS, PN_STOP_STRING, PN_STOP_CONTEXT, PN_STOP_CALLER } pn_stop_reason;

typedef struct {
    const int32_t *prompt; // an empty prompt starts from the BOS token
    size_t prompt_count;
    uint64_t seed;
    // Results:
    pn_error error; // why this sequence was rejected or failed; the others still run
    pn_stop_reason stop_reason;
    size_t count;             // tokens generated, without the EOS token
    size_t drafted, accepted; // speculative decoding: tokens proposed and accepted
    uint64_t prefill_ns;      // until the first token
    uint64_t decode_ns;       // from the first token to the last, build_ns included
    uint64_t build_ns;        // building the draft model
    size_t cached_count;      // prompt tokens that came from the prefix cache
} pn_generation;

typedef struct {
    int32_t token;
    float logprob;
} pn_token_logprob;

typedef struct {
    size_t sequence;  // index into pn_generate's array, or the scheduler's request id
    int32_t token;    // -1 for text that was pending at the end
    const char *text; // whole characters, NUL-terminated, never part of a stop string; may be empty
    size_t length;
    // With pn_generate_options.logprobs, from the logits before any sampling setting applies:
    float logprob;
    const pn_token_logprob *top; // [top_logprobs], the most probable first
} pn_piece;

// Called on the caller's thread. Returning false stops that sequence.
typedef bool pn_on_piece(void *user, const pn_piece *piece);

// When speculative decoding is used. The tokens are the same in each mode.
typedef enum { PN_DRAFT_AUTO, PN_DRAFT_NEVER, PN_DRAFT_ALWAYS } pn_drafting;

typedef struct {
    int max_tokens;                // default 128
    const pn_sampling *sampling;   // default: the model's
    const pn_tokenizer *tokenizer; // needed for text and for stop strings
    const char *const *stops;      // NULL-terminated
    bool ignore_eos;               // the EOS token is generated like any other
    pn_drafting drafting;
    pn_on_piece *on_piece;
    void *user;
    bool logprobs;    // report each token's log-probability in its piece,
    int top_logprobs; // and this many of the most probable tokens
} pn_generate_options;

// Continues `count` prompts, several in each pass. Each result is the same as if it ran alone. If only
// some sequences fail, the others finish and the first failure is returned.
pn_status pn_generate(pn_context *context, const pn_generate_options *options, pn_generation *sequences,
                      size_t count, pn_error *error);

// Loads `directory`, streams a continuation of `prompt` with the default settings and seed 0, and unloads.
pn_status pn_complete(const char *directory, const char *prompt, int max_tokens, pn_on_piece *on_piece,
                      void *user, pn_error *error);

typedef struct {
    const int32_t *tokens;
    size_t count;
    // Results:
    float *logprobs; // [count - 1], the caller's: of tokens[i + 1]. NaN for a token that starts a window
                     // and that the window before does not reach
    pn_error error;
} pn_scoring;

typedef struct {
    int context; // tokens in a window; default: the model's context, at most 4,096
    int stride;  // between the starts of windows; default context - 1, which scores every token
    // A text that starts with BOS has it in place of the first token of every window. With a tokenizer, BOS
    // is the token that its template prepends, if any; without one, it is the model's bos_token.
    const pn_tokenizer *tokenizer;
} pn_score_options;

// Scores `count` texts, several in each pass. Failures are handled as in pn_generate.
pn_status pn_score(pn_context *context, const pn_score_options *options, pn_scoring *texts, size_t count,
                   pn_error *error);

typedef struct {
    const int32_t *tokens; // a context, then its continuation. The last token may exceed the model's context
    size_t count, context_count; // context_count is at least 1
    // Results, for each of the continuation's tokens:
    float *logprobs;       // [count - context_count], the caller's
    pn_token_logprob *top; // [count - context_count][top_k], the caller's: the most probable tokens first
    bool is_greedy;        // greedy decoding gives this continuation
    pn_error error;
} pn_continuation;

// Scores `count` continuations, several in each pass. Leading context that items share is computed once,
// from 16 tokens up. Failures are handled as in pn_generate.
pn_status pn_score_continuations(pn_context *context, int top_k, pn_continuation *items, size_t count,
                                 pn_error *error);

enum { PN_MAX_GRADIENT_TOKENS = 512 };

// L2 norms of the gradient with respect to one layer's parameters.
typedef struct {
    double total;          // all of them, including the norms' gamma and beta
    double attention, ffn; // each sublayer's matrices and biases
    double ffn_output;     // the FFN's output matrix, without its bias
} pn_layer_gradient;

// Backpropagates the mean cross-entropy of `targets[i]` at `tokens[i]`, and fills `layers` [info.layers]. It
// needs the CPU, at most PN_MAX_GRADIENT_TOKENS tokens, a single stack and a linear head.
pn_status pn_measure_gradients(pn_context *context, const int32_t *tokens, const int32_t *targets,
                               size_t count, pn_layer_gradient *layers, pn_error *error);

/* ---- Continuous batching ---- */

typedef struct pn_scheduler pn_scheduler;

typedef struct {
    int max_sequences;      // requests that run at once, and prefixes that are cached: 1 to 16 (the default)
    bool no_prefix_caching; // compute every prompt in full
} pn_scheduler_options;

typedef struct {
    const uint64_t *finished_ids; // the requests that ended since the last step; valid until the next call
    size_t finished_count;
    size_t active_count; // requests that are running or waiting
} pn_scheduler_result;

// A scheduler runs requests that arrive at any time, several in each forward pass. A request's tokens are
// bit-identical to those of running it alone. While the scheduler is open, `context` serves no other call
// that runs the model. Closing it cancels the requests that are active.
pn_status pn_scheduler_open(pn_context *context, const pn_scheduler_options *options,
                            pn_scheduler **scheduler, pn_error *error);
void pn_scheduler_close(pn_scheduler *scheduler);

// Validates and queues a request. The prompt, the sampling settings and the stop strings are copied;
// `generation` and the tokenizer must outlive the request. Ids count from 0, and `request_id` may be NULL.
pn_status pn_scheduler_submit(pn_scheduler *scheduler, const pn_generate_options *options,
                              pn_generation *generation, uint64_t *request_id, pn_error *error);

// Admits waiting requests, runs one batch and calls the requests' callbacks, which may submit and cancel.
// A request that fails ends with the cause in its pn_generation, and the step still succeeds.
pn_status pn_scheduler_step(pn_scheduler *scheduler, pn_scheduler_result *result, pn_error *error);

// Runs steps until no request is active.
pn_status pn_scheduler_run(pn_scheduler *scheduler, pn_error *error);

// Ends an active request with PN_STOP_CALLER; the next step reports it. Any other id is ignored.
void pn_scheduler_cancel(pn_scheduler *scheduler, uint64_t request_id);

/* ---- Encoders ---- */

typedef struct {
    const int32_t *tokens; // with the tokenizer's template
    size_t count;
    // Results:
    float *vector; // [embedding_dim], the caller's
    pn_error error;
} pn_embedding;

typedef struct {
    // A text that is too long is truncated on the checkpoint's truncation_side, and keeps its first and last
    // token. Otherwise it fails.
    bool truncate;
    // The leading tokens of each text that come from the template and from embedding_prompt. It must be
    // nonzero if the model has an embedding_prompt.
    size_t prompt_token_count;
} pn_embed_options;

// Pools each text into a vector as the model's sentence-transformers files say, or else by the mean. Many
// texts share a pass, and each result is the same as if it ran alone. Failures are handled as in pn_generate.
pn_status pn_embed(pn_context *context, const pn_embed_options *options, pn_embedding *texts, size_t count,
                   pn_error *error);

// Reads a whole text, and writes a row of `logits` [masks][vocab] for each of its tokens that is `mask`.
pn_status pn_fill(pn_context *context, const int32_t *tokens, size_t count, int32_t mask, float *logits,
                  pn_error *error);

typedef struct {
    // Either a text, with the tokenizer's template,
    const int32_t *tokens;
    size_t count;
    size_t second_type_start; // from pn_encode_pair; 0 for a single text
    // or a preprocessed image, [3][image_size][image_size].
    const float *pixels;
    // Results:
    float *logits; // [label_count], the caller's
    pn_error error;
} pn_classification;

// Runs a model's classification head on each input. Many inputs share a batch, and each result is the same
// as if it ran alone. Failures are handled as in pn_generate.
pn_status pn_classify(pn_context *context, pn_classification *inputs, size_t count, pn_error *error);

/* ---- Normalization, without a model ---- */

typedef enum { PN_LAYER_NORM, PN_RMS_NORM } pn_norm_kind;

// The first three are bit-identical. PN_UNFUSED and PN_NAIVE are baselines that show what fusion saves.
typedef enum {
    PN_FUSED,   // each row is added, measured and normalized while it is in cache
    PN_UNFUSED, // an add over the tensor, then a fused norm
    PN_NAIVE,   // add, mean, variance and normalize, each a pass over the tensor
    PN_FOLDED,  // the next matrix multiplication normalizes its own input; only for a model on a GPU
} pn_norm_method;

// sum = alpha * x + update, rounded to `type`; out = gamma * (sum - mean) / sqrt(variance + eps) + beta.
// Statistics are float32. `sum` and `out` may each be `x` or `update`, but not one another.
typedef struct {
    pn_norm_kind kind;
    pn_type type; // of x, update, sum and out: PN_F32, PN_F16 or PN_BF16, at any alignment
    size_t rows, width;
    const void *x;
    const void *update;        // optional
    float alpha;               // 0 means 1
    const float *gamma, *beta; // [width], each optional
    float eps;
    void *sum; // optional
    void *out;
    pn_norm_method method;
    int threads; // at most; small tensors use one
} pn_add_norm_options;

pn_status pn_add_norm(const pn_add_norm_options *options, pn_error *error);

// PyTorch's norms over a float32 tensor [batch][channels][length]. `out` may be `x`.
typedef struct {
    size_t batch, channels, length;
    const float *x;
    const float *gamma, *beta; // [channels], each optional
    float eps;
    float *out;
} pn_channel_norm_options;

pn_status pn_group_norm(const pn_channel_norm_options *options, size_t groups, pn_error *error);
pn_status pn_instance_norm(const pn_channel_norm_options *options, pn_error *error);

// Training uses the batch's statistics and moves the running ones [channels], if given, by `momentum`.
// Otherwise the running statistics are used.
pn_status pn_batch_norm(const pn_channel_norm_options *options, bool training, float momentum,
                        float *running_mean, float *running_variance, pn_error *error);

/* ---- Probes ---- */

typedef enum {
    PN_STEP_BEGIN, // a pass starts; the time since the step before was spent outside the model
    PN_STEP_EMBED,
    PN_STEP_ADD_NORM,
    PN_STEP_ATTENTION, // also cross-attention and, at the end of the encoder's pass, its keys and values
    PN_STEP_FFN,
    PN_STEP_HEAD,
    PN_STEP_SAMPLE,
} pn_step_kind;

// A step that has finished; a GPU reports the steps of a pass after it. Tensors are [rows][stride], valid
// during the call only.
typedef struct {
    pn_step_kind kind;
    int layer;        // the block that ran or, for an add + norm, whose update was added; else -1
    bool draft;       // the draft model ran this step
    int rows;         // tokens
    int position;     // of the first row
    uint64_t wait_ns; // of elapsed_ns: waiting for other threads or, on a GPU, gaps between kernels
    uint64_t flops;
    uint64_t bytes; // add + norm: rows and parameters read and written, if fused
    // For add + norm, and NULL where the wiring has none:
    const pn_norm_info *norm, *update_norm;
    // With pn_probe.tensors:
    size_t stride;
    const float *update; // add + norm: what was added, after update_norm; NULL if nothing was
    const float *sum;    // add + norm: the input of `norm`
    const float *stream; // embed, add + norm: the residual stream that continues
    const float *out;    // add + norm: the next sublayer's input. FFN: the hidden activations, [ffn] wide
    const float *moments, *update_moments; // [rows][2]: each norm's mean and variance; NULL for DyT
    uint64_t elapsed_ns;                   // since the previous step ended; measured on the device
    // Attention, with pn_probe.tensors:
    // Queries, keys and values after QK-norm and RoPE. Cross-attention has keys and values at the end of the
    // encoder's pass, and queries in the decoder's.
    const float *qkv;
    const float *pattern; // with pn_probe.attention_patterns: [rows][heads][key_count], else NULL
    size_t key_count;
    // `qkv` at two earlier stages. Each is `qkv` itself if no operation lies between them.
    const float *projected_qkv;                // before the QK-norm
    const float *normed_qkv;                   // before RoPE
    const pn_norm_info *query_norm, *key_norm; // RMSNorms; NULL without a QK-norm
    const float *attended; // [rows][attended_stride]: the heads' outputs, before the output projection
    size_t attended_stride;
} pn_step;

typedef struct {
    void (*on_step)(void *user, const pn_step *step); // called on the caller's thread
    void *user;
    bool tensors;            // fill in the tensors, and run every row through every step
    pn_norm_method method;   // how the model's add + norm runs
    bool attention_patterns; // with `tensors`, also fill in pn_step.pattern
} pn_probe;

// Reports every later step of `context` to a copy of `probe`. NULL turns it off.
void pn_context_probe(pn_context *context, const pn_probe *probe);

/* ---- GPU microbenchmarks ---- */

typedef enum {
    PN_BENCHMARK_READ,     // reads a tensor [rows][width]
    PN_BENCHMARK_COPY,     // copies it
    PN_BENCHMARK_GEMM,     // multiplies it by a matrix [width][width]
    PN_BENCHMARK_LAUNCH,   // runs an empty kernel inside a graph
    PN_BENCHMARK_ADD_NORM, // reads x and update, and writes sum and out
    PN_BENCHMARK_STREAM,   // moves the same bytes without normalizing
} pn_benchmark_kind;

typedef struct {
    const char *device; // "cuda"
    pn_benchmark_kind kind;
    pn_type type;
    size_t rows, width;
    pn_norm_kind norm_kind;
    pn_norm_method method;
} pn_benchmark_options;

typedef struct {
    double ns;        // the median time of one run, measured on the device
    char device[128]; // the GPU's name
} pn_benchmark_result;

pn_status pn_benchmark_device(const pn_benchmark_options *options, pn_benchmark_result *result,
                              pn_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
