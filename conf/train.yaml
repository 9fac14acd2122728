defaults:
  - _self_
  - data: table
  - model: gp
  - split: auto
  - trainer: auto
  - experiment: null
  - override hydra/job_logging: none

out: runs/${new_run:train}
ledger: null  # the folder that counts looks at test sets; by default test-ledger, beside out
seed: 0
device: auto  # cpu, cuda or cuda:N
checkpoint_every: 60  # seconds; null for no checkpoints
resume: null  # the folder of a run that was cut off, which goes on with its own settings

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
  help:
    app_name: torchmlpr train
    header: Fit a model to a table, score it on held-out rows, and write a run folder.
    footer: Override any of these as key=value; -m sweeps over comma-separated values.
