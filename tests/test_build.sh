#!/usr/bin/env bash
# Tests of the build's products and scripts, with TAP output. $PRENORM is the command, beside the libraries.
set -u
project=$PWD
build=$(dirname "$PRENORM")
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

# create_script NAME BODY
create_script() {
    printf '#!/bin/sh\n%s\n' "$2" >"$temp_directory/$1"
    chmod +x "$temp_directory/$1"
}

# assert_fails TEXT COMMAND...: the command fails, and its output contains TEXT
assert_fails() {
    local output
    ! output=$("${@:2}" 2>&1) && grep -F -- "$1" <<<"$output"
}

test_libraries_export_recorded_symbols() {
    nm -D --defined-only "$build/libprenorm.so" | awk '{ print $3 }' | LC_ALL=C sort |
        diff tests/install/exported_symbols.txt -
    nm -g --defined-only "$build/libprenorm.a" | awk 'NF == 3 { print $3 }' | LC_ALL=C sort |
        diff tests/install/exported_symbols.txt -
}

test_commands_run_under_address_space_limit() {
    ulimit -v 300000
    timeout 20 "$PRENORM" --help
    PRENORM_KERNELS=blas timeout 20 "$PRENORM" generate -m tests/fixtures/models/gpt2 -p a -n 2 -t 2
    assert_fails hread timeout 20 "$PRENORM" generate -m tests/fixtures/models/gpt2 -p a -n 2 -t 1024
}

test_runner_fails_unless_a_test_passes_and_none_fails() {
    create_script pass 'echo ok 1 - a'
    create_script skip 'echo "ok 1 - b # SKIP"'
    create_script fail 'echo ok 1 - c; echo not ok 2 - d'
    create_script crash 'echo ok 1 - e; exit 3'
    cd "$temp_directory"
    "$project/tests/run.sh" ./pass ./skip | grep -x '1 passed, 0 failed, 1 skipped'
    assert_fails '0 passed, 0 failed, 0 skipped' "$project/tests/run.sh"
    assert_fails 'b # SKIP' "$project/tests/run.sh" ./skip
    assert_fails '2 passed, 1 failed' "$project/tests/run.sh" ./pass ./fail
    assert_fails 'exit status 3' "$project/tests/run.sh" ./crash ./pass
    assert_fails '1 passed, 1 failed' "$project/tests/run.sh" ./pass true
}

test_older_compiler_is_rejected_in_one_line() {
    create_script gcc-15 "exec $(scripts/deps.sh compiler) -w -U__clang_major__ -U__GNUC__ -D__GNUC__=15 \"\$@\""
    assert_fails 'gcc-15 is not GCC 16' env CC="$temp_directory/gcc-15" scripts/deps.sh check
    [ "$(CC="$temp_directory/gcc-15" scripts/deps.sh check 2>&1 | wc -l)" = 1 ]
}

index=0
for name in $(compgen -A function test_); do
    output=$(exec 2>&1; set -eo pipefail; "$name")
    status=$?
    [ $status = 0 ] || printf '%s\nnot ' "$output"
    echo "ok $((index += 1)) - ${name#test_}"
done
