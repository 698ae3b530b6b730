# A release list that could not be read is not empty.
project: three-and-two.yaml
observed:
  bootstrap: done
  unreadable: [releases]
refuses: the list cannot be read
