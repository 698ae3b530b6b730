# The image comes first, and the plan does not wait for a machine that it creates.
project: three-and-two.yaml
observed:
  bootstrap: done
  missingImages: [talos-amd64]
  creates: [web-2]
  nodes:
    web-2: {unreachable: connection refused}
expect: [publish talos-amd64, create web-2]
