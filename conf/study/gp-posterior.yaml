name: gp-posterior
points: 7  # from −π to π
noise_variance: 0.5
variance: 1.0  # σ² in σ² exp(−r²/l²)
lengthscale: 1.0  # l
reach: 10.0  # predictions run from −reach to reach
curves: 4
