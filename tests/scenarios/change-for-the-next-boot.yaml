# The node takes the change without a reboot, and reads it only later.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {env: {A: old}}}}
expect: [update web-1]
notes: [takes effect at the node's next reboot]
