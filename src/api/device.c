// Selects a backend. The CUDA backend is a plugin, so that the library itself needs no CUDA.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for dladdr1
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "base/file.h"

// Looks beside the file that contains this code, then in ../lib from there, then in the loader's search path.
// The plugin is never unloaded.
static void *open_plugin(const char *name) {
    Dl_info info;
    struct link_map *map = nullptr;
    const bool is_library = dladdr1(&cpu_backend, &info, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
    char directory[PATH_SIZE];
    if (realpath(is_library ? map->l_name : "/proc/self/exe", directory)) {
        *strrchr(directory, '/') = '\0';
        for (size_t i = 0; i < 2; i++) {
            char path[2 * PATH_SIZE];
            snprintf(path, sizeof path, "%s/%s%s", directory, i ? "../lib/" : "", name);
            if (file_exists("", path))
                return dlopen(path, RTLD_NOW);
        }
    }
    return dlopen(name, RTLD_NOW);
}

pn_status select_backend(const char *device_name, const backend **selected, pn_error *error) {
    *selected = &cpu_backend;
    if (!device_name || strcmp(device_name, "cpu") == 0)
        return PN_OK;
    if (strcmp(device_name, "cuda") != 0)
        return FAIL(error, PN_INVALID, "device \"%.40s\" is unknown; the devices are cpu and cuda",
                    device_name);
    void *plugin = open_plugin("libprenorm-cuda.so");
    if (!plugin)
        return FAIL(error, PN_UNSUPPORTED, "cannot load the CUDA backend, which `make cuda` builds: %s",
                    dlerror());
    *selected = dlsym(plugin, "prenorm_backend");
    if (!*selected || (*selected)->interface_version != BACKEND_INTERFACE_VERSION)
        return FAIL(
            error, PN_UNSUPPORTED,
            "the CUDA backend, libprenorm-cuda.so, is from another version of prenorm; run `make cuda`");
    return PN_OK;
}

pn_status pn_benchmark_device(const pn_benchmark_options *options, pn_benchmark_result *result,
                              pn_error *error) {
    const backend *backend = nullptr;
    TRY(select_backend(options ? options->device : nullptr, &backend, error));
    if (!backend->run_benchmark)
        return FAIL(error, PN_INVALID, "pn_benchmark_device: device must be \"cuda\"");
    device *device = nullptr;
    const char *description = nullptr;
    pn_status status = backend->open_device(kernels_get_variant(0), &device, &description, error);
    if (status == PN_OK) {
        snprintf(result->device, sizeof result->device, "%s", description);
        status = backend->run_benchmark(device, options, &result->ns, error);
    }
    backend->close_device(device);
    return status;
}
