"""Ops that compile, and that reach the device in another form than the compiler."""

import pytest
import torch

from support import judging
from support.on_device import DEVICE, check_on_device


@pytest.mark.parametrize(("shape", "dim"), [((3, 2, 4), 0), ((3, 2, 4), 2), ((3, 4), 1)])
def test_weight_norm_has_gradients(shape, dim):
    def gradients(*leaves):
        leaves = [each.detach().requires_grad_() for each in leaves]
        return judging.gradients(torch._weight_norm(*leaves, dim), leaves)

    lengths = torch.rand([size if n == dim else 1 for n, size in enumerate(shape)])
    check_on_device(gradients, torch.randn(shape), lengths, terms=16, ulps=16)


@pytest.mark.parametrize("op", [torch.cummax, torch.cummin])
def test_a_running_extreme_takes_out(op):
    check_on_device(
        lambda x: op(x, 1, out=(x.new_empty(0), x.new_empty(0).long())), torch.randn(3, 5)
    )


def test_a_multivariate_normal():
    def facts(mean, factor, x):
        leaves = [each.detach().requires_grad_() for each in (mean, factor)]
        spread = leaves[1] @ leaves[1].T + torch.eye(3, device=x.device)
        normal = torch.distributions.MultivariateNormal(leaves[0], spread)
        results = normal.log_prob(x), normal.entropy(), normal.precision_matrix
        return results, judging.gradients(results, leaves)

    check_on_device(facts, torch.randn(3), torch.randn(3, 3), torch.randn(5, 3), terms=16, ulps=64)


def test_draws_of_a_multivariate_normal_have_its_covariance():
    spread, count = torch.tensor([[2.0, -1], [-1, 1]]), 10_000
    normal = torch.distributions.MultivariateNormal(torch.ones(2).to(DEVICE), spread.to(DEVICE))
    # Five standard errors of the larger variance.
    allowed = 5 * 2 * (2 / count) ** 0.5
    torch.testing.assert_close(normal.sample((count,)).T.cov().cpu(), spread, rtol=0, atol=allowed)


@pytest.mark.parametrize("shape", [(3, 5), (6, 2, 2)])
def test_orthogonal_initial_weights(shape):
    weight = torch.nn.init.orthogonal_(torch.empty(shape, device=DEVICE), gain=2).cpu().flatten(1)
    values = torch.linalg.svdvals(weight)
    torch.testing.assert_close(values, torch.full_like(values, 2))
