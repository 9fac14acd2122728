name: covariance
draws: 100000
factor: [[2.0, -0.5], [0.6, -1.0]]  # A in x = Az
collapse: [0.0, 0.5, 0.9, 1.0]  # values of a
quadratic: [[1.0, 0.6], [0.6, 2.0]]  # A in exp(−xᵀAx − xᵀc)
linear: [1.0, -2.0]  # c
mean: 1.0  # of x₁
variance: 2.0  # of x₁
slope: 0.8  # in x₂ = slope · x₁ + N(0, noise_variance)
noise_variance: 0.25
