import pytest
import torch

from torchmlpr.kernels import RBF, Deep, Kernel, Positive, Stationary, parse


class Brownian(Kernel):
    variance = Positive()

    def covariance(self, x1, x2):
        return self.variance * torch.minimum(x1[:, :1].exp(), x2[:, 0].exp())


class Cauchy(Stationary):
    tail = Positive()

    def profile(self, r):
        return (1 + r**2) ** -self.tail


def shared():
    twice = RBF()
    return twice + parse("linear") * twice


KERNELS = {
    "matern": lambda: parse("matern"),
    "rough": lambda: parse("matern12(ard=False) + white"),
    "mixed": lambda: parse("rq + rbf(dims=[0]) * periodic(period=2, dims=[1]) + polynomial + constant"),
    "deep": lambda: Deep(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()).double()),
    "own": Brownian,
    "profile": Cauchy,
    "shared": shared,
}


@pytest.fixture(params=KERNELS)
def kernel(request):
    torch.manual_seed(0)
    return KERNELS[request.param]()
