#include "kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/openblas.h"

extern const kernels table_avx512_bf16, table_avx512_vnni, table_avx512, table_avx2, table_neon, table_blas;

const kernels *kernels_get_variant(size_t index) {
    const kernels *variants[5];
    size_t count = 0;
#if defined(__x86_64__)
    // Every CPU with AVX2 and FMA has F16C, and every one with AVX-512 BW has VL and DQ.
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw");
    const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
    if (has_vnni && __builtin_cpu_supports("avx512bf16"))
        variants[count++] = &table_avx512_bf16;
    if (has_vnni)
        variants[count++] = &table_avx512_vnni;
    if (has_avx512)
        variants[count++] = &table_avx512;
    if (has_avx2)
        variants[count++] = &table_avx2;
#elif defined(__aarch64__)
    variants[count++] = &table_neon;
#endif
    variants[count++] = &table_blas;
    return index < count ? variants[index] : nullptr;
}

pn_status kernels_select(const char *name, const kernels **selected, pn_error *error) {
    const char *setting_name = name ? "kernels" : "PRENORM_KERNELS";
    if (!name)
        name = getenv(setting_name);
    for (size_t i = 0; (*selected = kernels_get_variant(i)); i++)
        if (!name || !*name || strcmp(name, (*selected)->name) == 0)
            return *selected == &table_blas ? openblas_load(error) : PN_OK;
    if (strcmp(name, "avx512") == 0 || strcmp(name, "avx2") == 0 || strcmp(name, "neon") == 0)
        return FAIL(error, PN_UNSUPPORTED,
                    "%s=%s: this CPU does not support that instruction set; its best path is %s",
                    setting_name, name, kernels_get_variant(0)->name);
    return FAIL(error, PN_INVALID, "%s=%s: expected avx512, avx2, neon or blas", setting_name, name);
}
