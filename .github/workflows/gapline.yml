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
    outputs: # each packed with gzip and base64
      sarif: ${{ steps.diff.outputs.sarif }}
      review: ${{ steps.diff.outputs.review }}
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

      - name: Compare with the base, and annotate the changed lines
        id: diff
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          out=$(mktemp -d) status=0
          # A fix.patch that the pull request brings becomes a suggestion.
          read -rd '' patch < <(git diff -z --name-only --relative --diff-filter=AM HEAD^1 HEAD -- '*fix.patch') || true
          gapline diff HEAD^1 HEAD --format github --out "$out" ${patch:+"--patch=$patch"} 2> "$out/errors" || status=$?
          tee -a "$GITHUB_STEP_SUMMARY" < "$out/errors" >&2
          if [ -f "$out/diff.md" ]; then cat "$out/diff.md" >> "$GITHUB_STEP_SUMMARY"; fi
          if [ -f "$out/diff.sarif" ]; then echo "sarif=$(gzip < "$out/diff.sarif" | base64 -w0)" >> "$GITHUB_OUTPUT"; fi
          if [ -f "$out/review.json" ]; then echo "review=$(gzip < "$out/review.json" | base64 -w0)" >> "$GITHUB_OUTPUT"; fi
          exit "$status"

  # Only this job may write, and it runs none of the pull request's code. A fork's token cannot, so it is left out there.
  publish:
    needs: review
    if: ${{ !cancelled() && needs.review.outputs.sarif && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
      security-events: write
    steps:
      - name: Send the alerts to code scanning, and suggest the patch
        working-directory: ${{ runner.temp }}
        env:
          TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          SARIF: ${{ needs.review.outputs.sarif }}
          REVIEW: ${{ needs.review.outputs.review }}
        run: |
          api() {
            curl --silent --show-error --fail-with-body -H "Authorization: Bearer $TOKEN" \
              "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1" "${@:2}"
          }
          jq -n '{commit_sha: env.COMMIT, ref: "refs/pull/\(env.NUMBER)/head", sarif: env.SARIF}' > alerts.json
          api code-scanning/sarifs --json @alerts.json ||
            printf '\n::notice::Code scanning took no alerts. A private repository must have it turned on.\n'
          if [ -z "$REVIEW" ]; then exit; fi
          base64 -d <<< "$REVIEW" | gunzip | jq '.event = "COMMENT"' > review.json
          api "pulls/$NUMBER/reviews?per_page=100" | jq --slurpfile new review.json -e 'any(.body == $new[0].body)' ||
            api "pulls/$NUMBER/reviews" --json @review.json ||
            printf '\n::warning::GitHub refused the suggestions. The summary has the patch.\n'
