# The installer reads the kernel arguments from a config that `up` must apply first.
project: one-with-grub.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-1: {talos: v1.10.8, configDiffers: {machine: {env: {A: old}, install: {extraKernelArgs: [old]}}}}
refuses: its kernel arguments have changed
