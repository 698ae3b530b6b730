# A healthy cluster needs nothing.
project: three-and-two.yaml
observed:
  bootstrap: done
expect: []
