# Adds the overlay for the Raspberry Pi 4 and the Compute Module 4. Build the image with `--arch arm64`.
overlay:
  image: siderolabs/sbc-raspberrypi
  name: rpi_generic
