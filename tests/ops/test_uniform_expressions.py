"""Long expressions that read no tensor, on which Mesa's shader compiler can take for ever.

A hang there cannot be interrupted, so these run in a process that ends itself.
"""

from support.helpers import succeeds


def test_single_draws_and_chains_of_numbers_end():
    succeeds(
        """
        import faulthandler, torch, torch_webgpu
        faulthandler.dump_traceback_later(300, exit=True)
        torch_webgpu.enable_device()

        def draws(device=None):
            return [
                torch.randint(1000, (1,), device=device),
                torch.randint(2**40, (), device=device) % 1000,
                torch.randint(1000, (4,), device=device),
                torch.rand(1, device=device) * 1000,
                torch.randn((), device=device).abs().pow(1.5) % 1000,
                torch.randint(10, (1,), device=device).expand(300).cumsum(0) % 1000,
            ]

        def chain(x, number):
            value = torch.full((), number) + x.shape[0]
            for _ in range(40):
                value = (value ^ (value >> 3)) + value
            return x + value % 7

        compiled = lambda fn: torch.compile(fn, backend="webgpu", fullgraph=True, dynamic=True)
        for drawn in (*compiled(draws)(), *draws("webgpu")):
            assert 0 <= drawn.cpu().min() and drawn.cpu().max() < 1000
        x = torch.arange(5)
        assert torch.equal(compiled(chain)(x, 12345), chain(x, 12345))
        """
    )
