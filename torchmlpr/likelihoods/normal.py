"""Normal noise."""

from torch import Tensor

from torchmlpr.core.parameters import Positive
from torchmlpr.core.precision import without_overflow
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.likelihoods.base import Likelihood
from torchmlpr.likelihoods.transforms import Transform, transform_named

# Few rows often fit about as well with no noise at all, and the error bars would then be far too narrow. This is
# the prior p(log σ) ∝ σ, levelled off above the starting value.
NOISE_LIFT = 0.5


class Normal(Likelihood):
    """transform(y) = f + noise. The noise's variance is `noise_variance`, plus any that is known for the row."""

    # The limits are wide, since simulations are often exact to many digits.
    noise_variance = Positive(limits=(1e-10, 1e5), may_be_zero=True, lift=NOISE_LIFT)
    target_transform: str | None = None
    _stored = stored(Stored("target_transform", optional=True))

    @property
    def transform(self) -> Transform:
        return transform_named(self.target_transform)

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        return self.predict(NormalPrediction(f, f.new_zeros(())), differentiable=True).log_prob(y)

    def predict(
        self,
        f: NormalPrediction,
        known: Tensor | None = None,
        scale: Tensor | float = 1.0,
        *,
        differentiable: bool = False,
    ) -> Prediction:
        """`known` variances are in the units of y. `scale` multiplies each output's learned standard deviation."""
        noise = scale**2 * (self.noise_variance if differentiable else self.noise_variance.detach())
        variance = f.variance + noise.to(f.mean.device)
        if known is not None:
            variance = variance + self.transform.variance(self.transform.inverse(f.mean), known)
        return self.transform.prediction(NormalPrediction(f.mean, without_overflow(variance)))

    def for_solver(self, y: Tensor, known: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """What a solver takes: (n, p) values with normal noise, and its (n, 1) or (n, p) variances over `scale`²."""
        known = self.transform.variance(y, known)
        noise = self.noise_variance + (known / scale.square() if known.any() else known[:, :1])
        return self.transform.forward(y), noise
