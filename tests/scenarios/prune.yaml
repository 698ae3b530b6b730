# A dead member is removed although it cannot leave by itself.
project: three-and-two.yaml
prune: true
observed:
  bootstrap: done
  orphans: {cp-4: {role: controlplane, isDead: true}, web-3: {}}
expect: [remove cp-4, remove web-3]
