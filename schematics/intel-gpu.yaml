# Intel graphics for transcoding, with CPU microcode. The i915 extension exists from Talos 1.9.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/i915
      - siderolabs/intel-ucode
