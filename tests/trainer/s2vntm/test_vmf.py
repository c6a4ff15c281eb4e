import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from topicserve_trainer.s2vntm import vmf

CASES = [(2, 0.5), (2, 40), (3, 0.01), (5, 3), (5, 2000), (21, 50), (200, 5), (200, 5000)]


def draw(dimension, kappa, count=10_000):
    torch.manual_seed(0)
    mean = torch.nn.functional.normalize(torch.randn(dimension, dtype=torch.float64), dim=0)
    mean = mean.repeat(count, 1).requires_grad_()
    concentration = torch.full((count,), kappa, dtype=torch.float64, requires_grad=True)
    return mean, concentration, vmf.sample(mean, concentration)


def log_area(dimension):
    return np.log(2) + dimension / 2 * np.log(np.pi) - special.gammaln(dimension / 2)


def mean_cosine(dimension, kappa):
    return special.ive(dimension / 2, kappa) / special.ive(dimension / 2 - 1, kappa)


def kl(dimension, kappa):
    return vmf.kl_from_uniform(torch.tensor([kappa], dtype=torch.float64), dimension).item()


@pytest.mark.parametrize(("dimension", "kappa"), CASES)
def test_samples_are_distributed_as_scipys(dimension, kappa):
    mean, _, samples = draw(dimension, kappa)
    mean, samples = mean[0].detach().numpy(), samples.detach().numpy()
    theirs = stats.vonmises_fisher(mean, kappa).rvs(len(samples), random_state=0)
    np.testing.assert_allclose(np.linalg.norm(samples, axis=1), 1)
    for direction in (mean, np.eye(dimension)[0]):
        assert stats.ks_2samp(samples @ direction, theirs @ direction).pvalue > 1e-3


@pytest.mark.parametrize(("dimension", "kappa"), CASES)
def test_sample_gradients_are_unbiased(dimension, kappa):
    # The expected sample is mean_cosine(κ) * mean, so both derivatives are known.
    mean, concentration, samples = draw(dimension, kappa)
    along = mean[0].detach()
    across = torch.eye(dimension, dtype=torch.float64)[0] - along[0] * along
    [by_kappa] = torch.autograd.grad((samples @ along).sum(), concentration, retain_graph=True)
    [by_mean] = torch.autograd.grad((samples @ across).sum(), mean)
    cosine = mean_cosine(dimension, kappa)
    for estimates, exact in [
        (by_kappa, 1 - cosine**2 - (dimension - 1) * cosine / kappa),
        (by_mean @ across / (across @ across), cosine),
    ]:
        assert estimates.mean().item() == pytest.approx(exact, abs=estimates.std().item() / 25)


@pytest.mark.parametrize(("dimension", "kappa"), CASES)
def test_kl_agrees_with_scipy_and_monte_carlo(dimension, kappa):
    mean, _, samples = draw(dimension, kappa)
    theirs = stats.vonmises_fisher(mean[0].detach().numpy(), kappa)
    assert kl(dimension, kappa) == pytest.approx(log_area(dimension) - theirs.entropy(), abs=1e-7)
    log_ratios = theirs.logpdf(samples.detach().numpy()) + log_area(dimension)
    assert kl(dimension, kappa) == pytest.approx(log_ratios.mean(), abs=log_ratios.std() / 25)


def test_kl_is_right_where_the_bessel_function_underflows():
    dimension, kappa = 1000, 20.0

    def moment(power, kappa):
        def density(w):
            return w**power * np.exp(kappa * w) * (1 - w * w) ** ((dimension - 3) / 2)

        return integrate.quad(density, -1, 1, points=[0])[0]

    partition = moment(0, kappa)
    exact = kappa * moment(1, kappa) / partition - np.log(partition / moment(0, 0))
    assert special.ive(dimension / 2, kappa) == 0
    assert kl(dimension, kappa) == pytest.approx(exact)


@pytest.mark.parametrize(("dimension", "kappa"), CASES)
def test_kl_gradient_matches_finite_differences(dimension, kappa):
    concentration = torch.tensor([kappa], dtype=torch.float64, requires_grad=True)
    vmf.kl_from_uniform(concentration, dimension).backward()
    rise = kl(dimension, kappa * 1.01) - kl(dimension, kappa * 0.99)
    assert concentration.grad.item() == pytest.approx(rise / (0.02 * kappa), rel=1e-3)
