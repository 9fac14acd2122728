defaults:
  - _self_
  - override hydra/job_logging: none

run: null  # a folder that train wrote with split.test
ledger: null  # by default the one that the run was trained with

out: runs/${new_run:test}
seed: 0
device: auto

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  help:
    app_name: torchmlpr test
    header: Score a run on its sealed test set, and count the look.
    footer: Override any of these as key=value.
