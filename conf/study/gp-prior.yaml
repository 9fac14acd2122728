name: gp-prior
lengthscales: [0.3, 1.0, 4.0]  # l in σ² exp(−r²/l²)
variance: 1.0  # σ²
reach: 5.0  # x runs from −reach to reach
points: 200
curves: 4  # that are shown
draws: 10000  # for the sample covariance
