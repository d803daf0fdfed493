"""Writes a cffi module for the preprocessed declarations on stdin. Usage: generate_ffi.py OUTPUT"""

import sys

import cffi

builder = cffi.FFI()
builder.cdef(sys.stdin.read())
builder.set_source("ffi", None)  # type: ignore[arg-type, unused-ignore]
builder.emit_python_code(sys.argv[1])
