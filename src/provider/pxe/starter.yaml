# A cluster of machines that boot from the network. Edit the interface, MACs, addresses and disks,
# run `sudo talosimg up`, and power them on. `talosimg machines` shows any that is not listed.
version: 1

talos: v1.14.7

images:
  node: {extensions: []} # `talosimg factory extensions` lists them

targets:
  lan: {type: pxe}

serve:
  interface: eth0 # this host's, on the machines' LAN
  dhcp: proxy # beside your router; `static` where there is none

cluster:
  name: lab
  contract: v1.14 # the format of the nodes' configs, which Talos's current guides use
  network: {nodes: 192.0.2.0/24, gateway: 192.0.2.1}
  # With three control planes, they need one address between them:
  # endpoint: {vip: 192.0.2.10}
  pools:
    cp:
      role: controlplane
      installDisk: /dev/sda # that disk is wiped
      nodes:
        cp-1: {mac: "3c:ec:ef:00:00:01", ip: 192.0.2.11}
    workers:
      installDisk: /dev/sda
      nodes:
        # To let `up` switch it on, add power: {type: redfish, address: HOST, username: USER}
        worker-1: {mac: "3c:ec:ef:00:00:02"} # with no `ip`, it keeps the router's address
