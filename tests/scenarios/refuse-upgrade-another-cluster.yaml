# The node has our secrets and belongs to another cluster.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    web-1: {talos: v1.12.5, configDiffers: {cluster: {clusterName: prod}}}
refuses: it is a node of cluster prod
