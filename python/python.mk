# The Python package's native files, and its tests. docs/install.md lists the targets.

PYTHON ?= python3
NATIVE = python/prenorm/_native
BINDING_OBJECTS = $(call get_objects,$(call find_sources,python/native))
EXTENSION_OBJECTS = $(call get_objects,$(call find_sources,python/extension))
PYTHON_INCLUDES = -isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

.PHONY: python test-python test-python-integration
# The files are copied on every run, since another BUILD directory may have supplied them last.
python: $(BUILD)/libprenorm-python.so $(BUILD)/norm.abi3.so $(BUILD)/prenorm $(BUILD)/ffi.py
	@rm -rf $(NATIVE) && mkdir -p $(NATIVE)
	@cp $^ $(wildcard $(BUILD)/libprenorm-cuda.so) $(NATIVE)
	@cp --parents $(MODEL_FILES) $(NATIVE)

# The whole library, and the parts of the command that python/native calls.
$(BINDING_OBJECTS): INCLUDES += -Itools
$(BUILD)/libprenorm-python.so: $(BINDING_OBJECTS) $(LIBRARY_OBJECTS) $(BUILD)/tools.a
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),-z,nodelete,-z,defs,-Bsymbolic $^ \
	    $(call get_libraries,$(LIBRARY_PACKAGES) libpng libjpeg) -o $@

$(EXTENSION_OBJECTS): INCLUDES += $(PYTHON_INCLUDES)
tidy/python/extension/%: INCLUDES += $(PYTHON_INCLUDES)
$(BUILD)/norm.abi3.so: $(EXTENSION_OBJECTS) $(BUILD)/libprenorm-python.so
	@$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-rpath,'$$ORIGIN' $^ -o $@

# cffi knows the standard types, and parses no directives.
$(BUILD)/ffi.py: include/prenorm.h python/native/bindings.h python/native/generate_ffi.py
	@mkdir -p $(@D)
	@cat $(filter %.h,$^) | grep -Ev '^#(include|pragma)' | $(CC) -std=c11 -E -P - | \
	    $(PYTHON) python/native/generate_ffi.py $@ >/dev/null

# These need the dependency groups `test` and `integration` of pyproject.toml.
test-python: python
	$(PYTHON) -m pytest -q $(PYTEST_FLAGS)

test-python-integration: python
	$(PYTHON) -m pytest -q --integration -m integration $(PYTEST_FLAGS)
