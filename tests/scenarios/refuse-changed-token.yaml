# Another token would lock nodes out.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {token: old.token}}}
refuses: a running node's `machine.token` cannot change
