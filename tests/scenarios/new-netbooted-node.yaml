# A node that our server boots is not expected to answer yet.
project: one-netbooted.yaml
observed:
  nodes:
    cp-1: {unreachable: connection refused}
expect: [boot cp-1, bootstrap lab]
