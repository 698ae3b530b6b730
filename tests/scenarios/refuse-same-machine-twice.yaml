# Two nodes lead to one machine.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {uuid: a1, mac: "02:00:00:00:00:99"}
    web-2: {uuid: a1, mac: "02:00:00:00:00:99"}
refuses: are the same machine
