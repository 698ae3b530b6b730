# Talos supports one minor at a time.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    web-1: {talos: v1.10.9}
refuses: Talos upgrades by one minor at a time
