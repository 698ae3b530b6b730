# The secrets file is missing, and the cluster is not new.
project: three-and-two.yaml
hasNewSecrets: true
observed:
  nodes:
    web-1: {state: foreign}
  otherNodes: {state: maintenance}
refuses: the project has no secrets
