# The boot server as a service. Put this file beside talosimg.yaml, and set TALOSIMG_IMAGE.
services:
  talosimg:
    image: ${TALOSIMG_IMAGE:?name talosimg's container image}
    command: [serve, --status, "127.0.0.1:8481"]
    # DHCP needs the LAN's broadcasts, which reach no other network of a container.
    network_mode: host
    cap_drop: [ALL]
    # With DAC_OVERRIDE, root in the container may write the project's files, whoever owns them.
    cap_add: [NET_BIND_SERVICE, NET_RAW, DAC_OVERRIDE]
    volumes:
      # Mount the folder and not the file, because editors replace a file when they save it.
      - .:/project
      - cache:/cache
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8481/healthz"]
      start_period: 20m
    restart: unless-stopped

volumes:
  cache:
