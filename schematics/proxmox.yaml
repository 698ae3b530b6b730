# Adds the guest agent for VMs on Proxmox and other QEMU hosts. The agent lets the hypervisor shut the VM
# down cleanly and show the VM's addresses.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/qemu-guest-agent
