// The memory of a Python array, from the buffer protocol or DLPack, without a copy.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "prenorm.h"

constexpr int MAX_ARRAY_RANK = 64; // as in NumPy

typedef struct {
    void *data;
    pn_type type;
    int rank;
    int64_t shape[MAX_ARRAY_RANK];
    // One of these keeps `data` valid:
    Py_buffer buffer;
    PyObject *capsule;
} array_view;

// Accepts a C-contiguous array of float32, float16 or bfloat16 on the CPU. Otherwise it sets an exception
// that names the argument `name`, and returns false. Close the view in both cases.
bool array_view_open(PyObject *array, const char *name, bool is_output, array_view *view);
void array_view_close(array_view *view);
