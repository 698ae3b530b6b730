# Someone else has taken the release over.
project: three-and-two.yaml
observed:
  bootstrap: done
  releases: {cilium: foreign}
expect: []
notes: [is someone else's]
