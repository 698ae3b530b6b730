# The member is reported and left alone.
project: three-and-two.yaml
observed:
  bootstrap: done
  otherMembers: [stray]
expect: []
notes: [etcd member "stray" is not in the project]
