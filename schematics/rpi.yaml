# Raspberry Pi 4 and Compute Module 4. Build it with `--arch arm64`.
overlay:
  image: siderolabs/sbc-raspberrypi
  name: rpi_generic
