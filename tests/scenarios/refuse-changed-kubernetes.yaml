# All components would move at once.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {configDiffers: {machine: {kubelet: {image: "kubelet:v1.30.0"}}}}
refuses: it runs Kubernetes v1.30.0
