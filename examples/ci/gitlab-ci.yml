# Gates a merge request on primfleet. Add the job to .gitlab-ci.yml, and turn on "Pipelines must
# succeed" in the project's merge request settings.
#
# It needs a runner, tagged `primfleet`, that reaches the coordinator and has the `coordinator`
# binary, and these CI/CD variables, which the binary reads itself:
#   PRIMFLEET_COORDINATOR  the coordinator's URL
#   PRIMFLEET_CA_FILE      ca.pem, as a variable of type File
#   PRIMFLEET_TOKEN        a submitter's token, masked
#
# A submitted commit's code runs on the fleet: review a fork's changes before you run its pipeline
# in this project.
performance:
  tags: [primfleet]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 2h 30m
  variables:
    # The coordinator fetches the commits itself.
    GIT_STRATEGY: none
  script:
    # Without a checkout, an earlier job's report can still be there.
    - rm -rf primfleet-report
    # The shell expands the variable inside quotes, so the revision is never read as shell. The
    # first is set only in a merged results pipeline, where the second is a temporary merge commit.
    - >-
      coordinator submit --commit "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-$CI_COMMIT_SHA}"
      --deadline 2h --wait --out primfleet-report
  artifacts:
    when: always
    paths: [primfleet-report]
    reports:
      junit: primfleet-report/junit.xml
