# make            the command and the libraries, in build/
# make deps       install the compiler and the system packages
# make demo       download GPT-2 and stream a continuation
# make test       offline tests on tiny checkpoints; test-sanitized runs them under ASan and UBSan
# make test-models  tests on real checkpoints, which it downloads
# make lint       clang-format, clang-tidy, ruff, mypy and the dependency rules
# make python     the native files of the Python package; test-python tests it
# make cuda       the CUDA backend, which needs nvcc
# make install    into PREFIX, under DESTDIR
# docs/install.md lists every target and variable.

BUILD ?= build
HUB ?= 1
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
CLANG ?= clang-22
OBJCOPY ?= objcopy
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
FUZZ_OPTIONS ?= -seed=1 -runs=3000

VERSION := $(shell sed -n 's/.*PN_VERSION "\(.*\)"/\1/p' include/prenorm.h)
SONAME = libprenorm.so.$(firstword $(subst ., ,$(VERSION)))

# OpenBLAS is loaded at run time, so the build needs only its header.
LIBRARY_PACKAGES = libcjson oniguruma libutf8proc
TOOL_PACKAGES = $(LIBRARY_PACKAGES) libpng libjpeg $(if $(filter 0,$(HUB)),,libcurl libcrypto)

# These expand when a recipe runs, so that `make deps demo` sees what it has just installed.
INCLUDES = -Iinclude -Isrc -I$(BUILD) \
    $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I openblas $(TOOL_PACKAGES) 2>/dev/null))
get_libraries = $(shell $(PKG_CONFIG) --libs $1) -fopenmp -lm
# Contraction would make the rounding depend on the compiler and the CPU.
LANGUAGE = -std=c23 -D_DEFAULT_SOURCE -DPRENORM_HUB=$(HUB) -fopenmp -ffp-contract=off -fno-math-errno
WARNINGS = -Wall -Wextra -Wconversion -Wno-missing-field-initializers -Wno-pass-failed $(WERROR) \
    $(if $(findstring clang,$(CC)),-Wno-enum-float-conversion)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(INCLUDES) $(CPPFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -MMD -MP

# src/kernels/isa/ is compiled once for each instruction set.
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null || uname -m)))
ISAS_x86_64 = avx2 avx512 avx512_vnni avx512_bf16
ISAS_aarch64 = neon
ISAS_arm64 = neon
ISAS = blas $(ISAS_$(MACHINE))
ISA_blas = -DISA_PORTABLE
ISA_avx2 = -mavx2 -mfma -mf16c
ISA_avx512 = $(ISA_avx2) -mavx512f -mavx512bw -mavx512vl -mavx512dq
ISA_avx512_vnni = $(ISA_avx512) -mavx512vnni
ISA_avx512_bf16 = $(ISA_avx512_vnni) -mavx512bf16

# The default compiler is selected on first use, since `make deps demo` may install it.
ifeq ($(origin CC),default)
CC = $(eval CC := $(shell scripts/deps.sh compiler))$(CC)
endif

find_sources = $(sort $(shell find $1 -name '$(or $2,*.c)' 2>/dev/null))
get_objects = $(patsubst %.c,$(BUILD)/%.o,$1)
ISA_SOURCES := $(call find_sources,src/kernels/isa)
LIBRARY_SOURCES := $(filter-out $(ISA_SOURCES),$(call find_sources,src))
TOOL_SOURCES := $(call find_sources,tools)
TEST_SOURCES := $(call find_sources,tests,test_*.c)
SUPPORT_SOURCES := $(call find_sources,tests/support)
LIBRARY_OBJECTS := $(call get_objects,$(LIBRARY_SOURCES)) \
    $(foreach isa,$(ISAS),$(patsubst src/kernels/isa/%.c,$(BUILD)/isa/$(isa)/%.o,$(ISA_SOURCES)))
