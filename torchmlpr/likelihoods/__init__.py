"""How a target y is distributed, given the value f of the function that a model learns. One file is one family."""

from torchmlpr.likelihoods.base import Likelihood
from torchmlpr.likelihoods.beta import Beta
from torchmlpr.likelihoods.binomial import Binomial
from torchmlpr.likelihoods.gamma import Gamma
from torchmlpr.likelihoods.negative_binomial import NegativeBinomial
from torchmlpr.likelihoods.normal import Normal
from torchmlpr.likelihoods.poisson import Poisson
from torchmlpr.likelihoods.student import Student
from torchmlpr.likelihoods.tweedie import Tweedie

__all__ = ["Beta", "Binomial", "Gamma", "Likelihood", "NegativeBinomial", "Normal", "Poisson", "Student", "Tweedie"]
