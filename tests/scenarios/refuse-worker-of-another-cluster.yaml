# A new cluster does not take a worker that has the same secrets.
project: three-and-two.yaml
observed:
  nodes:
    web-1: {configDiffers: {cluster: {clusterName: prod}}}
  otherNodes: {state: maintenance}
refuses: it is a node of cluster prod
