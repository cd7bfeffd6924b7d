# docs/maintainers/releasing.md describes the settings, and how to run each step by hand.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUST_VERSION: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    # The C library that is linked in is the one that the tests run with.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo xtask release binaries
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: target/dist/binaries
          if-no-files-found: error

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal && rustup default "$RUST_VERSION"
      - run: cargo xtask release binaries
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/dist/binaries
          if-no-files-found: error

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # For keyless signatures.
      id-token: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REPOSITORY: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH || github.repository }}
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - name: Check the settings
        run: ': "${REGISTRY:?set this repository variable to the host of a registry}"'
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUST_VERSION" --profile minimal && rustup default "$RUST_VERSION"
      - uses: actions/download-artifact@v4
        with:
          path: target/dist/binaries
          merge-multiple: true
      - run: cargo xtask release package --tag "$GITHUB_REF_NAME" --repository "$REPOSITORY" --homepage "$HOMEPAGE"
      - run: cargo xtask release sign --keyless
      - name: Log in to the registry
        run: printenv PASSWORD | docker login "$REGISTRY" --username "$USERNAME" --password-stdin
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ vars.REGISTRY_USERNAME == '' && github.token || secrets.REGISTRY_PASSWORD }}
      - run: cargo xtask release publish --repository "$REPOSITORY" --keyless
      - name: Create the release
        run: |
          case "$GITHUB_REF_NAME" in *-*) prerelease=true ;; *) prerelease=false ;; esac
          gh release create "$GITHUB_REF_NAME" target/dist/files/* \
            --repo "$HOMEPAGE" --verify-tag --generate-notes --prerelease="$prerelease" \
            --notes "Image: \`${REPOSITORY,,}\`. Chart: \`oci://${REPOSITORY,,}/charts/mountscope\`."
        env:
          GH_TOKEN: ${{ github.token }}
