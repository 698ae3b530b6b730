# Another node of the cluster answers at the address.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {apiVersion: v1alpha1, kind: HostnameConfig, hostname: db-1}}
refuses: the node that answers there is db-1
