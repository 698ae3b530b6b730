# Another node answers where a new machine would go.
project: three-and-two.yaml
observed:
  bootstrap: done
  creates: [web-2]
refuses: has no machine yet, and another Talos node answers
