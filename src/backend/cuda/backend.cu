// libprenorm-cuda.so: the table of backend.h. This is the only translation unit. docs/cuda.md maps the files.
#include "benchmark.cuh"
#include "device.cuh"
#include "stream.cuh"

namespace {

pn_status catch_errors(pn_error *error, auto &&function) noexcept {
    pn_error failure = {};
    try {
        function();
        return PN_OK;
    } catch (const backend_error &thrown) {
        failure = thrown;
    } catch (const std::bad_alloc &) {
        failure = {PN_NO_MEMORY, "CUDA: out of host memory"};
    }
    if (error)
        *error = failure;
    return failure.status;
}

// For the functions that return no status: the next synchronize reports their first error.
void defer_errors(device_stream *stream, auto &&function) noexcept {
    backend_error error;
    if (catch_errors(&error, function) != PN_OK && !stream->deferred_error)
        stream->deferred_error = error;
}

backend make_backend() noexcept {
    backend b = {.interface_version = BACKEND_INTERFACE_VERSION,
                 .name = "cuda",
                 .uses_host_memory = false,
                 .max_batch_rows = 2048,
                 .default_norm_method = PN_FOLDED};

    b.open_device = [](const kernels *, device **opened, const char **description, pn_error *error) {
        return catch_errors(error, [&] {
            *opened = new device(open_gpu());
            *description = (*opened)->name.c_str();
        });
    };
    b.close_device = [](device *d) { delete d; };
    b.is_batch_invariant = [](const device *) { return false; };
    b.upload_matrix = [](device *d, const packed_matrix *host, const device_matrix **uploaded,
                         pn_error *error) {
        return catch_errors(error, [&] { *uploaded = d->upload_matrix(*host); });
    };
    b.upload_vector = [](device *d, const float *host, size_t count, const float **uploaded,
                         pn_error *error) {
        return catch_errors(error, [&] { *uploaded = d->upload_vector(host, count); });
    };
    b.run_benchmark = [](device *d, const pn_benchmark_options *options, double *ns, pn_error *error) {
        return catch_errors(error, [&] { *ns = run_benchmark(d->gpu, *options); });
    };

    b.open_stream = [](device *d, thread_pool *, const stream_shape *shape, device_stream **opened,
                       pn_error *error) {
        return catch_errors(error, [&] { *opened = new device_stream(d->gpu, *shape); });
    };
    b.close_stream = [](device_stream *s) { delete s; };
    b.allocate_tensor = [](device_stream *s, size_t row_count, size_t stride, tensor_view *view,
                           pn_error *error) {
        return catch_errors(error, [&] { *view = s->allocate_tensor(row_count, stride); });
    };
    b.free_tensor = [](device_stream *, tensor_view view) {
        free_memory(memory_kind::DEVICE, view.data);
        free_memory(memory_kind::PINNED_HOST, view.host);
    };
    b.reserve_kv_cache = [](device_stream *s, kv_cache **cache, size_t token_count, pn_error *error) {
        return catch_errors(error, [&] {
            *cache = *cache ? *cache : new kv_cache{};
            s->reserve_kv_cache(**cache, token_count);
        });
    };
    b.copy_kv_cache = [](device_stream *s, kv_cache *to, const kv_cache *from, size_t token_count) {
        defer_errors(s, [&] { s->copy_kv_cache(*to, *from, token_count); });
    };
    b.free_kv_cache = [](device_stream *, kv_cache *cache) { delete cache; };

    b.begin_pass = [](device_stream *s, const batch *rows, pn_error *error) {
        return catch_errors(error, [&] { s->begin_pass(*rows); });
    };
    b.embed = [](device_stream *s, const embed_params *params, tensor_view out) {
        defer_errors(s, [&] { s->embed(*params, out); });
    };
    b.add_norm = [](device_stream *s, const add_norm_args *args) {
        defer_errors(s, [&] { s->add_norm(*args); });
    };
    b.linear = [](device_stream *s, const linear_args *args) { defer_errors(s, [&] { s->linear(*args); }); };
    b.store_kv = [](device_stream *s, const attention_params *params, tensor_view qkv) {
        defer_errors(s, [&] { s->store_kv(*params, qkv); });
    };
    b.select_output_rows = [](device_stream *s, const tensor_view *tensors, size_t count) {
        defer_errors(s, [&] { s->select_output_rows({tensors, count}); });
    };
    b.attend = [](device_stream *s, const attention_params *params, tensor_view qkv, tensor_view out,
                  tensor_view pattern) { defer_errors(s, [&] { s->attend(*params, qkv, out, pattern); }); };
    b.compute_logprobs = [](device_stream *s, tensor_view logits, size_t row_count, size_t vocab_size,
                            const int32_t *targets, float *logprobs) {
        defer_errors(s, [&] { s->compute_logprobs(logits, row_count, vocab_size, targets, logprobs); });
    };
    b.select_top_k = [](device_stream *s, tensor_view logits, size_t row_count, size_t vocab_size, size_t k,
                        token_logit *top) {
        defer_errors(s, [&] { s->select_top_k(logits, row_count, vocab_size, k, top); });
    };
    b.upload_tensor = [](device_stream *s, tensor_view view, size_t row_count) {
        defer_errors(s, [&] { s->copy_tensor(view.data, view.host, row_count * view.stride); });
    };
    b.download_tensor = [](device_stream *s, tensor_view view, size_t row_count) {
        defer_errors(s, [&] { s->copy_tensor(view.host, view.data, row_count * view.stride); });
    };
    b.synchronize = [](device_stream *s, pn_error *error) {
        const pn_status status = catch_errors(error, [&] { s->synchronize(); });
        s->clear_operations();
        return status;
    };
    b.end_step = [](device_stream *s, size_t step_index) { s->end_step(step_index); };
    b.get_step_timing = [](device_stream *s, size_t step_index) { return s->get_step_timing(step_index); };
    return b;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const backend prenorm_backend = make_backend();
