"""The von Mises-Fisher distribution on the unit sphere: differentiable samples, and its KL.

mean: [documents, dimension], of unit length. concentration: [documents], positive.
"""

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import normalize

from topicserve_core.io.arrays import Floats

_NODES, _NODE_WEIGHTS = map(torch.from_numpy, special.roots_sh_legendre(64))
# At least 65% of proposals are accepted, so one round of this many nearly always does.
_PROPOSALS = 8


def sample(mean: Tensor, concentration: Tensor) -> Tensor:
    """One exact sample a document, with unbiased gradients for both parameters."""
    dimension = mean.shape[1]
    kappa = concentration.detach().cpu().double()
    angle = _sample_angle(kappa, dimension)
    angle = _with_slope(angle, _angle_slope(angle, kappa, dimension), concentration)[:, None]
    noise = torch.randn_like(mean)
    tangent = normalize(noise - (noise * mean).sum(1, keepdim=True) * mean)
    return angle.cos() * mean + angle.sin() * tangent


def kl_from_uniform(concentration: Tensor, dimension: int) -> Tensor:
    """KL(vMF || uniform), as in Davidson et al., "Hyperspherical Variational Auto-Encoders"."""
    kappa = concentration.detach().cpu().double().numpy()
    cosine = _mean_cosine(kappa, dimension)
    value = kappa * cosine - _log_partition(kappa, dimension)
    slope = kappa * (1 - cosine**2) - (dimension - 1) * cosine
    return _with_slope(torch.from_numpy(value), torch.from_numpy(slope), concentration)


def _with_slope(value: Tensor, slope: Tensor, variable: Tensor) -> Tensor:
    """`value`, whose derivative by `variable` autograd will take to be `slope`."""
    return value.to(variable) + slope.to(variable) * (variable - variable.detach())


def _sample_angle(kappa: Tensor, dimension: int) -> Tensor:
    """The angle from the mean, by Wood's rejection sampler."""
    rank = dimension - 1
    b = rank / (2 * kappa + (4 * kappa**2 + rank**2).sqrt())
    peak = (1 - b) / (1 + b)
    half_rank = torch.tensor(rank / 2, dtype=torch.float64)
    beta = torch.distributions.Beta(half_rank, half_rank, validate_args=False)
    cosine = torch.zeros_like(kappa)
    waiting = kappa.isfinite()  # A diverged model would never be accepted.
    while waiting.any():
        z = beta.sample((_PROPOSALS, len(kappa)))
        proposal = (1 - (1 + b) * z) / (1 - (1 - b) * z)
        log_ratio = kappa * (proposal - peak) + rank * ((1 - peak * proposal) / (1 - peak**2)).log()
        accepted, which = (log_ratio >= torch.rand_like(z).log()).max(0)
        cosine = torch.where(waiting & accepted, proposal.gather(0, which[None])[0], cosine)
        waiting &= ~accepted
    return cosine.clamp(-1 + 1e-15, 1 - 1e-15).acos()


def _angle_slope(angle: Tensor, kappa: Tensor, dimension: int) -> Tensor:
    """How the angle moves with κ at a fixed quantile: -(dF/dκ) / f, integrated numerically.

    This is the method of Figurnov et al., "Implicit Reparameterization Gradients". Differentiating
    the accepted proposal instead would be biased, most of all in few dimensions.
    """
    angle, kappa = angle[:, None], kappa[:, None]
    below = angle * _NODES
    log_density_ratio = kappa * (below.cos() - angle.cos())
    log_density_ratio += (dimension - 2) * (below.sin() / angle.sin()).log()
    score = below.cos() - torch.from_numpy(_mean_cosine(kappa.numpy(), dimension))
    return -(angle * score * log_density_ratio.exp()) @ _NODE_WEIGHTS


def _mean_cosine(kappa: Floats, dimension: int) -> Floats:
    ratio = _log_partition(kappa, dimension + 2) - _log_partition(kappa, dimension)
    cosine: Floats = kappa / dimension * np.exp(ratio)
    return cosine


def _log_partition(kappa: Floats, dimension: int) -> Floats:
    """The log of the mean of exp(κ cos angle) over the sphere."""
    order = dimension / 2 - 1
    bessel = special.ive(order, kappa)
    # The Bessel function underflows for a small κ in many dimensions, where its series is safe.
    tiny = bessel < 1e-280
    result: Floats = np.log(np.where(tiny, 1, bessel)) + kappa
    result += special.gammaln(order + 1) - order * np.log(kappa / 2)
    result[tiny] = np.log(special.hyp0f1(order + 1, kappa[tiny] ** 2 / 4))
    return result
