# The new Talos does not support the kubelet that the node runs.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    web-1: {talos: v1.12.5, configDiffers: {machine: {kubelet: {image: "kubelet:v1.25.0"}}}}
refuses: talosctl upgrade-k8s
