set shell := ["bash", "-euo", "pipefail", "-c"]

# List the recipes
default:
    @just --list

# Build images, for example `just build --arch arm64`
build *flags:
    cargo run --release -- build {{ flags }}

# Install the peers and run the tests, or those that match a word
test *filter:
    tests/run {{ filter }}

# All that CI runs
ci:
    .ci/run

# Format Rust and Python
fmt:
    cargo fmt
    source tests/setup && ruff format --no-cache .

# Accept the program's current output as the expected one; read the diff afterwards
snapshots:
    INSTA_UPDATE=always tests/run

# Rewrite the committed JSON Schema
schema:
    cargo run --quiet -- schema > docs/talosimg.schema.json

# Measure talosimg beside its peers
bench *suites:
    cargo build --release --locked --bins --examples
    source tests/setup && tests/bench/bench.py {{ suites }}

# Run a cluster's life on real Talos under QEMU, for example `just live https://factory.talos.dev`
live *flags:
    cargo build --locked
    tests/live/live.py {{ flags }}
