# One control plane that boots from the network.
version: 1
talos: v1.12.6
targets:
  lab: {type: pxe}
cluster:
  name: lab
  secrets: ../../fixtures/released/0.1/secrets.yaml
  network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}
  pools:
    cp:
      role: controlplane
      installDisk: /dev/sda
      nodes:
        cp-1: {ip: 192.0.2.11, mac: "02:00:00:00:00:11"}
