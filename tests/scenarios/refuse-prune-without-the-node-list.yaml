# A prune must know which nodes have left.
project: three-and-two.yaml
prune: true
observed:
  bootstrap: done
  unreadable: [nodes]
refuses: cannot tell which nodes have left the project
