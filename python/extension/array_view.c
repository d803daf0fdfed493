#include "array_view.h"

#include <string.h>

// DLManagedTensorVersioned of DLPack 1, with its members' fields inline.
typedef struct {
    uint32_t major_version, minor_version;
    void *manager_context, (*deleter)(void *);
    uint64_t flags;
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t type_code, bit_count;
    uint16_t lane_count;
    int64_t *shape, *strides; // strides count elements, and may be nullptr
    uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CPU = 1, DLPACK_PINNED_CPU = 3, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_READ_ONLY = 1 };

static bool fail_type(const char *name) {
    PyErr_Format(PyExc_TypeError, "%s must have dtype float32, float16 or bfloat16", name);
    return false;
}

static bool check_layout(const char *name, bool is_contiguous, bool is_read_only_output) {
    if (!is_contiguous || is_read_only_output)
        PyErr_Format(PyExc_ValueError, is_contiguous ? "%s is read-only" : "%s must be C-contiguous", name);
    return is_contiguous && !is_read_only_output;
}

// The bfloat16 of ml_dtypes has no buffer format.
static bool has_bfloat16_dtype(PyObject *array) {
    PyObject *dtype = PyObject_GetAttrString(array, "dtype");
    PyObject *scalar_type = dtype ? PyObject_GetAttrString(dtype, "type") : nullptr;
    PyObject *name = scalar_type ? PyObject_GetAttrString(scalar_type, "__name__") : nullptr;
    const bool is_bfloat16 = name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0;
    Py_XDECREF(name);
    Py_XDECREF(scalar_type);
    Py_XDECREF(dtype);
    PyErr_Clear();
    return is_bfloat16;
}

static bool open_buffer(PyObject *array, const char *name, bool is_output, array_view *view) {
    Py_buffer *buffer = &view->buffer;
    if (PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO) == 0) {
        const char *format = buffer->format + (*buffer->format == '='); // an unaligned array has the prefix
        if (strcmp(format, "f") != 0 && strcmp(format, "e") != 0)
            return fail_type(name);
        view->type = *format == 'f' ? PN_F32 : PN_F16;
    } else {
        PyErr_Clear();
        if (!has_bfloat16_dtype(array) || PyObject_GetBuffer(array, buffer, PyBUF_STRIDES) != 0 ||
            buffer->itemsize != 2)
            return fail_type(name);
        view->type = PN_BF16;
    }
    view->data = buffer->buf;
    view->rank = buffer->ndim; // at most PyBUF_MAX_NDIM, which is MAX_ARRAY_RANK
    for (int i = 0; i < view->rank; i++)
        view->shape[i] = buffer->shape[i];
    return check_layout(name, PyBuffer_IsContiguous(buffer, 'C'), is_output && buffer->readonly);
}

// The capsule is never consumed, so releasing it runs the producer's deleter.
static const dlpack_tensor *export_dlpack(PyObject *array, const char *name, PyObject **capsule) {
    PyObject *method = PyObject_GetAttrString(array, "__dlpack__");
    if (!method) {
        PyErr_Format(PyExc_TypeError, "%s must be a NumPy or DLPack array", name);
        return nullptr;
    }
    PyObject *arguments = PyTuple_New(0);
    PyObject *keywords = Py_BuildValue("{s(ii)sO}", "max_version", 1, 0, "copy", Py_False);
    *capsule = arguments && keywords ? PyObject_Call(method, arguments, keywords) : nullptr;
    Py_XDECREF(keywords);
    Py_XDECREF(arguments);
    Py_DECREF(method);
    return *capsule ? PyCapsule_GetPointer(*capsule, "dltensor_versioned") : nullptr;
}

static bool open_dlpack(PyObject *array, const char *name, bool is_output, array_view *view) {
    const dlpack_tensor *tensor = export_dlpack(array, name, &view->capsule);
    if (!tensor)
        return false;
    if (tensor->major_version != 1 || tensor->rank > MAX_ARRAY_RANK ||
        (tensor->device_type != DLPACK_CPU && tensor->device_type != DLPACK_PINNED_CPU)) {
        PyErr_Format(PyExc_ValueError, "%s must be a DLPack 1 array on the CPU, with at most 64 axes", name);
        return false;
    }
    const bool is_float = tensor->type_code == DLPACK_FLOAT;
    const bool is_half = tensor->bit_count == 16 && (is_float || tensor->type_code == DLPACK_BFLOAT);
    if (tensor->lane_count != 1 || !(is_half || (is_float && tensor->bit_count == 32)))
        return fail_type(name);
    view->type = !is_half ? PN_F32 : is_float ? PN_F16 : PN_BF16;
    view->data = tensor->data ? tensor->data + tensor->byte_offset : nullptr;
    view->rank = tensor->rank;
    bool is_contiguous = true;
    int64_t element_count = 1;
    for (int i = view->rank; i-- > 0; element_count *= view->shape[i]) {
        view->shape[i] = tensor->shape[i];
        is_contiguous &= !tensor->strides || tensor->shape[i] == 1 || tensor->strides[i] == element_count;
    }
    return check_layout(name, is_contiguous || element_count == 0,
                        is_output && tensor->flags & DLPACK_READ_ONLY);
}

bool array_view_open(PyObject *array, const char *name, bool is_output, array_view *view) {
    view->buffer.obj = view->capsule = nullptr;
    return (PyObject_CheckBuffer(array) ? open_buffer : open_dlpack)(array, name, is_output, view);
}

void array_view_close(array_view *view) {
    if (view->buffer.obj)
        PyBuffer_Release(&view->buffer);
    Py_XDECREF(view->capsule);
}
