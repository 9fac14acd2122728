name: linear-posterior
slope: -1.3
intercept: 0.5
noise_variance: 0.3
prior_variance: 1.0  # of each weight
counts: [1, 2, 5, 20, 201]  # of points, after which the posterior is shown
lines: 12  # drawn from each posterior
level: 0.95
repeats: 1000  # weights drawn from the prior, for the coverage
