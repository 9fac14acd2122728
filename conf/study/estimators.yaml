name: estimators
useful_columns: 3
useless_columns: 7
noise_variance: 1.0
prior_variance: 0.05  # that MAP holds
sizes: [15, 30, 100, 300, 1000, 3000]
path_rows: 50  # for the figure of weights against the prior variance
repeats: 20  # data sets of each size
