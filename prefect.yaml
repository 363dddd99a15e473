# Deploys the example project. For a project of your own, `goldhub deploy` does the same.
#
#   eval "$(goldhub status --prefect)"
#   prefect work-pool create goldhub --type process
#   prefect deploy --all
#   prefect worker start --pool goldhub
name: goldhub

build:
  # A worker runs in a temporary folder, so it needs the project's full path.
  - prefect.deployments.steps.run_shell_script:
      id: checkout
      script: pwd
      stream_output: false
push: []
pull: [] # Goldhub is installed where the worker runs

deployments:
  - name: customers
    entrypoint: goldhub.flows.deployed.run_flow
    parameters:
      project: "{{ checkout.stdout }}/examples/customers"
      flow: customers
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: goldhub

  - name: customers-changes
    entrypoint: goldhub.flows.deployed.export_changes
    parameters:
      project: "{{ checkout.stdout }}/examples/customers"
      path: exports/customers-{time}.csv
    schedules:
      - cron: "0 * * * *"
        timezone: UTC
    work_pool:
      name: goldhub