TOOL_OBJECTS := $(call get_objects,$(TOOL_SOURCES))
MODEL_TESTS := $(patsubst %.c,$(BUILD)/%,$(filter tests/checkpoints/%,$(TEST_SOURCES)))
TESTS := $(filter-out $(MODEL_TESTS),$(patsubst %.c,$(BUILD)/%,$(TEST_SOURCES)))
FUZZERS := $(patsubst tests/fuzz/fuzz_%.c,%,$(call find_sources,tests/fuzz,fuzz_*.c))

.PHONY: all deps demo install uninstall dist test test-sanitized test-models fuzz lint format clean packages \
    test-packages test-threads run-threaded-tests lint-dependencies check-settings
.SECONDARY: $(FUZZERS:%=$(BUILD)/fuzz_%) $(call get_objects,$(call find_sources,tests/fuzz))
.DELETE_ON_ERROR:
# A sub-make shares its parent's jobs, and `clean` must finish before the next goal starts.
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
endif
MAKEFLAGS += --no-print-directory

all: $(BUILD)/prenorm $(BUILD)/libprenorm.a $(BUILD)/libprenorm.so

deps:
	@scripts/deps.sh install

packages: $(filter deps,$(MAKECMDGOALS))
	@PKG_CONFIG='$(PKG_CONFIG)' scripts/deps.sh check openblas $(TOOL_PACKAGES)

test-packages: packages
	@PKG_CONFIG='$(PKG_CONFIG)' scripts/deps.sh check cmocka

demo: all
	$(BUILD)/prenorm generate -p 'Deep neural networks are hard to train because' --temp 0.7 -s 4 -n 60

$(BUILD)/%.o: %.c | packages
	@mkdir -p $(@D)
	@echo CC $<
	@$(COMPILE) -c $< -o $@

define isa_rule
$(BUILD)/isa/$1/%.o: src/kernels/isa/%.c | packages
	@mkdir -p $$(@D)
	@echo CC $$< for $1
	@$$(COMPILE) -DISA=$1 $$(ISA_$1) -c $$< -o $$@
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

# If ISAS is a prefix of the full list, its last instruction set replaces the omitted ones.
$(BUILD)/src/kernels/kernels.o: LANGUAGE += \
    $(foreach isa,$(filter-out $(ISAS),$(ISAS_$(MACHINE))),-Dtable_$(isa)=table_$(lastword $(ISAS)))

