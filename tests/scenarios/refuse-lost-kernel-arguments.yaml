# The node's arguments may come from a schematic that cannot be read.
project: one-by-id.yaml
observed:
  bootstrap: done
  nodes:
    cp-1: {configDiffers: {machine: {install: {extraKernelArgs: [quiet]}}}}
refuses: its kernel arguments would be lost
