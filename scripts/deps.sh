#!/bin/sh
# deps.sh install [PACKAGE...]  installs the compiler, the packages that the build and the tests need, and PACKAGE
# deps.sh compiler              prints the first supported compiler, or cc if there is none
# deps.sh check NAME...         checks $CC, and names the package of each library that pkg-config cannot find
set -eu

# name, then its package for apt, dnf, pacman and Homebrew
package_table='
cc          gcc                     gcc                 gcc             gcc
libc        libc6-dev               glibc-devel         glibc           -
pkg-config  pkg-config              pkgconf-pkg-config  pkgconf         pkgconf
ca          ca-certificates         ca-certificates     ca-certificates ca-certificates
openblas    libopenblas-openmp-dev  openblas-devel      openblas        openblas
libcjson    libcjson-dev            cjson-devel         cjson           cjson
oniguruma   libonig-dev             oniguruma-devel     oniguruma       oniguruma
libutf8proc libutf8proc-dev         utf8proc-devel      libutf8proc     utf8proc
libpng      libpng-dev              libpng-devel        libpng          libpng
libjpeg     libjpeg-dev             libjpeg-turbo-devel libjpeg-turbo   jpeg-turbo
libcurl     libcurl4-openssl-dev    libcurl-devel       curl            curl
libcrypto   libssl-dev              openssl-devel       openssl         openssl@3
cmocka      libcmocka-dev           libcmocka-devel     cmocka          cmocka
'
toolchain=$(cd "$(dirname "$0")/.." && pwd)/.toolchain

column=2
for manager in apt-get dnf pacman brew none; do
    command -v $manager >/dev/null && break
    column=$((column + 1))
done
[ "$manager" != none ] || column=2

# The package for one name, or all packages.
list_packages() {
    echo "$package_table" |
        awk -v name="${1-}" -v c=$column 'NF && $c != "-" && (name == "" || $1 == name) { print $c }'
}

report_missing() {
    echo "$1 is missing: install the package $(list_packages "$1"), or run \`make deps\`" >&2
    status=1
}

# $1 is a command, which may have arguments.
is_supported_compiler() {
    printf '#if __GNUC__ < 16 && __clang_major__ < 22\n#error\n#endif\n' | $1 -E -x c - >/dev/null 2>&1
}

find_compiler() {
    for compiler in cc gcc-16 .toolchain/gcc clang-22; do
        if is_supported_compiler $compiler; then
            echo $compiler
            return
        fi
    done
    echo cc
}

has_compiler() { is_supported_compiler "${CC:-$(find_compiler)}"; }

check_compiler() {
    has_compiler && return
    echo "${CC:-cc} is not GCC 16, clang 22 or later: run \`make deps\` without CC, or see docs/install.md" >&2
    exit 1
}

# If every package is installed already, this needs neither root nor a network.
install_packages() {
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    case $manager in
    apt-get)
        [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" -lt $# ] || return 0
        $sudo apt-get update
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
        ;;
    dnf) rpm -q "$@" >/dev/null || $sudo dnf install -y "$@" ;;
    pacman) pacman -Q "$@" >/dev/null 2>&1 || $sudo pacman -S --needed --noconfirm "$@" ;;
    brew) brew install "$@" ;;
    *)
        echo "apt, dnf, pacman and Homebrew are all missing; install the equivalents of: $*" >&2
        exit 1
        ;;
    esac
}

# conda-forge's GCC without its sysroot, so that it uses the system's headers and libraries.
install_conda_gcc() {
    platform=$(uname -m | sed 's/x86_64/64/; s/^/linux-/')
    "$1" create --yes --quiet --prefix "$toolchain" --override-channels --channel conda-forge --no-deps \
        "gcc_impl_$platform=16" "libgcc-devel_$platform=16" "binutils_impl_$platform" "ld_impl_$platform" \
        libgcc=16 libgomp=16 libsanitizer=16 libstdcxx=16
    cat >"$toolchain/gcc" <<'END'
#!/bin/sh
exec "$(dirname "$0")/bin/$(uname -m)-conda-linux-gnu-gcc" --sysroot=/ "$@"
END
    chmod +x "$toolchain/gcc"
}

# GCC 16 from apt, else from conda-forge if a client for it is installed, else clang 22 from apt.
install_compiler() {
    conda=$(command -v micromamba || command -v mamba || command -v conda || true)
    if [ $manager = apt-get ] && apt-cache show gcc-16 >/dev/null 2>&1; then
        install_packages gcc-16
    elif [ -n "$conda" ]; then
        install_conda_gcc "$conda"
    elif [ $manager = apt-get ]; then
        install_packages clang-22 libomp-22-dev libclang-rt-22-dev
    fi
}

action=$1
shift
case $action in
compiler) find_compiler ;;
check)
    check_compiler
    status=0
    command -v "${PKG_CONFIG:=pkg-config}" >/dev/null || { report_missing pkg-config; exit 1; }
    for name; do
        "$PKG_CONFIG" --exists "$name" || report_missing "$name"
    done
    exit $status
    ;;
install)
    # shellcheck disable=SC2046
    install_packages $(list_packages) "$@"
    has_compiler || [ -n "${CC-}" ] || install_compiler
    check_compiler
    ;;
esac
