# @package _global_
# A long trend, a season that may drift, and irregularities, as in Rasmussen and Williams, section 5.4.3.
defaults:
  - override /data: co2
  - override /split: time

model:
  kernel: rbf + rbf * periodic + rational_quadratic
