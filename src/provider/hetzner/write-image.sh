#!/usr/bin/env bash
# Runs in Hetzner's rescue system: writes the xz image on standard input to a disk, reads it back,
# and prints the SHA-256 of what it read.
# usage: hetzner-write DISK IMAGE_BYTES

# Without pipefail, a cut stream would look like success.
set -euo pipefail
disk=$1 bytes=$2

fail() { echo "$*" >&2; exit 1; }

[[ -e $disk ]] || fail "$disk does not exist"
# The builder's own system accepts our key too, should the rescue system not have started.
while read -r mounted _; do
  [[ $mounted != "$disk"* ]] || fail "$disk is mounted, so this is not the rescue system"
done </proc/mounts
capacity=$(blockdev --getsize64 "$disk" 2>/dev/null || stat -L -c %s "$disk")
((capacity >= bytes)) || fail "$disk holds $capacity bytes, and the image needs $bytes"

# A sparse write skips zeros, so whatever the disk held must go first.
blkdiscard --force "$disk" 2>/dev/null || fallocate --punch-hole --length "$capacity" "$disk"
xz -dc | dd of="$disk" bs=1M iflag=fullblock conv=sparse,notrunc,fsync status=none

# Read from the disk, and not from the page cache.
dd if="$disk" iflag=nocache count=0 status=none
head -c "$bytes" "$disk" | sha256sum
