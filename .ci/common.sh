# Shared by the scripts in this directory, which source it from the root of the repository.

# One directory for all the crates, so that they share their dependencies.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Installed programs are kept outside the checkout, so that a new clone can reuse them.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/diskq-ci

fail() {
    echo "$1" >&2
    exit 1
}

step() {
    printf '\n== %4ds  %s\n' "$SECONDS" "$*"
    "$@"
}

# run_stages STAGE...: calls the script's function stage_STAGE for each.
run_stages() {
    local stage
    for stage; do
        declare -F "stage_$stage" >/dev/null || fail "there is no stage called $stage"
    done
    for stage; do
        "stage_$stage"
    done
    printf '\n== %4ds  passed\n' "$SECONDS"
}

# debian_install PACKAGE...
debian_install() {
    local sudo=() installed
    installed=$(dpkg-query -W -f '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed') || true
    ((installed < $#)) || return 0
    ((EUID == 0)) || sudo=(sudo)
    step "${sudo[@]}" apt-get update -qq
    step "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@"
}

# conda_install DIRECTORY PACKAGE...: installs from conda-forge, without dependencies.
conda_install() {
    local prefix=$1
    shift
    [[ -f $prefix/packages && $(<"$prefix/packages") == "$*" ]] && return
    command -v micromamba >/dev/null || fail "micromamba is needed to install $*"
    rm -rf "$prefix"
    step micromamba create --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/packages"
}

# type_check COMMAND TARGET [ARGUMENT]...: runs cargo's check or clippy with every feature.
# A check links nothing, so it skips the build script of zstd, which needs the target's C compiler.
type_check() {
    cargo "$1" --quiet --locked --all-features --target "$2" \
        --config "target.$2.zstd.rustc-link-lib=['zstd']" "${@:3}"
}
