"""What can be compared of matrix results, whose signs and order are not unique."""

import torch


def _svd(u, values, vh):
    if not u.any():  # `torch.svd` gives zeros if it is asked for no vectors.
        return u, values, vh
    rank = values.shape[-1]
    product = u[..., :rank] * values[..., None, :] @ vh[..., :rank, :]
    return product, values, u.detach().mH @ u.detach(), vh.detach() @ vh.detach().mH


def _eigh(values, vectors):
    return values, vectors * values[..., None, :] @ vectors.mH, (vectors.mH @ vectors).detach()


def _in_order(values):
    """Along a line on which a conjugate pair is apart."""
    return values.gather(-1, (values.real + values.imag * 0.37).argsort())


def _eig(values, vectors):
    product = torch.linalg.solve(vectors, vectors * values[..., None, :], left=False)
    return _in_order(values), product, torch.linalg.vector_norm(vectors.detach(), dim=-2)


def _normwise(result):
    """Eager's own error in each element is in proportion to the matrix's largest."""
    # A half is compared element by element with the float32 answer, which may overflow it.
    if result.numel() == 0 or result.element_size() == 2:
        return result
    largest = result.detach().abs().amax((-2, -1), keepdim=True)
    return result / largest, largest


_UNIQUE = {
    "matrix_exp": _normwise,
    "svd": lambda result: _svd(result[0], result[1], result[2].mH),
    "linalg.svd": lambda result: _svd(*result),
    "linalg.eigh": lambda result: _eigh(*result),
    "linalg.eig": lambda result: _eig(*result),
    "linalg.eigvals": _in_order,
}


def judged(name, function):
    """`function`, followed by the step that leaves what can be compared."""
    unique = _UNIQUE.get(name)
    return (lambda *args, **kwargs: unique(function(*args, **kwargs))) if unique else function
