# Plain `up` must be able to repair a cluster whose API is down.
project: three-and-two.yaml
observed:
  bootstrap: done
  unreadable: [nodes]
  nodes:
    cp-1: {configDiffers: {machine: {env: {A: old}}}, dryRun: reboot}
expect: [reboot cp-1]
notes: [cannot tell which nodes have left the project]
