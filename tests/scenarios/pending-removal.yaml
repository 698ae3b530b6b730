# Without --prune, a node that has left the project stays.
project: three-and-two.yaml
observed:
  bootstrap: done
  orphans: {web-3: {}}
expect: []
pending: [remove web-3]
