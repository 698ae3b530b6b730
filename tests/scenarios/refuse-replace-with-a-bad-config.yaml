# The successor could not be configured.
project: three-and-two.yaml
replace: web-1
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {env: {A: old}}}, dryRun: refused}
refuses: it refuses the config
