# The config names a link that the machine lacks.
project: one-with-a-link.yaml
observed:
  otherNodes: {state: maintenance}
refuses: there is no link `eno1`
