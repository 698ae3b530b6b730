# The two other control planes keep the quorum.
project: three-and-two.yaml
replace: cp-2
observed:
  bootstrap: done
  nodes:
    cp-2: {unreachable: connection refused}
expect: [remove cp-2]
