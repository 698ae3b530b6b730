# Each key is an overlay image, and its list names the boards that the image supports. With this
# table, `--overlay NAME` finds a board's image without asking the Image Factory.
siderolabs/sbc-allwinner: [bananapi_m64, libretech_all_h3_cc_h5, pine64]
siderolabs/sbc-jetson: [jetson_nano]
siderolabs/sbc-raspberrypi: [revpi_generic, rpi_5, rpi_generic]
siderolabs/sbc-rockchip:
  - friendlyelec-cm3588-nas
  - helios64
  - nanopi-r4s
  - nanopi-r5s
  - odroid-m1
  - orangepi-5
  - orangepi-5-max
  - orangepi-5-plus
  - orangepi-r1-plus-lts
  - radxa-zero-3e
  - rock3b
  - rock4cplus
  - rock4se
  - rock5a
  - rock5b
  - rock5b-plus
  - rock5t
  - rock64
  - rockpi4
  - rockpi4c
  - rockpro64
  - turingrk1
