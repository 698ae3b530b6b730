# A control plane that has stopped trying to join is rebooted.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    cp-3: {etcd: gaveUp}
expect: [rejoin cp-3]
