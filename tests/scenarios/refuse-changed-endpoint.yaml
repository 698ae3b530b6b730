# The endpoint is in every certificate and kubeconfig.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    cp-1: {configDiffers: {cluster: {controlPlane: {endpoint: "https://192.0.2.9:6443"}}}}
refuses: endpoint cannot change from https://192.0.2.9:6443
