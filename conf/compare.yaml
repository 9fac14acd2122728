defaults:
  - _self_
  - data: table
  - split: auto
  - trainer: auto
  - override hydra/job_logging: none

# Each is auto, gp or linear, with any of its settings, as in gp(kernel=rbf+linear); or a scikit-learn regressor by
# its class name, as in RandomForestRegressor(n_estimators=200).
models: [linear, gp]
metric: nlpd  # to rank by: nlpd, crps, rmse or mae

out: runs/${new_run:compare}
seed: 0
device: auto

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  help:
    app_name: torchmlpr compare
    header: Score several models on the same held-out rows, and say which to believe.
    footer: Override any of these as key=value.
