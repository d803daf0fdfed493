#include "generation/sampler.h"

#include <float.h>
#include <string.h>

#include "base/numbers.h"

pn_status sampling_resolve(pn_sampling *s, pn_error *error) {
    if (!(s->temperature >= 0 && s->temperature <= FLT_MAX))
        return FAIL(error, PN_INVALID, "temperature %g must be 0 or more", s->temperature);
    if (s->top_k < 0)
        return FAIL(error, PN_INVALID, "top-k %d must be 0 or more", s->top_k);
    if (!(s->top_p >= 0 && s->top_p <= 1 && s->min_p >= 0 && s->min_p <= 1))
        return FAIL(error, PN_INVALID, "top-p %g and min-p %g must each be from 0 to 1", s->top_p, s->min_p);
    if (!(s->repeat_penalty >= 0 && s->repeat_penalty <= FLT_MAX))
        return FAIL(error, PN_INVALID, "repeat penalty %g must be positive", s->repeat_penalty);
    s->top_p = s->top_p == 0 ? 1 : s->top_p;
    s->repeat_penalty = s->repeat_penalty == 0 ? 1 : s->repeat_penalty;
    return PN_OK;
}

void sampler_init(sampler *s, const kernels *kernels, size_t vocab_size, arena *memory) {
    *s = (sampler){.kernels = kernels,
                   .vocab_size = vocab_size,
                   .penalized = arena_alloc(memory, vocab_size, sizeof *s->penalized),
                   .top_logits = arena_alloc(memory, vocab_size, sizeof *s->top_logits),
                   .probabilities = arena_alloc(memory, vocab_size, sizeof *s->probabilities),
                   .top = arena_alloc(memory, vocab_size, sizeof *s->top)};
}

sampler *sampler_create_array(size_t thread_count, const kernels *kernels, size_t vocab_size, arena *memory) {
    sampler *samplers = arena_alloc(memory, thread_count, sizeof *samplers);
    for (size_t i = 0; samplers && i < thread_count; i++)
        sampler_init(&samplers[i], kernels, vocab_size, memory);
    return samplers;
}

size_t sampler_get_candidate_count(const sampler *s, const pn_sampling *settings) {
    if (settings->temperature == 0)
        return 1;
    return settings->top_k ? min_size((size_t)settings->top_k, s->vocab_size) : s->vocab_size;
}

const float *sampler_apply_penalty(const sampler *s, const float *logits, token_history history) {
    const float penalty = history.settings->repeat_penalty;
    if (penalty == 1)
        return logits;
    memcpy(s->penalized, logits, s->vocab_size * sizeof *logits);
    for (size_t i = 0; i < history.count; i++) {
        const float logit = logits[history.tokens[i]];
        s->penalized[history.tokens[i]] = logit < 0 ? logit * penalty : logit / penalty;
    }
    return s->penalized;
}

