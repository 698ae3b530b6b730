# A worker with other secrets does not stop the others.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {state: foreign}
expect: []
notes: [configured with other secrets]
