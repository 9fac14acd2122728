# @package _global_
# 1,797 handwritten digits of 8 × 8 pixels, in two dimensions. The digit only colours the plots.
defaults:
  - override /data: digits
  - override /model: gplvm

data:
  label: label
