# The node has the documents of Talos 1.14.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {apiVersion: v1alpha1, kind: KubeClusterConfig, clusterName: lab}}
refuses: has the shape of Talos 1.14
