# The volumes are in /var, because nothing else is writable on Talos. The patch mounts their folder
# into the kubelet, which cannot see it otherwise.
release:
  chart: oci://ghcr.io/rancher/local-path-provisioner/charts/local-path-provisioner
  version: 0.0.37
  namespace: local-path-storage
  privileged: true
  values:
    storageClass: {defaultClass: true}
    nodePathMap: [{node: DEFAULT_PATH_FOR_NON_LISTED_NODES, paths: [/var/local-path]}]
patch:
  machine:
    kubelet:
      extraMounts: [{destination: /var/local-path, type: bind, source: /var/local-path, options: [bind, rshared, rw]}]
# On contract v1.14 the folder is a user volume, which the kubelet sees by itself. A cluster that has
# moved keeps the older folder, because its volumes are there.
documentsShape:
  newClustersOnly: true
  patch: {apiVersion: v1alpha1, kind: UserVolumeConfig, name: local-path, volumeType: directory}
  values:
    nodePathMap: [{node: DEFAULT_PATH_FOR_NON_LISTED_NODES, paths: [/var/mnt/local-path]}]
