name: normal
draws: 1000000
bins: 100  # within four standard deviations
shift: 3.0
scale: 2.0
