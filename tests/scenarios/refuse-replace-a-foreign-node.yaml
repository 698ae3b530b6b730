# The machine at the address is not ours to reset.
project: three-and-two.yaml
replace: web-1
observed:
  bootstrap: done
  nodes:
    web-1: {state: foreign}
refuses: is configured with other secrets
