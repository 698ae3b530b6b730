# Where iPXE comes from. Nothing is embedded: shipping its binaries would mean shipping its source.
url: https://github.com/ipxe/ipxe/releases/download/v2.0.0/ipxeboot.tar.gz
sha256: 01a526d4cc791fc30362259c609d6c506cc64a7bdff51b9a5eb788354e17eee1
archiveFolder: ipxeboot
distributions: [/usr/lib/ipxe, /usr/share/ipxe]

# The names to look for in each of those places, best first. A UEFI file counts only for the
# architecture in its header. Builds that use the firmware's own driver come first, since iPXE's
# drivers hang some servers.
bios: [undionly.kpxe, x86_64/undionly.kpxe, i386/undionly.kpxe, ipxe.pxe]
uefi:
  - snponly.efi
  - x86_64/snponly.efi
  - arm64/snponly.efi
  - snponly-amd64.efi
  - snponly-arm64.efi
  - ipxe-snponly-x86_64.efi
  - arm64-efi/snponly.efi
  - ipxe.efi
  - x86_64/ipxe.efi
  - arm64/ipxe.efi
  - ipxe-amd64.efi
  - ipxe-arm64.efi
  - ipxe-x86_64.efi
