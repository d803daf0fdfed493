#!/usr/bin/env bash
# Checks that scripts/check_dependencies.py rejects a forbidden include and a cycle, in a mock source tree.
set -euo pipefail
script=$PWD/scripts/check_dependencies.py
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
cd "$temp_directory"
mkdir -p src/base src/model
touch src/base/a.h src/model/b.h
echo '#include "base/a.h"' >src/model/b.c
echo 'int b(void); int a(void) { return b(); }' | clang-22 -x c -c - -o a.o
echo 'int a(void); int b(void) { return a(); }' | clang-22 -x c -c - -o b.o
python3 "$script" a.o

echo '#include "../model/b.h"' >src/base/a.c
if python3 "$script" a.o b.o 2>errors.txt; then exit 1; fi
grep -q 'src/base/ may not include src/model/b.h' errors.txt
grep -q 'cycle.*a.o uses b' errors.txt
