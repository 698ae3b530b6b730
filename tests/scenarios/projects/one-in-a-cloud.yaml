# One control plane with no install disk, whose address is not the endpoint.
version: 1
talos: v1.12.6
targets:
  lab: {type: existing, platform: nocloud}
cluster:
  name: lab
  secrets: ../../fixtures/released/0.1/secrets.yaml
  endpoint: {host: 192.0.2.14}
  network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}
  pools:
    cp:
      role: controlplane
      nodes:
        cp-1: {ip: 192.0.2.11, mac: "02:00:00:00:00:11"}
