"""The device is destroyed under a running program, as by a driver's reset."""

from support.helpers import succeeds


def test_cpu_models_recover_and_lost_tensors_say_so():
    succeeds(
        """
        import pytest, torch, torch_webgpu
        from torch_webgpu._native import lose_device
        lost = lambda: pytest.raises(RuntimeError, match="GPU was lost.*Fix:")

        class Model(torch.nn.Linear):
            def forward(self, x):
                return x @ (self.weight * 2).t() + self.bias

        model, x = Model(5, 3), torch.randn(2, 5)
        compiled = torch.compile(model, backend="webgpu", fullgraph=True)
        with torch.no_grad():
            for _ in range(3):
                torch.testing.assert_close(compiled(x), model(x))
                lose_device()

        saved = torch.compile(lambda x: x.exp().sum(1).sin(), backend="webgpu")(x.requires_grad_())
        lose_device()
        with lost():
            saved.sum().backward()

        torch_webgpu.enable_device()
        finished = torch.ones(4, device="webgpu") * 3
        torch.webgpu.synchronize()
        queued, event = finished + 1, torch.webgpu.Event()
        lose_device()
        uses = (queued.cpu, finished.tolist, lambda: finished * 2, lambda: finished.copy_(x[0, :4]))
        for use in uses:
            with lost():
                use()
        assert (torch.ones(4, device="webgpu") * 3).tolist() == [3] * 4
        """
    )


def test_work_that_went_down_with_a_refused_submit_is_not_read_as_done():
    succeeds(
        """
        import pytest, torch, torch_webgpu
        from torch_webgpu._runtime.graph import CompiledGraph
        torch_webgpu.enable_device()
        x, y = torch.ones(4, device="webgpu"), torch.ones(4, device="webgpu")
        torch.webgpu.synchronize()
        # wgpu refuses a buffer that is both read and written, and all that was queued with it.
        CompiledGraph._separate = lambda *_: ()
        with pytest.raises(RuntimeError, match="The GPU failed"):
            y += 1
            x[:2].add_(x[2:])
            torch.webgpu.synchronize()
        with pytest.raises(RuntimeError, match="GPU was lost"):
            y.tolist()
        assert (torch.ones(2, device="webgpu") + 1).tolist() == [2, 2]
        """
    )
