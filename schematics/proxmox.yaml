# Proxmox and other QEMU guests: clean shutdowns, and addresses in the hypervisor's UI.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/qemu-guest-agent
