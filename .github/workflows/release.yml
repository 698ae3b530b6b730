name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        # Each target is built natively, because the job runs the binary to generate its completions
        # and manual pages.
        include:
          - {name: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {name: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {name: macos-amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {name: macos-arm64, runner: macos-15, target: aarch64-apple-darwin}
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
      BINARY: target/${{ matrix.target }}/release/talosimg
      PACKAGE: talosimg-${{ github.ref_name }}-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install stable --profile minimal --target "$TARGET" --no-self-update
      - name: Install musl's C compiler
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - name: Build
        run: cargo +stable build --release --locked --target "$TARGET"
      - name: Check that the version is the tag's
        run: diff <("$BINARY" --version) <(echo "talosimg ${GITHUB_REF_NAME#v}")
      - name: Check that it is static
        if: runner.os == 'Linux'
        run: file "$BINARY" | grep -E 'statically linked|static-pie linked'
      - name: Pack
        run: release/pack "$BINARY" "$PACKAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ env.PACKAGE }}.tar.gz
          if-no-files-found: error

  release:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          path: source
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          source/release/finish "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GH_REPO/releases/download"
          gh release create "$GITHUB_REF_NAME" talosimg-*.tar.gz install.sh SHA256SUMS \
            --verify-tag --generate-notes --prerelease="$PRERELEASE"

  image:
    needs: release
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: linux-*
          merge-multiple: true
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build, try and push
        run: |
          for arch in amd64 arm64; do
            package=talosimg-$GITHUB_REF_NAME-linux-$arch
            mkdir -p "context/$arch"
            tar -xzf "$package.tar.gz" -C "context/$arch" --strip-components 1 "$package/talosimg"
          done
          docker buildx build --file Containerfile --load --tag trial context
          docker run --rm --entrypoint sh trial -ec 'talosimg --version; helm version; sops --version; ipmitool -V'
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          tags=(--tag "$image:$GITHUB_REF_NAME")
          [[ $GITHUB_REF_NAME == *-* ]] || tags+=(--tag "$image:latest")
          docker buildx build --file Containerfile --platform linux/amd64,linux/arm64 --push "${tags[@]}" context
