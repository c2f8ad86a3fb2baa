# Reviews a pull request's performance from its committed recordings. It needs no GPU.
name: gapline

# Not pull_request_target: a fork's code runs here, so it gets no secret and a token that can only read.
on: pull_request

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow_ref }} # this file and this pull request
  cancel-in-progress: true

defaults:
  run:
    shell: bash # when it is named, a pipe fails if any part of it does
    working-directory: . # the project's folder

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          fetch-depth: 2 # HEAD is the pull request merged into its base, which is HEAD^1
          persist-credentials: false

      # Before any of the pull request's code runs. With nothing in Git LFS, this fetches nothing.
      - name: Fetch the recordings and reports that are in Git LFS
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git lfs install --local --skip-repo
          git -c credential.helper='!gh auth git-credential' lfs fetch --include=recordings,reports origin HEAD HEAD^1
          git lfs checkout

      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.12"

      - name: Install gapline
        id: install
        run: |
          if [ -f constraints.txt ]; then export PIP_CONSTRAINT=constraints.txt; fi
          if [ -f requirements.txt ]; then pip install -r requirements.txt; else pip install .; fi

      - name: Check that the reports match the recordings, and that none is stale
        run: gapline check

      - name: Compare with the base
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: gapline diff HEAD^1 HEAD | tee -a "$GITHUB_STEP_SUMMARY"
