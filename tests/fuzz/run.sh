#!/usr/bin/env bash
# run.sh FUZZER [OPTION...]: runs a libFuzzer target from the project's root, seeded from tests/fixtures.
# The corpus, the log and any input that fails are kept beside the target.
set -euo pipefail
fuzzer=$1
shift
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
export FUZZ_DIRECTORY=$temp_directory/directory HF_HUB_CACHE=$temp_directory/cache HF_HUB_OFFLINE=1
seeds=$temp_directory/seeds
models=tests/fixtures/models
mkdir -p "$FUZZ_DIRECTORY" "$seeds" "$fuzzer.corpus"

# pack_files DIRECTORY PATTERN: the matching files, in the form that fuzz_unpack_files reads
pack_files() { (cd "$1" && find . -name "$2" ! -name golden.json -type f -printf '%P\n' | sort | xargs tail -v -c +1); }

case ${fuzzer##*/fuzz_} in
safetensors)
    cp $models/gpt2-bf16/config.json "$FUZZ_DIRECTORY"
    for model in gpt2-bf16 gpt2-f16 gpt2-sharded; do pack_files $models/$model 'model*' >"$seeds/$model"; done
    printf '==> model.safetensors <==\n\066\0\0\0\0\0\0\0%s' \
        '{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}1234' >"$seeds/small"
    ;;
config)
    for model in "$models"/*; do
        { printf 'gpt2\n%s\n' "$model/model.safetensors"; pack_files "$model" '*config.json'; } >"$seeds/${model##*/}"
    done
    n=0
    for name in gpt2:wiring=post,eps=1e-6 owner/name@main:weights=q4,norm=rms ./directory:layers=1,center=on \
        random:wiring=deepnorm,weights=bf16,activations=bf16 a.json:wiring=sandwich,beta=off,weights=q8; do
        for preset in models/{random,xiong2020}.json; do
            {
                printf '%s\n' "$name" $models/gpt2-bf16/model.safetensors
                pack_files $models/gpt2-bf16 config.json
                printf '\n==> preset <==\n'
                sed -E 's/("(context|width|ffn)": )[0-9]+/\132/; s/("(layers|heads)": )[0-9]+/\12/' "$preset"
            } >"$seeds/name$((n += 1))"
        done
    done
    ;;
tokenizer)
    for directory in tests/fixtures/tokenizers/*/; do pack_files "$directory" '*' >"$seeds/$(basename "$directory")"; done
    ;;
text)
    for selector in {A..Z}; do
        printf '%s\xef\xbb\xbf{"text": "%s", "seed": 7, "id": [-1.5e3, {}, null]}\r\n\n' "$selector" \
            'It\u0000 is Éé ﬁ İ 日本語 🙂 \ud83d\ude42 <s> <mask>[MASK]<|endoftext|>' >"$seeds/$selector"
    done
    cp tests/fixtures/tokenizers/texts.json "$seeds"
    ;;
esac

if ! "$fuzzer" -timeout=25 -artifact_prefix="$fuzzer-" "$@" "$fuzzer.corpus" "$seeds" >"$fuzzer.log" 2>&1; then
    tail -n 60 "$fuzzer.log"
    exit 1
fi
echo "${fuzzer##*/}: $(tail -n 1 "$fuzzer.log")"
