# Each study's settings lie under its name: study=all study.normal.draws=1000
defaults:
  - baselines@baselines
  - peeking@peeking
  - error-bars@error-bars
  - online@online
  - normal@normal
  - clt@clt
  - covariance@covariance
  - linear-posterior@linear-posterior
  - estimators@estimators
  - gp-prior@gp-prior
  - gp-posterior@gp-posterior
  - spiral@spiral
  - occam@occam
  - _self_

name: all
