name: occam
prior_variance: 1000.0  # the paper's is 100
other_variances: [1.0, 10.0, 100.0]
correlation: 0.9  # between the weights, in one further prior
prior_mean: 5.0  # of every weight, in two more
draws: [1000, 10000, 100000, 1000000]
