# Longhorn storage: it attaches volumes over iSCSI and trims them with fstrim.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/iscsi-tools
      - siderolabs/util-linux-tools
