name: baselines
rows: 40  # of y = sin πx + noise
noise_variance: 0.1
highest_order: 10
folds: 5
series_rows: 150
series_lengthscale: 40.0  # in rows
series_noise_variance: 0.01  # the series itself has variance 1
series_held_out: 0.2
repeats: 50  # series
