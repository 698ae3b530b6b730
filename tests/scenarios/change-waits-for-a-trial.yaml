# A config on trial is left alone, and so is a node that is rebooting.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {state: trial, configDiffers: {machine: {env: {A: old}}}}
    web-2: {state: rebooting}
expect: [wait web-1, wait web-2]
