# Control planes come first, and a node that is up to date is skipped.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-2: {}
  otherNodes: {talos: v1.12.5}
expect: [upgrade cp-1, upgrade cp-3, upgrade web-1, upgrade web-2]
