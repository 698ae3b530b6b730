# A node joins a running cluster with no bootstrap.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-2: {state: maintenance}
expect: [configure web-2]
