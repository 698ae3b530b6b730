# Changed values upgrade the release.
project: three-and-two.yaml
observed:
  bootstrap: done
  releases: {cilium: outdated}
expect: [install cilium]
