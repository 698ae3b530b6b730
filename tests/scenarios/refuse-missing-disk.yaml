# The install disk does not exist.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {state: maintenance, disk: /dev/nvme0n1}
refuses: /dev/sda matches no writable disk
