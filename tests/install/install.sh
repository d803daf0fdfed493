#!/usr/bin/env bash
# Installs the last commit from its archive (clang, HUB=0, DESTDIR) and from a git clone (gcc), with warnings as
# errors. Each time it deletes the build tree, and then uses the command and the libraries from another directory.
set -Eeuo pipefail
cd "$(dirname "$0")/../.."
project=$PWD
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
trap 'echo "$0: failed at line $LINENO" >&2' ERR
cp -r tests/fixtures/models/gpt2 "$temp_directory/model"

# check_installation PREFIX
check_installation() (
    prefix=$1
    cd "$temp_directory"
    export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
    prenorm generate -q -m model -p 'Once upon' -n 32 --seed 0 >command.txt
    prenorm generate -q -m "$prefix/share/prenorm/models/random.json:layers=1" -p a -n 2 >/dev/null
    prenorm compare --offline -n 0 -p 'It was' | grep 'Pre-Norm trains' >/dev/null
    [[ -s $prefix/share/prenorm/models/sample.txt ]]
    grep -q '^\.TH' "$prefix/share/man/man1/prenorm.1"
    bash -c "source '$prefix/share/bash-completion/completions/prenorm' && complete -p prenorm" >/dev/null
    grep -q '^#compdef prenorm' "$prefix/share/zsh/site-functions/_prenorm"

    grep -v '^ *\(/\?\*\|//\)' "$prefix/include/prenorm.h" | sed 's,//.*,,; /^typedef/d' |
        grep -o 'pn_[a-z_]*(' | tr -d '(' | sort -u >declared.txt
    nm -D --defined-only "$prefix/lib/libprenorm.so" | awk '{ print $3 }' | sort | diff declared.txt -
    nm -g --defined-only "$prefix/lib/libprenorm.a" | awk 'NF == 3 { print $3 }' | sort | diff declared.txt -

    sed -n '1,/\*\//s/^ \*     //p' "$prefix/include/prenorm.h" >example.c
    read -ra shared <<<"$(pkg-config --cflags --libs prenorm)"
    read -ra static <<<"$(pkg-config --cflags --libs --static prenorm | sed 's/-lprenorm/-l:libprenorm.a/')"
    for compiler in 'cc -x c -std=c11' 'c++ -x c++'; do
        $compiler -Wall -Wextra -Werror example.c "${shared[@]}" -o shared
        $compiler -Wall -Wextra -Werror example.c "${static[@]}" -o static
        [[ $(ldd shared) == *"$prefix/lib/libprenorm.so.0"* && $(ldd static) != *libprenorm* ]]
        for program in shared static; do
            ./$program model 'Once upon' >example.txt
            [[ -s example.txt && $(<command.txt) == *"$(<example.txt)"* ]]
        done
    done
)

make -s dist BUILD="$temp_directory/dist"
mkdir "$temp_directory/archive"
tar -xzf "$temp_directory"/dist/prenorm-*.tar.gz -C "$temp_directory/archive" --strip-components 1
make -C "$temp_directory/archive" install CC=clang-22 HUB=0 ISAS='blas avx2' CFLAGS=-O1 \
    WERROR=-Werror PREFIX="$temp_directory/a" DESTDIR="$temp_directory/stage" >/dev/null
rm -rf "$temp_directory/archive"
[[ ! -e $temp_directory/a ]]
mv "$temp_directory/stage$temp_directory/a" "$temp_directory/a"
check_installation "$temp_directory/a"
[[ $(readelf -d "$temp_directory/a/bin/prenorm") != *libcurl* ]]
make -s build/fingerprint >/dev/null
$(scripts/deps.sh compiler) -std=c23 tests/install/fingerprint.c -I"$temp_directory/a/include" -L"$temp_directory/a/lib" -Wl,-rpath,"$temp_directory/a/lib" -lprenorm -o "$temp_directory/fingerprint"
build/fingerprint "$temp_directory/model" >"$temp_directory/gcc.txt" 2>/dev/null
"$temp_directory/fingerprint" "$temp_directory/model" 2>/dev/null | diff "$temp_directory/gcc.txt" -
echo "ok: installed from the archive, with clang and HUB=0, and it is bit-identical to gcc"

git clone -q -c advice.detachedHead=false "file://$project" "$temp_directory/clone"
[[ ! -d .toolchain ]] || ln -s "$project/.toolchain" "$temp_directory/clone"
make -C "$temp_directory/clone" install CFLAGS=-O0 ISAS=blas WERROR=-Werror PREFIX="$temp_directory/b" >/dev/null
rm -rf "$temp_directory/clone"
check_installation "$temp_directory/b"
make -s uninstall PREFIX="$temp_directory/b"
[[ -z $(find "$temp_directory/b" ! -type d) ]]
echo "ok: installed from a clone, with gcc, and uninstalled"
