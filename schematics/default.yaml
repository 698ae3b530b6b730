# Talos as released, with nothing added.
customization: {}
