# An image that can publish and serve. Build it in a folder that has a static binary for each
# architecture, as amd64/talosimg and arm64/talosimg.

# Debian's package has iPXE for every firmware, whatever the architecture of the host.
FROM --platform=$BUILDPLATFORM debian:13-slim AS ipxe
WORKDIR /tmp
RUN apt-get update && apt-get download ipxe && dpkg-deb --extract ipxe_*.deb package \
    && mkdir /ipxe \
    && for file in undionly.kpxe snponly.efi ipxe-arm64.efi; do cp -L "package/usr/lib/ipxe/$file" /ipxe; done \
    && cp package/usr/share/doc/ipxe/copyright /ipxe

FROM alpine:3.22
RUN apk add --no-cache ca-certificates helm ipmitool sops
COPY --from=ipxe /ipxe /usr/lib/ipxe
ARG TARGETARCH
COPY --chmod=755 $TARGETARCH/talosimg /usr/local/bin/talosimg
ENV TALOSIMG_CACHE_DIR=/cache
VOLUME /cache
WORKDIR /project
ENTRYPOINT ["talosimg"]
