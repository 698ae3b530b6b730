# The cluster runs on control planes that the project no longer lists.
project: three-and-two.yaml
observed:
  endpointAnswers: true
  otherNodes: {etcd: empty}
expect: []
