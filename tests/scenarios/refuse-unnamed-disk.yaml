# A disk is never wiped by default.
project: one-in-a-cloud.yaml
observed:
  otherNodes: {state: maintenance}
refuses: it has no `installDisk`
