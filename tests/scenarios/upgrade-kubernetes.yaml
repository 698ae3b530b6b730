# Talos goes first, and then only the components that a stopped run has not moved.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    cp-2: {configDiffers: {cluster: {scheduler: {image: "kube-scheduler:v1.35.0"}}}}
    web-1: {configDiffers: {machine: {kubelet: {image: "kubelet:v1.34.0"}}}}
    web-2: {talos: v1.12.5}
expect: [upgrade web-2, upgrade cp-2, upgrade web-1]
