"""Covariance functions, their sums and products, and their expressions."""

from torchmlpr.core.parameters import Positive, fixed
from torchmlpr.kernels.base import Kernel
from torchmlpr.kernels.composite import Deep, Product, Sum
from torchmlpr.kernels.dot_product import Constant, Linear, Polynomial, White
from torchmlpr.kernels.expressions import parse
from torchmlpr.kernels.stationary import RBF, Matern, Periodic, RationalQuadratic, Stationary

__all__ = [
    "RBF",
    "Constant",
    "Deep",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Positive",
    "Product",
    "RationalQuadratic",
    "Stationary",
    "Sum",
    "White",
    "fixed",
    "parse",
]
