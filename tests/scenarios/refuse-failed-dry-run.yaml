# The node does not accept the config.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {env: {A: old}}}, dryRun: refused}
refuses: it refuses the config
