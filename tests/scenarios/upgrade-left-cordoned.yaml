# A rerun finishes the upgrade that a stopped run began.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    web-1: {isLeftCordoned: true}
expect: [upgrade web-1]
