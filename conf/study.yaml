defaults:
  - _self_
  - study: null
  - override hydra/job_logging: none

out: runs/${new_run:study}
seed: 0
device: auto  # cpu, cuda or cuda:N, for the studies that train a model

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  help:
    app_name: torchmlpr study
    header: Run a worked study (study=NAME, or study=all), and write its figures, results and report.
    footer: Override any of these as key=value. With study=NAME, --help lists that study's settings too.
