name: Install talosimg
description: Installs a release of talosimg, after checking its digest, and puts it on the PATH.

inputs:
  version:
    description: The release's tag, such as v0.2.0. The default is the tag that the action is used at.
  sha256:
    description: The digest of the archive for this runner. The default is the one in the release's SHA256SUMS.
  releases-url:
    description: A mirror that has a folder for each tag. The default is this repository's releases.

runs:
  using: composite
  steps:
    - shell: bash
      env:
        VERSION: ${{ inputs.version }}
        RELEASES_URL: ${{ inputs.releases-url }}
        TALOSIMG_SHA256: ${{ inputs.sha256 }}
        ACTION_REF: ${{ github.action_ref }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
      run: |
        export TALOSIMG_VERSION=${VERSION:-$ACTION_REF}
        export TALOSIMG_RELEASES_URL=${RELEASES_URL:-$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download}
        export TALOSIMG_INSTALL_DIR=$RUNNER_TEMP/talosimg
        PATH=$TALOSIMG_INSTALL_DIR:$PATH sh "$GITHUB_ACTION_PATH/install.sh"
        echo "$TALOSIMG_INSTALL_DIR" >>"$GITHUB_PATH"
