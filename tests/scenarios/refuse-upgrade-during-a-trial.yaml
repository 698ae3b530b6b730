# A reboot would end the trial.
project: three-and-two.yaml
command: upgrade
observed:
  bootstrap: done
  nodes:
    web-1: {talos: v1.12.5, state: trial}
refuses: is on trial
