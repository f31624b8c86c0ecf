#!/bin/sh
# Installs the static archive of a release, once it matches the release's checksums.
#
#   RELEASE=URL-OR-FOLDER [PREFIX=/usr/local] sh install.sh
#
# It is the devcontainer feature's script and a file of each release, so it needs no other file.
set -eu
release=${RELEASE:?"set it to the URL or the folder of a release of Cordon"}
prefix=${PREFIX:-/usr/local}

fail() {
    echo "cordon: cannot install: $1" >&2
    exit 1
}

fetch() {
    case $release in
        http://* | https://*)
            if command -v curl >/dev/null; then
                curl -fsSL --retry 3 -o "$work/$1" "${release%/}/$1"
            elif command -v wget >/dev/null; then
                wget -q -O "$work/$1" "${release%/}/$1"
            else
                fail "neither curl nor wget is installed"
            fi
            ;;
        *) cp "$release/$1" "$work/$1" ;;
    esac || fail "cannot get $1 from $release"
}

[ "$(uname -s)" = Linux ] || fail "the archives are for Linux"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
fetch SHA256SUMS
grep -E "^[0-9a-f]{64}  cordon-[0-9A-Za-z.+-]+-$(uname -m)-linux-static\.tar\.gz$" "$work/SHA256SUMS" >"$work/wanted" ||
    fail "the release has no archive for $(uname -m)"
[ "$(wc -l <"$work/wanted")" -eq 1 ] || fail "the release has several archives for $(uname -m)"
archive=$(cut -c67- "$work/wanted")
fetch "$archive"
(cd "$work" && sha256sum -c wanted >/dev/null 2>&1) || fail "$archive does not match its checksum"
mkdir -p "$prefix"
tar -xzf "$work/$archive" -C "$prefix" --strip-components=1
"$prefix/bin/cordon" --version
