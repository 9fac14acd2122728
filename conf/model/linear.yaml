name: linear
basis: null  # polynomial(3), radial(20) or fourier(5, period=365.25)
likelihood: null  # normal; or student, poisson, negative_binomial, binomial, beta, gamma or tweedie
weight_prior: gaussian  # ard, or laplace with estimate=map
prior_mean: 0.0
prior_variance: null  # given, it is held, and is on the raw weights
noise_variance: null  # a starting value, or fixed(value)
intercept: true
estimate: bayes  # map or ml
