# The CUDA backend. The Makefile includes this file; docs/cuda.md describes its targets and variables.

CUDA_HOME ?= $(or $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc))),/usr/local/cuda)
CUDA_HOST_CXX ?= $(or $(shell command -v g++-12),$(CXX))
CUDA_ARCHITECTURES ?= 80 90
COMPUTE_SANITIZER ?= compute-sanitizer

CUDA_PLUGIN = $(BUILD)/libprenorm-cuda.so
CUDA_SOURCES = $(wildcard src/backend/cuda/*.cu*) src/backend/backend.h src/kernels/packed_matrix.h \
    src/kernels/types.h include/prenorm.h
CUDA_WARNINGS = -Wall -Wextra -Wno-missing-field-initializers $(WERROR)
CUDA_LIBDIR = $(firstword $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib))
# The PTX of the last architecture serves newer GPUs.
CUDA_TARGETS = $(foreach arch,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(arch),code=sm_$(arch)) \
    -gencode arch=compute_$(lastword $(CUDA_ARCHITECTURES)),code=compute_$(lastword $(CUDA_ARCHITECTURES))

.PHONY: cuda test-cuda test-cuda-emulated install-cuda uninstall-cuda

cuda: all $(CUDA_PLUGIN)

$(CUDA_PLUGIN): $(CUDA_SOURCES)
	@test -x $(CUDA_HOME)/bin/nvcc || \
	    { echo "$(CUDA_HOME)/bin/nvcc was not found: set CUDA_HOME, or see docs/cuda.md" >&2; exit 1; }
	@mkdir -p $(@D)
	@echo NVCC $@
	@$(CUDA_HOME)/bin/nvcc -ccbin $(CUDA_HOST_CXX) -std=c++20 -O2 -fmad=false -lineinfo --threads 0 $(CUDA_TARGETS) \
	    $(if $(WERROR),-Werror all-warnings) $(NVCCFLAGS) -Iinclude -Isrc -shared src/backend/cuda/backend.cu \
	    $(addprefix -Xcompiler ,-fPIC -fvisibility=hidden $(CUDA_WARNINGS)) -Xlinker --exclude-libs=ALL \
	    -L$(CUDA_LIBDIR) -Xlinker -rpath=$(abspath $(CUDA_LIBDIR)) -l:libcublasLt.so.13 -o $@

# `make install` includes the plugin if it has been built, or is among the goals.
install: $(if $(wildcard $(CUDA_PLUGIN))$(filter cuda,$(MAKECMDGOALS)),install-cuda)
install-cuda: $(CUDA_PLUGIN)
	install -D -m 755 $< "$(DESTDIR)$(LIBDIR)/libprenorm-cuda.so"

uninstall: uninstall-cuda
uninstall-cuda:
	rm -f "$(DESTDIR)$(LIBDIR)/libprenorm-cuda.so"

# One test program serves both plugins, since it loads the one in its own directory.
CUDA_TEST = $(BUILD)/cuda_conformance
EMULATED = $(BUILD)/emulated
EMULATION_HEADERS = $(wildcard tests/cuda/emulation/*.h)
EMULATION_OBJECTS = $(addprefix $(EMULATED)/,backend.o runtime.o threads.o)

$(CUDA_TEST) $(EMULATED)/cuda_conformance: $(call get_objects,$(wildcard tests/cuda/*.c)) $(BUILD)/support.a \
    $(BUILD)/tools.a $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(call get_libraries,$(TOOL_PACKAGES) cmocka) -o $@

$(EMULATED)/backend.o: src/backend/cuda/backend.cu $(CUDA_SOURCES)
$(EMULATED)/runtime.o: tests/cuda/emulation/runtime.cpp
$(EMULATED)/threads.o: tests/cuda/emulation/threads.cpp
$(EMULATION_OBJECTS): $(EMULATION_HEADERS)
	@mkdir -p $(@D)
	@echo CXX $@
	@$(CXX) -x c++ -std=c++20 -O1 -fopenmp-simd -fno-strict-aliasing -fPIC -fvisibility=hidden $(CUDA_WARNINGS) \
	    -Wno-unknown-pragmas -Itests/cuda/emulation -Iinclude -Isrc -c $(filter %.cu %.cpp,$^) -o $@

$(EMULATED)/libprenorm-cuda.so: $(EMULATION_OBJECTS)
	@$(CXX) -shared -static-libstdc++ -Wl,--exclude-libs=ALL $^ -o $@

test-cuda-emulated: $(EMULATED)/cuda_conformance $(EMULATED)/libprenorm-cuda.so
	@tests/run.sh $<

test-cuda: $(CUDA_TEST) $(CUDA_PLUGIN)
	@tests/run.sh $<
	for tool in memcheck racecheck; do \
	    $(COMPUTE_SANITIZER) --tool $$tool --report-api-errors no --error-exitcode 1 $< || exit; \
	done
