# The installer would cut the node off from its cloud's settings.
project: three-and-two.yaml
observed:
  bootstrap: done
  nodes:
    web-1: {state: maintenance, platform: aws}
refuses: it runs on aws
