// The extension module behind prenorm.add_norm. Through cffi, converting its arguments takes 5 microseconds.
#include "array_view.h"

#include <string.h>

enum { X, UPDATE, GAMMA, BETA, OUT, SUM_OUT, ARRAY_COUNT };
static const char *const array_names[ARRAY_COUNT] = {"x", "update", "gamma", "beta", "out", "sum_out"};

static bool check_array(const array_view *views, int index) {
    const array_view *x = &views[X], *view = &views[index];
    if (x->rank == 0 || x->shape[x->rank - 1] == 0) {
        PyErr_SetString(PyExc_ValueError, "x must have a non-empty last axis");
        return false;
    }
    const bool is_vector = index == GAMMA || index == BETA;
    const int rank = is_vector ? 1 : x->rank;
    if (view->type != (is_vector ? PN_F32 : x->type)) {
        PyErr_Format(PyExc_TypeError, "%s must have %s", array_names[index],
                     is_vector ? "dtype float32" : "the dtype of x");
        return false;
    }
    if (view->rank != rank ||
        memcmp(view->shape, x->shape + x->rank - rank, (size_t)rank * sizeof(int64_t)) != 0) {
        PyErr_Format(PyExc_ValueError, "%s must have the shape of x%s", array_names[index],
                     is_vector ? "'s last axis" : "");
        return false;
    }
    return true;
}

static bool run_kernel(const array_view *x, void *const *data, pn_add_norm_options *options) {
    options->type = x->type;
    options->width = (size_t)x->shape[x->rank - 1];
    options->rows = 1;
    for (int i = 0; i + 1 < x->rank; i++)
        options->rows *= (size_t)x->shape[i];
    options->x = data[X];
    options->update = data[UPDATE];
    options->gamma = data[GAMMA];
    options->beta = data[BETA];
    options->out = data[OUT];
    options->sum = data[SUM_OUT];
    pn_error error;
    PyThreadState *thread = PyEval_SaveThread();
    const pn_status status = options->rows ? pn_add_norm(options, &error) : PN_OK;
    PyEval_RestoreThread(thread);
    if (status != PN_OK)
        PyErr_SetString(status == PN_NO_MEMORY ? PyExc_MemoryError : PyExc_ValueError, error.message);
    return status == PN_OK;
}

// add_norm(x, update, gamma, beta, out, sum_out, is_rms, eps, alpha, threads)
static PyObject *run_add_norm(PyObject *, PyObject *arguments) {
    PyObject *arrays[ARRAY_COUNT];
    pn_add_norm_options options = {};
    int is_rms = 0;
    if (!PyArg_ParseTuple(arguments, "OOOOOOpffi:add_norm", &arrays[X], &arrays[UPDATE], &arrays[GAMMA],
                          &arrays[BETA], &arrays[OUT], &arrays[SUM_OUT], &is_rms, &options.eps,
                          &options.alpha, &options.threads))
        return nullptr;
    options.kind = is_rms ? PN_RMS_NORM : PN_LAYER_NORM;
    array_view views[ARRAY_COUNT];
    void *data[ARRAY_COUNT] = {};
    bool is_open[ARRAY_COUNT] = {}, is_valid = true;
    for (int i = 0; is_valid && i < ARRAY_COUNT; i++) {
        is_open[i] = i == X || arrays[i] != Py_None;
        is_valid = !is_open[i] ||
                   (array_view_open(arrays[i], array_names[i], i >= OUT, &views[i]) && check_array(views, i));
        data[i] = is_open[i] && is_valid ? views[i].data : nullptr;
    }
    is_valid = is_valid && run_kernel(&views[X], data, &options);
    for (int i = 0; i < ARRAY_COUNT; i++)
        if (is_open[i])
            array_view_close(&views[i]);
    return is_valid ? Py_NewRef(Py_None) : nullptr;
}

static PyMethodDef methods[] = {{"add_norm", run_add_norm, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "norm", .m_methods = methods};

// NOLINTNEXTLINE(misc-use-internal-linkage): Python looks it up by name
PyMODINIT_FUNC PyInit_norm() { return PyModuleDef_Init(&module); }
