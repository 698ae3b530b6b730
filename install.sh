#!/bin/sh
# Installs talosimg from a release, after checking the archive's SHA-256 digest.
#
#   TALOSIMG_VERSION        the release's tag, such as v0.2.0
#   TALOSIMG_RELEASES_URL   the URL that has a folder for each tag
#   TALOSIMG_SHA256         the archive's digest; the default is the one in the release's SHA256SUMS
#   TALOSIMG_INSTALL_DIR    the folder for the binary; the default is ~/.local/bin
#
# The copy of this script in a release has the first two filled in.
set -eu

fail() {
  echo "error: $1" >&2
  echo " hint: $2" >&2
  exit 1
}

download() {
  curl --fail --silent --show-error --location --proto-redir =https --retry 3 --output "$work/$1" "$releases/$version/$1" ||
    fail "cannot download $1" "check that the release $version exists, and that curl is installed"
}

digest_of() {
  if command -v sha256sum >/dev/null; then sha256sum <"$1"; else shasum -a 256 <"$1"; fi | cut -d ' ' -f 1
}

# All the work is in one function, so that a script that was cut short in a pipe does nothing.
main() {
  version=${TALOSIMG_VERSION:-}
  releases=${TALOSIMG_RELEASES_URL:-}
  dir=${TALOSIMG_INSTALL_DIR:-$HOME/.local/bin}
  [ -n "$releases" ] || fail "no place to download from is given" "set TALOSIMG_RELEASES_URL, or use the install.sh of a release"
  case $version in
    [0-9]*) version=v$version ;;
  esac
  case $version in
    *[!A-Za-z0-9.+-]* | '' | [!v]*) fail "\"$version\" is not the tag of a release" "set the version to one like v0.2.0" ;;
  esac
  case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=macos ;;
    *) fail "there is no talosimg for $(uname -s)" "use Linux or macOS" ;;
  esac
  case $(uname -m) in
    x86_64 | amd64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) fail "there is no talosimg for $(uname -m)" "build it with cargo" ;;
  esac

  package=talosimg-$version-$system-$arch
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  download "$package.tar.gz"
  expected=$(echo "${TALOSIMG_SHA256:-}" | tr 'A-F' 'a-f')
  if [ -z "$expected" ]; then
    download SHA256SUMS
    expected=$(awk -v name="$package.tar.gz" '$2 == name { print $1 }' "$work/SHA256SUMS")
  fi
  actual=$(digest_of "$work/$package.tar.gz")
  [ "$actual" = "${expected#sha256:}" ] ||
    fail "$package.tar.gz has the digest $actual, and not ${expected:-one in SHA256SUMS}" "nothing was installed; try again, or check the digest"

  tar -xzf "$work/$package.tar.gz" -C "$work" "$package/talosimg"
  mkdir -p "$dir"
  # A rename replaces even a binary that is running.
  install -m 755 "$work/$package/talosimg" "$dir/.talosimg.new"
  mv -f "$dir/.talosimg.new" "$dir/talosimg"
  echo "installed talosimg $version as $dir/talosimg"
  case :$PATH: in
    *:"$dir":*) ;;
    *) echo "$dir is not on your PATH" ;;
  esac
}

main
