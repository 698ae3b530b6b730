# The schematic that the live suite upgrades to. Every supported Talos has this extension.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/util-linux-tools
