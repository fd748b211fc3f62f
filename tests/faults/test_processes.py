"""Forked children of a process that has opened the GPU."""

import os

import pytest

from support.helpers import succeeds


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_forked_workers_load_data_and_are_told_to_spawn():
    succeeds(
        """
        import gc, multiprocessing, pytest, torch, torch_webgpu
        torch_webgpu.enable_device()
        model, x = torch.nn.Linear(4, 2).requires_grad_(False), torch.randn(6, 4)
        compiled = torch.compile(model, backend="webgpu", fullgraph=True)
        compiled(x[:2])
        on_device = x.to("webgpu")

        loader = torch.utils.data.DataLoader(x, 2, num_workers=2, multiprocessing_context="fork")
        torch.testing.assert_close(torch.cat([compiled(batch) for batch in loader]), model(x))

        def child():
            global on_device
            for use in lambda: compiled(x[:2]), on_device.cpu, torch_webgpu.adapters:
                with pytest.raises(RuntimeError, match="forked.*Fix:.*spawn"):
                    use()
            # Freeing what it inherited must not reach the parent's driver.
            del on_device, use
            torch_webgpu.invalidate()
            torch.compiler.reset()
            gc.collect()

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        assert process.exitcode == 0
        assert torch.equal(on_device.cpu(), x)
        torch.testing.assert_close(compiled(x[:2]), model(x[:2]))
        """
    )
