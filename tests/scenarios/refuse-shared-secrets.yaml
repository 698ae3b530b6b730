# Discovery would join a new cluster to the one that has its secrets.
project: three-and-two.yaml
observed:
  secretsAreShared: true
  otherNodes: {state: maintenance}
refuses: another project uses the secrets
