# `talosimg build` builds every image below; `talosimg build vm` builds one.
version: 1

# Exact (v1.14.7), a minor (v1.14) or latest. talosimg.lock pins what it resolves to.
talos: latest

images:
  vm:
    platform: nocloud
    format: qcow2
    extensions: [qemu-guest-agent] # `talosimg factory extensions` lists them

  # metal:
  #   arch: [amd64, arm64]
  #   format: iso
  #   schematic: longhorn # a preset, a schematic file or an id
  #   kernelArgs: [console=ttyS0]
