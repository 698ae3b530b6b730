# The nodes cannot be seen until the firewall lets us in.
project: three-and-two.yaml
prune: true
observed:
  bootstrap: done
  firewallDiffers: true
refuses: before the firewall is updated
