# Gates a merge request on primfleet. Add the job to .gitlab-ci.yml, and turn on "Pipelines must
# succeed" in the project's merge request settings.
#
# It needs a runner, tagged `primfleet`, that reaches the coordinator and has the `coordinator`
# binary, and these CI/CD variables, which the binary reads itself:
#   PRIMFLEET_COORDINATOR  the coordinator's URL
#   PRIMFLEET_CA_FILE      ca.pem, as a variable of type File
#   PRIMFLEET_TOKEN        a submitter's token, masked
#
# GitLab withholds protected variables from the pipelines of merge requests from unprotected branches.
# So clear "Protect variable" on all three, or the job has no coordinator or no token. Anyone who can
# push a branch can then read the token: make one for this project alone, with `coordinator access add`,
# so that it can be revoked.
#
# A submitted commit's code runs on the fleet: review a fork's changes before you run its pipeline
# in this project.
performance:
  tags: [primfleet]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 2h 30m
  # A new push stops the job of the one before.
  interruptible: true
  variables:
    # The coordinator fetches the commits itself.
    GIT_STRATEGY: none
  script:
    # Without a checkout, an earlier job's report can still be there.
    - rm -rf primfleet-report
    # The shell expands the variable inside quotes, so the revision is never read as shell. The
    # first is set only in a merged results pipeline, where the second is a temporary merge commit.
    #
    # --supersede cancels the merge request's earlier runs, and --cancel-on-exit this one if the job is
    # cancelled. With `exec` the runner's signal reaches the command, so this line must stay the last.
    - >-
      exec coordinator submit --commit "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
      --supersede "$CI_PROJECT_ID/$CI_MERGE_REQUEST_IID" --cancel-on-exit
      --deadline 2h --out primfleet-report
  artifacts:
    when: always
    paths: [primfleet-report]
    reports:
      junit: primfleet-report/junit.xml
