// Safetensors files and their index: read alone, and then as the weights of a tiny model.
#include "formats/safetensors.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"model.safetensors",
                                        "model.safetensors.index.json",
                                        "model-00001-of-00004.safetensors",
                                        "model-00002-of-00004.safetensors",
                                        "model-00003-of-00004.safetensors",
                                        "model-00004-of-00004.safetensors",
                                        nullptr};
    fuzz_unpack_files(data, size, names);
    pn_error error = {};
    checkpoint files;
    const bool is_open = check_status(checkpoint_open(fuzz_get_directory(), &files, &error), &error);
    for (size_t i = 0; is_open && i < files.count; i++) {
        const stored_tensor *t = &files.tensors[i];
        CHECK(checkpoint_find(&files, t->name) == t);
    }
    checkpoint_close(&files);
    if (is_open)
        check_model(fuzz_get_directory(), nullptr);
    return 0;
}
