# Adds the Intel graphics driver, for video transcoding, and Intel's CPU microcode.
# The i915 extension needs Talos 1.9 or later.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/i915
      - siderolabs/intel-ucode
