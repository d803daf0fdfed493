#!/bin/sh
# run.sh PROGRAM...: runs test programs that print TAP, $TEST_JOBS at a time, from the project's root.
# Fails if a test fails, or if no test passes.
set -u
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
export CMOCKA_MESSAGE_OUTPUT=TAP

index=0
for program; do
    printf '%s\0' "$program" "$logs/$((index += 1))"
done | xargs -0 -r -n 2 -P "${TEST_JOBS:-$(nproc)}" sh -c '"$0" >"$1" 2>&1 </dev/null; echo $? >"$1.status"'

passed=0 failed=0 skipped=0
for program; do
    log=$logs/$((index += 1))
    status=$(cat "$log.status")
    skip_count=$(grep -aci '^\(not \)\{0,1\}ok [0-9].*# SKIP' "$log")
    pass_count=$(grep -a '^ok [0-9]' "$log" | grep -avci '# SKIP')
    fail_count=$(grep -a '^not ok [0-9]' "$log" | grep -avci '# SKIP')
    # A crash, a sanitizer report or a program with no tests is a failure too.
    if [ "$fail_count" = 0 ] && { [ "$status" != 0 ] || [ $((pass_count + skip_count)) = 0 ]; }; then fail_count=1; fi
    echo "${program##*tests/}: $pass_count ok"
    [ "$fail_count" = 0 ] || echo "FAILED with exit status $status:"
    [ $((fail_count + skip_count)) = 0 ] || grep -av '^ok [0-9]* - [^#]*$' "$log"
    passed=$((passed + pass_count)) failed=$((failed + fail_count)) skipped=$((skipped + skip_count))
done
echo "$passed passed, $failed failed, $skipped skipped"
[ $failed = 0 ] && [ $passed != 0 ]
