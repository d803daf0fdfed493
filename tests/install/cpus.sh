#!/usr/bin/env bash
# Checks other CPUs under qemu-user, from Debian on an x86-64 CPU with AVX2: NEON is bit-identical to x86,
# and a CPU without AVX runs through OpenBLAS. Needs the packages that .ci/run installs.
set -euo pipefail
cd "$(dirname "$0")/../.."
unset OPENBLAS_CORETYPE PRENORM_KERNELS
arm=$PWD/build/arm64
root=$arm/root
models=(tests/fixtures/models/{gpt2,llama3,gemma2,bloom,gpt_neox,opt,t5})

# The ARM libraries are unpacked here, with a separate apt state, so the system's packages are unaffected.
if [ ! -d "$root" ]; then
    mkdir -p "$arm"/apt/{lists,archives}/partial "$root.part"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$arm/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$arm/apt" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends \
        libopenblas-openmp-dev libcjson-dev libonig-dev libutf8proc-dev libpng-dev libjpeg-dev \
        libc6-dev libgcc-12-dev libomp-22-dev
    for package in "$arm"/apt/archives/*.deb; do dpkg -x "$package" "$root.part"; done
    find "$root.part" -lname '/*' -printf '%l\0%p\0' | xargs -0 -n 2 sh -c 'ln -sfn "$0$1" "$2"' "$root"
    mv "$root.part" "$root"
fi

lib=$root/usr/lib/aarch64-linux-gnu
libraries=$lib:$root/lib/aarch64-linux-gnu:$(dirname "$(find "$root" -name libomp.so.5 -type f)")
PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$lib/pkgconfig:$lib/openblas-openmp/pkgconfig \
    make -s BUILD=build/arm64 HUB=0 WERROR=-Werror CFLAGS=-O2 CC="clang-22 --target=aarch64-linux-gnu --sysroot=$root" \
    LDFLAGS="-L$root/usr/lib/llvm-22/lib -Wl,-rpath-link,$libraries" AR=aarch64-linux-gnu-ar \
    OBJCOPY=aarch64-linux-gnu-objcopy build/arm64/fingerprint >/dev/null
make -s build/fingerprint >/dev/null

# save_fingerprint NAME PATH COMMAND...: saves the fingerprint as NAME, and checks that it came from that kernel path
save_fingerprint() {
    local out=$arm/$1 path=$2
    shift 2
    timeout 120 "$@" "${models[@]}" >"$out.txt" 2>"$out.log" && grep -qx "$path" "$out.log" && return
    echo "$* failed, or did not run on the $path kernels:" >&2
    cat "$out.log" >&2
    exit 1
}

PRENORM_KERNELS=avx2 save_fingerprint avx2 avx2 build/fingerprint
loader=$(find "$root" -name ld-linux-aarch64.so.1 -type f) # it must match the C library
save_fingerprint neon neon qemu-aarch64 "$loader" --library-path "$libraries" "$arm/fingerprint"
diff "$arm/avx2.txt" "$arm/neon.txt"
echo "ok: NEON is bit-identical to AVX2"

# OpenBLAS rounds differently, so only the float32 model's tokens are compared.
save_fingerprint nehalem blas qemu-x86_64 -cpu Nehalem build/fingerprint
diff <(sed -n 3,4p "$arm/avx2.txt") <(sed -n 3,4p "$arm/nehalem.txt")
echo "ok: a CPU without AVX gives the same tokens through OpenBLAS"