static bool ranks_above(token_logit a, token_logit b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Sifts `item` down from `index` in a heap whose root has the lowest rank.
static void sift_down(token_logit *heap, size_t count, size_t index, token_logit item) {
    for (size_t child; (child = 2 * index + 1) < count; index = child) {
        child += child + 1 < count && ranks_above(heap[child], heap[child + 1]);
        if (ranks_above(heap[child], item))
            break;
        heap[index] = heap[child];
    }
    heap[index] = item;
}

bool sampler_find_top_k(const sampler *s, const float *logits, size_t count) {
    token_logit *heap = s->top;
    for (size_t i = count; i-- > 0;) {
        if (isnan(logits[i]))
            return false;
        sift_down(heap, count, i, (token_logit){logits[i], (int32_t)i});
    }
    for (size_t i = count;
         (i = s->kernels->find_above(logits, i, s->vocab_size, heap[0].logit)) < s->vocab_size; i++) {
        if (isnan(logits[i]))
            return false;
        sift_down(heap, count, 0, (token_logit){logits[i], (int32_t)i});
    }
    while (count-- > 1) {
        const token_logit last = heap[0];
        sift_down(heap, count, 0, heap[count]);
        heap[count] = last;
    }
    return true;
}

// The tokens that may be drawn. Index i stands for top[i].token, or for token i if there is no `top`.
typedef struct {
    const float *logits;
    const token_logit *top;
    size_t count;
    float max;
} candidate_set;

// The winner among the candidates that rank above `limit`. Tokens here are indices into `set`.
static sampled_token draw_gumbel_max(candidate_set set, token_logit limit, double temperature, uint64_t key) {
    const double inverse_temperature = 1 / temperature;
    double best = -INFINITY;
    double second = -INFINITY;
    int32_t winner = 0;
    for (size_t i = 0; i < set.count; i++) {
        const uint64_t bits = get_random_bits(key, set.top ? (uint64_t)set.top[i].token : i) | 1U << 11;
        const double scaled_logit = ((double)set.logits[i] - set.max) * inverse_temperature;
        // The noise, -log(-log(1 - u)), is below -log(u): most tokens are rejected without a logarithm.
        if (scaled_logit + (__builtin_clzll(bits) + 1.001) * LN_2 <= second ||
            !ranks_above((token_logit){set.logits[i], (int32_t)i}, limit))
            continue;
        const double score = scaled_logit - portable_log(-portable_log(1 - (double)(bits >> 11) * 0x1p-53));
        if (score > best) {
            second = best;
            best = score;
            winner = (int32_t)i;
        } else if (score > second) {
            second = score;
        }
    }
    return (sampled_token){winner, (float)((best - second) * temperature)};
}

// Top-p keeps a token if those that rank above it have a probability mass below p. Rather than sort the
// vocabulary, draw, and if the winner is outside the nucleus, draw again among those that rank above it.
static sampled_token draw_top_p(const sampler *s, const pn_sampling *settings, candidate_set set,
                                uint64_t key) {
    token_logit limit = {-INFINITY, 0};
    if (settings->min_p > 0) {
        const double min_logit = set.max + settings->temperature * portable_log(settings->min_p);
        limit = (token_logit){(float)fmax(min_logit, -FLT_MAX), INT32_MAX};
    }
    if (settings->top_p == 1)
        return draw_gumbel_max(set, limit, settings->temperature, key);
    memcpy(s->probabilities, set.logits, set.count * sizeof *set.logits);
    s->kernels->softmax(s->probabilities, set.count, fminf(1 / settings->temperature, FLT_MAX));
    for (;;) {
        const sampled_token c = draw_gumbel_max(set, limit, settings->temperature, key);
        limit = (token_logit){set.logits[c.token], c.token};
        const float below = nextafterf(limit.logit, -INFINITY);
        double mass = 0;
        for (size_t i = 0; (i = s->kernels->find_above(set.logits, i, set.count, below)) < set.count; i++)
            mass += ranks_above((token_logit){set.logits[i], (int32_t)i}, limit) ? s->probabilities[i] : 0;
        if (!(mass >= settings->top_p))
            return c;
    }
}

static uint64_t get_noise_key(token_history history) {
    return get_random_bits(get_random_bits(history.seed, 0), history.count);
}

sampled_token sampler_sample_top_k(const sampler *s, const token_logit *top, token_history history) {
    const size_t count = sampler_get_candidate_count(s, history.settings);
    if (!isfinite(top[0].logit))
        return (sampled_token){.token = -1};
    if (count == 1)
        return (sampled_token){.token = top[0].token};
    for (size_t i = 0; i < count; i++)
        s->top_logits[i] = top[i].logit;
    const sampled_token c =
        draw_top_p(s, history.settings, (candidate_set){s->top_logits, top, count, top[0].logit},
                   get_noise_key(history));
    return (sampled_token){top[c.token].token, c.margin};
}

sampled_token sampler_sample(const sampler *s, const float *logits, token_history history) {
    logits = sampler_apply_penalty(s, logits, history);
    const size_t candidate_count = sampler_get_candidate_count(s, history.settings);
    const size_t sorted_count = candidate_count == 1 || candidate_count == s->vocab_size
                                    ? min_size(2, s->vocab_size)
                                    : candidate_count;
    if (!sampler_find_top_k(s, logits, sorted_count) || !isfinite(s->top[0].logit))
        return (sampled_token){.token = -1};
    if (candidate_count == 1)
        return (sampled_token){s->top[0].token, s->top[0].logit - s->top[sorted_count - 1].logit};
    if (candidate_count < s->vocab_size)
        return sampler_sample_top_k(s, s->top, history);
    return draw_top_p(s, history.settings, (candidate_set){logits, nullptr, candidate_count, s->top[0].logit},
                      get_noise_key(history));
}

float sampler_compute_logprobs(const sampler *s, const float *logits, int32_t token, size_t top_count,
                               pn_token_logprob *top) {
    const exp_sum total = s->kernels->sum_exponentials(logits, s->vocab_size);
    const double log_sum = portable_log(total.sum);
    if (top_count && sampler_find_top_k(s, logits, top_count))
        for (size_t i = 0; i < top_count; i++)
            top[i] =
                (pn_token_logprob){s->top[i].token, (float)((double)s->top[i].logit - total.max - log_sum)};
    return (float)((double)logits[token] - total.max - log_sum);
}
