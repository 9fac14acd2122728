"""The built-in likelihoods by name."""

import copy
from typing import Any

from torchmlpr.core import syntax
from torchmlpr.likelihoods import Beta, Binomial, Gamma, Likelihood, NegativeBinomial, Normal, Poisson, Student, Tweedie

NAMED: dict[str, type[Likelihood]] = {
    str(each._name): each for each in (Normal, Student, Poisson, NegativeBinomial, Binomial, Beta, Gamma, Tweedie)
}


def read_likelihood(choice: Any) -> Likelihood:
    """A copy of a likelihood, or one from text such as "student(df=fixed(4))"."""
    if isinstance(choice, Likelihood):
        return copy.deepcopy(choice)
    return syntax.build(syntax.tree(choice, "likelihood"), "likelihood", NAMED)
