# Adds the tools that Longhorn needs, because Longhorn attaches volumes over iSCSI and trims them with fstrim.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/iscsi-tools
      - siderolabs/util-linux-tools
