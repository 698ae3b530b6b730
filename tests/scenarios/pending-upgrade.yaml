# `up` only reports what `upgrade` must do.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {talos: v1.12.5}
    web-2: {isLeftCordoned: true}
expect: []
pending: [upgrade web-1, upgrade web-2]
