# The name is misspelt.
project: three-and-two.yaml
replace: cp-7
observed:
  bootstrap: done
refuses: the cluster has no node `cp-7`
