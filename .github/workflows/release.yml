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
        env:
          # This variable keeps macOS's tar from adding ._ files.
          COPYFILE_DISABLE: "1"
        run: |
          mkdir -p "$PACKAGE/completions"
          cp "$BINARY" README.md LICENSE LICENSE-APACHE LICENSE-MIT "$PACKAGE"
          cp -R docs "$PACKAGE"
          "$BINARY" completions bash >"$PACKAGE/completions/talosimg.bash"
          "$BINARY" completions fish >"$PACKAGE/completions/talosimg.fish"
          "$BINARY" completions zsh >"$PACKAGE/completions/_talosimg"
          "$BINARY" man "$PACKAGE/man/man1"
          tar -czf "$PACKAGE.tar.gz" "$PACKAGE"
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
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          sha256sum talosimg-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" talosimg-*.tar.gz SHA256SUMS \
            --verify-tag --generate-notes --prerelease="$PRERELEASE"
