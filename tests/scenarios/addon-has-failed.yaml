# A failed release is installed again.
project: three-and-two.yaml
observed:
  bootstrap: done
  releases: {cilium: failed}
expect: [install cilium]