# The presets are built in, as {"name", "JSON"} initializers.
$(BUILD)/src/model/preset.o: $(BUILD)/presets.inc
$(BUILD)/presets.inc: $(filter-out models/training.json,$(wildcard models/*.json))
	@mkdir -p $(@D)
	@for file in $^; do \
	    echo "{\"$$(basename $$file .json)\","; sed 's/["\\]/\\&/g; s/.*/"&"/' $$file; echo "},"; \
	done > $@

# The command and the tests link these archives, in which internal names are visible.
$(BUILD)/internal.a: $(LIBRARY_OBJECTS)
$(BUILD)/tools.a: $(filter-out %/tools/main.o,$(TOOL_OBJECTS))
$(BUILD)/support.a: $(call get_objects,$(SUPPORT_SOURCES))
$(BUILD)/libprenorm.a: $(BUILD)/libprenorm.o
$(BUILD)/%.a:
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/libprenorm.o: $(LIBRARY_OBJECTS)
	@$(CC) -r -nostdlib $^ -o $@ && $(OBJCOPY) --localize-hidden $@

# pn_add_norm's idle threads outlive the call, so dlclose must not unmap their code.
$(BUILD)/libprenorm.so: $(LIBRARY_OBJECTS)
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),-z,nodelete $^ \
	    $(call get_libraries,$(LIBRARY_PACKAGES)) -o $@
	@ln -sf libprenorm.so $(BUILD)/$(SONAME)

$(BUILD)/prenorm: $(BUILD)/tools/main.o $(BUILD)/tools.a $(BUILD)/internal.a
	@echo LINK $@
	@ln -sfn '$(CURDIR)/models' $(BUILD)/models
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(call get_libraries,$(TOOL_PACKAGES)) -o $@

# A static link needs the OpenMP runtime of the compiler that built the library.
OPENMP_RUNTIME = $(abspath $(shell $(CC) -fopenmp -shared -Wl,--trace -x c /dev/null -o $(BUILD)/empty.so | \
    grep -m1 -o '/[^ ]*/libg\?omp\.so'))
OPENMP_LIBS = $(foreach file,$(OPENMP_RUNTIME),-L$(dir $(file)) $(patsubst lib%.so,-l%,$(notdir $(file))))
RUNPATH = -Wl,-rpath,$${libdir}
ROOT = $(DESTDIR)$(PREFIX)
MODEL_FILES = $(wildcard models/*.json models/*.txt models/*.md models/tiny-*/*)
INSTALLED = bin/prenorm include/prenorm.h share/man/man1/prenorm.1 share/bash-completion/completions/prenorm \
    share/zsh/site-functions/_prenorm $(addprefix share/prenorm/,$(MODEL_FILES))

install: all
	@install -d $(foreach directory,$(sort $(dir $(INSTALLED))),"$(ROOT)/$(directory)") "$(DESTDIR)$(LIBDIR)/pkgconfig"
	install -m 755 $(BUILD)/prenorm "$(ROOT)/bin"
	install -m 644 include/prenorm.h "$(ROOT)/include"
	for file in $(MODEL_FILES); do install -m 644 $$file "$(ROOT)/share/prenorm/$$file" || exit; done
	install -m 644 $(BUILD)/libprenorm.a "$(DESTDIR)$(LIBDIR)"
	install -m 755 $(BUILD)/libprenorm.so "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libprenorm.so"
	umask 022 && $(BUILD)/prenorm manual > "$(ROOT)/share/man/man1/prenorm.1"
	umask 022 && $(BUILD)/prenorm completion bash > "$(ROOT)/share/bash-completion/completions/prenorm"
	umask 022 && $(BUILD)/prenorm completion zsh > "$(ROOT)/share/zsh/site-functions/_prenorm"
	@umask 022 && printf '%s\n' 'prefix=$(PREFIX)' 'libdir=$(LIBDIR)' 'includedir=$${prefix}/include' '' \
	    'Name: prenorm' 'Description: A small Transformer inference engine' 'Version: $(VERSION)' \
	    'Cflags: -I$${includedir}' 'Libs: -L$${libdir} $(if $(filter /usr,$(PREFIX)),,$(RUNPATH) )-lprenorm' \
	    'Libs.private: $(shell $(PKG_CONFIG) --libs $(LIBRARY_PACKAGES)) $(OPENMP_LIBS) -pthread -lm' \
	    > "$(DESTDIR)$(LIBDIR)/pkgconfig/prenorm.pc"

uninstall:
	rm -f $(foreach file,$(INSTALLED),"$(ROOT)/$(file)")
	rm -f $(foreach file,libprenorm.a libprenorm.so $(SONAME) pkgconfig/prenorm.pc,"$(DESTDIR)$(LIBDIR)/$(file)")

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=prenorm-$(VERSION)/ -o $(BUILD)/prenorm-$(VERSION).tar.gz HEAD

$(BUILD)/tests/%.o: WARNINGS = -Wall -Wextra -Wno-missing-field-initializers $(WERROR)
$(BUILD)/tests/%.o: INCLUDES += -Itools -Itests
$(call get_objects,$(TEST_SOURCES) $(SUPPORT_SOURCES)): | test-packages
$(TOOL_OBJECTS): INCLUDES += -Itools
$(TESTS) $(MODEL_TESTS): %: %.o $(BUILD)/support.a $(BUILD)/tools.a $(BUILD)/internal.a
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(WRAPPED:%=-Wl,--wrap=%) $(call get_libraries,$(TOOL_PACKAGES) cmocka) -o $@
$(BUILD)/tests/base/test_failed_allocations: WRAPPED = malloc calloc realloc free mmap munmap
$(BUILD)/tests/runtime/test_fork_joins: WRAPPED = thread_pool_parallel_for

# It needs only the library, so it is cheap to cross-compile.
$(BUILD)/fingerprint: $(BUILD)/tests/install/fingerprint.o $(BUILD)/libprenorm.a
	@$(CC) $(CFLAGS) $(LDFLAGS) $^ $(call get_libraries,$(LIBRARY_PACKAGES)) -o $@

BUILD_TESTS = tests/test_build.sh
test: $(TESTS) $(BUILD)/prenorm $(if $(BUILD_TESTS),all)
	@PRENORM=$(BUILD)/prenorm tests/run.sh $(TESTS) $(BUILD_TESTS)

test-models: $(MODEL_TESTS) $(BUILD)/prenorm
	@PRENORM=$(BUILD)/prenorm tests/run.sh $(MODEL_TESTS)

SANITIZE = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
test-sanitized: test-packages
	@$(MAKE) test BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' BUILD_TESTS=

# Archer reports the synchronization in clang's libomp to TSan. libgomp has no equivalent.
THREADED_TESTS = $(filter $(addprefix %/test_,thread_pool determinism scheduler properties),$(TESTS))
test-threads: test-packages
	@$(MAKE) run-threaded-tests BUILD=$(BUILD)/threads CC=$(CLANG) CFLAGS='-O1 -g1 -fsanitize=thread' \
	    ISAS='$(wordlist 1,2,$(ISAS))'

run-threaded-tests: $(THREADED_TESTS)
	@OMP_TOOL_LIBRARIES=$$($(CC) -print-file-name=libarcher.so) \
	    TSAN_OPTIONS='ignore_noninstrumented_modules=1 halt_on_error=1' tests/run.sh $^

fuzz: packages
	@$(MAKE) $(addprefix run-fuzzer/,$(FUZZERS)) BUILD=$(BUILD)/fuzz CC=$(CLANG) ISAS=blas \
	    CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link'

run-fuzzer/%: $(BUILD)/fuzz_%
	@tests/fuzz/run.sh $< $(FUZZ_OPTIONS)

$(BUILD)/fuzz_%: $(call get_objects,tests/fuzz/fuzz_%.c tests/fuzz/fuzz.c tests/fuzz/mutate.c) \
    $(BUILD)/tools.a $(BUILD)/internal.a
	@$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $^ $(call get_libraries,$(TOOL_PACKAGES)) -o $@

C_FILES = $(call find_sources,include python/extension python/native src tools tests,*.[ch])
FORMATTED_FILES = $(C_FILES) $(foreach pattern,*.cu *.cuh *.cpp,$(call find_sources,src tests,$(pattern)))
format:
	@clang-format-22 -i $(FORMATTED_FILES)

lint: lint-dependencies $(addprefix tidy/,$(filter %.c,$(C_FILES)))
	@$(CLANG) -x c -std=c11 -pedantic -Wall -Wextra -Werror -fsyntax-only -include include/prenorm.h /dev/null
	@$(CLANG) -x c++ -std=c++11 -pedantic -Wall -Wextra -Werror -fsyntax-only -include include/prenorm.h /dev/null
	@clang-format-22 --dry-run -Werror $(FORMATTED_FILES)
	ruff check . && ruff format --check .
	mypy --strict --ignore-missing-imports scripts examples python/prenorm python/*.py python/native/*.py

lint-dependencies: $(LIBRARY_OBJECTS) $(TOOL_OBJECTS)
	@tests/test_check_dependencies.sh
	@python3 scripts/check_dependencies.py $^

# It needs the packages of scripts/requirements.txt.
check-settings:
	for script in scripts/check_*settings.py; do python3 $$script || exit; done

tidy/src/kernels/isa/%: INCLUDES += -DISA=$(lastword $(ISAS)) $(ISA_$(lastword $(ISAS)))
tidy/%: $(BUILD)/presets.inc | test-packages
	@echo TIDY $*
	@clang-tidy-22 --quiet $* -- $(LANGUAGE) $(INCLUDES) -Itools -Itests 2>/dev/null

include src/backend/cuda/cuda.mk python/python.mk

clean:
	rm -rf $(BUILD) $(NATIVE)

-include $(call find_sources,$(addprefix $(BUILD)/,isa python src tests tools),*.d)
