# The API servers would be too new for a kubelet.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-1: {configDiffers: {cluster: {apiServer: {image: "kube-apiserver:v1.34.0"}}}}
    web-1: {configDiffers: {machine: {kubelet: {image: "kubelet:v1.25.0"}}}}
refuses: would be more than 3 minors behind
