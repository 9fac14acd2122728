# @package _global_
# A trend, a season that may drift, and irregularities, after Rasmussen and Williams, section 5.4.3. The trend
# is quadratic because a stationary one bends back towards the mean in a long forecast.
defaults:
  - override /data: co2
  - override /split: time

model:
  kernel: polynomial + rbf * periodic + rational_quadratic
