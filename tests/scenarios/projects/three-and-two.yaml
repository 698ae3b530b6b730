# Three control planes behind a VIP, two workers and one add-on.
version: 1
talos: v1.12.6
targets:
  lab: {type: existing}
cluster:
  name: lab
  secrets: ../../fixtures/released/0.1/secrets.yaml
  endpoint: {vip: 192.0.2.10}
  network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}
  addons: {cilium: {}}
  pools:
    cp:
      role: controlplane
      installDisk: /dev/sda
      nodes:
        cp-1: {ip: 192.0.2.11, mac: "02:00:00:00:00:11"}
        cp-2: {ip: 192.0.2.12, mac: "02:00:00:00:00:12"}
        cp-3: {ip: 192.0.2.13, mac: "02:00:00:00:00:13"}
    web:
      role: worker
      installDisk: /dev/sda
      nodes:
        web-1: {ip: 192.0.2.21, mac: "02:00:00:00:00:21"}
        web-2: {ip: 192.0.2.22, mac: "02:00:00:00:00:22"}
