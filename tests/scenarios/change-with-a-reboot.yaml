# The dry run decides about the reboot, and a silent node is waited for.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    cp-2: {configDiffers: {machine: {env: {A: old}}}, dryRun: reboot}
    web-1: {unreachable: connection refused}
expect: [reboot cp-2, wait web-1]
