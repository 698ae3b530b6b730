# Every node is configured, and the first control plane by name bootstraps.
project: three-and-two.yaml
observed:
  otherNodes: {state: maintenance}
  releases: {cilium: missing}
expect:
  - configure cp-1
  - configure cp-2
  - configure cp-3
  - configure web-1
  - configure web-2
  - bootstrap cp-1
  - install cilium
