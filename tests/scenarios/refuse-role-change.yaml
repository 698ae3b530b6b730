# A control plane cannot become a worker.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {type: controlplane}}}
refuses: its role cannot change
