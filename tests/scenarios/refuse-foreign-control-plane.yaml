# A new cluster cannot bootstrap without every control plane.
project: three-and-two.yaml
observed:
  nodes:
    cp-2: {state: foreign}
  otherNodes: {state: maintenance}
refuses: cp-2 (192.0.2.12) is configured with other secrets
