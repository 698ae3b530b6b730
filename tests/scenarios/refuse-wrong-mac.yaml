# Another machine waits at the address.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {state: maintenance, mac: "02:00:00:00:00:99"}
refuses: has no link with the MAC 02:00:00:00:00:21
