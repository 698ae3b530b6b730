name: Live

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  live:
    strategy:
      fail-fast: false
      matrix:
        # These are the oldest and the newest Talos in src/talos/releases.rs. In both jobs, the
        # upgrade also changes the schematic.
        include:
          - {talos: v1.7, upgrade: v1.8}
          - {talos: v1.14, upgrade: v1.14}
    name: Talos ${{ matrix.talos }}
    # A public repository's runner has 4 cores and 16 GB of memory. The four guests take 10 GiB.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          rustup default stable
      - name: Install QEMU and the network's programs
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends \
            dnsmasq-base just nftables qemu-system-x86 qemu-utils slirp4netns
      - name: Install talosctl
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download v1.12.6 --repo siderolabs/talos \
            --pattern talosctl-linux-amd64 --pattern sha256sum.txt
          sha256sum --check --ignore-missing sha256sum.txt
          sudo install talosctl-linux-amd64 /usr/local/bin/talosctl
      - name: Allow KVM and user namespaces
        run: |
          echo 'KERNEL=="kvm", MODE="0666"' | sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload
          sudo udevadm trigger --settle --name-match=kvm
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run
        # This step times out before the job does, so that the next step can still upload the logs.
        timeout-minutes: 105
        env:
          TALOS: ${{ matrix.talos }}
          UPGRADE: ${{ matrix.upgrade }}
          # These two settings keep the build small, because the guests need the runner's small
          # disk.
          CARGO_PROFILE_DEV_DEBUG: "false"
          CARGO_INCREMENTAL: "0"
        run: >-
          just live https://factory.talos.dev --talos "$TALOS" --upgrade-talos "$UPGRADE"
          --control-planes 3 --workers 1
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-${{ matrix.talos }}
          path: target/live/logs-*
