name: occam
# Expressions as for compare, such as [linear,gp(kernel=rbf)] or [logistic(dims=[age]),logistic]. By default a few
# that suit the target.
models: null
method: auto  # importance, smc, monte_carlo, quadrature or laplace
draws: null
max_rows: null  # a random sample of so many rows is used; by default 300 if there is a GP, and otherwise 10,000
