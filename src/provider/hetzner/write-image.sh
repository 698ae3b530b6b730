#!/usr/bin/env bash
# Runs in Hetzner's rescue system. It decompresses the xz image on standard input onto a disk.
# It then reads the disk back, and prints the SHA-256 of what it read.
# usage: hetzner-write DISK IMAGE_BYTES

# Without pipefail, a truncated stream would look like success.
set -euo pipefail
disk=$1 bytes=$2

fail() { echo "$*" >&2; exit 1; }

[[ -e $disk ]] || fail "$disk does not exist"
# If the rescue system did not start, the builder runs its installed system, which accepts our key
# too. That system has the disk mounted, so refuse to write to a mounted disk.
while read -r mounted _; do
  [[ $mounted != "$disk"* ]] || fail "$disk is mounted, so this is not the rescue system"
done </proc/mounts
capacity=$(blockdev --getsize64 "$disk" 2>/dev/null || stat -L -c %s "$disk")
((capacity >= bytes)) || fail "$disk holds $capacity bytes, and the image needs $bytes"

# The write is sparse and skips blocks of zeros, so the old contents must be discarded first.
blkdiscard --force "$disk" 2>/dev/null || fallocate --punch-hole --length "$capacity" "$disk"
xz -dc | dd of="$disk" bs=1M iflag=fullblock conv=sparse,notrunc,fsync status=none

# Drop the disk's pages from the page cache, so that the hash comes from the disk itself.
dd if="$disk" iflag=nocache count=0 status=none
head -c "$bytes" "$disk" | sha256sum
