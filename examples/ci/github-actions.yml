# Gates a pull request on primfleet. Save it as .github/workflows/primfleet.yml, and make its job a
# required status check.
#
# It needs a runner that reaches the coordinator and has the `coordinator` binary, and these:
#   variable PRIMFLEET_COORDINATOR  the coordinator's URL
#   variable PRIMFLEET_CA           the text of ca.pem
#   secret   PRIMFLEET_TOKEN        a submitter's token
#
# A submitted commit's code runs on the fleet. GitHub gives no secrets to a fork's pull request, so
# there the job fails until a maintainer pushes the commits to a branch.
name: primfleet

on:
  pull_request:
  merge_group:

permissions: {}

# A new push stops the job of the one before.
concurrency:
  group: primfleet-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  performance:
    runs-on: self-hosted
    timeout-minutes: 150
    steps:
      # No checkout: the coordinator fetches the commits itself.
      - name: Compare with the base
        # The event's values come through the environment, so that none is ever read as shell.
        env:
          COMMIT: ${{ github.event.pull_request.head.sha || github.event.merge_group.head_sha }}
          # One key for all the runs of a pull request, or of an entry in the merge queue.
          KEY: ${{ github.repository }}/${{ github.event.pull_request.number || github.ref }}
          PRIMFLEET_COORDINATOR: ${{ vars.PRIMFLEET_COORDINATOR }}
          PRIMFLEET_TOKEN: ${{ secrets.PRIMFLEET_TOKEN }}
          CA: ${{ vars.PRIMFLEET_CA }}
        # --supersede cancels the pull request's earlier runs, and --cancel-on-exit this one if the job
        # is cancelled. GitHub signals only the step's own process, so `exec` makes that the command.
        run: |
          printf '%s\n' "$CA" > "$RUNNER_TEMP/ca.pem"
          exec coordinator submit --commit "$COMMIT" --ca-file "$RUNNER_TEMP/ca.pem" \
            --supersede "$KEY" --cancel-on-exit --deadline 2h --out "$RUNNER_TEMP/primfleet"

      - name: Show the summary
        if: ${{ !cancelled() }}
        run: |
          if [ -f "$RUNNER_TEMP/primfleet/summary.md" ]; then
            cat "$RUNNER_TEMP/primfleet/summary.md" >> "$GITHUB_STEP_SUMMARY"
          fi

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: primfleet
          path: ${{ runner.temp }}/primfleet
          if-no-files-found: ignore
