"""What other platforms do to submits and timestamps, injected on this one."""

from support.helpers import succeeds


def test_a_submit_that_fails_without_a_word_loses_the_device():
    succeeds(
        """
        import pytest, torch, torch_webgpu
        from torch_webgpu._native import lose_submit
        torch_webgpu.enable_device()
        for submits_between in (0, 3):
            x = torch.ones(3 << 20, device="webgpu")
            assert x.cpu().sum() == 3 << 20
            x += 1
            lose_submit()
            for _ in range(submits_between):
                x += 1
                torch.webgpu.Event().record()
            target = torch.zeros(3 << 20)
            with pytest.raises(RuntimeError, match="GPU was lost.*Fix:"):
                target.copy_(x)
            assert not target.any()
        """,
        _TORCH_WEBGPU_INJECT="silent-failures",
    )


def test_the_host_does_the_timing_where_timestamps_are_zero():
    succeeds(
        """
        import torch, torch_webgpu
        from torch_webgpu import _native
        assert not _native.has_timestamps()
        x = torch.randn(256, 256)
        report = torch_webgpu.explain(lambda x: (x @ x).relu(), x)
        assert report.kernels and all(kernel.seconds > 0 for kernel in report.kernels)
        assert _native.kernels_tuned() == 0

        torch_webgpu.enable_device()
        x, (start, end) = x.to("webgpu"), [torch.webgpu.Event(enable_timing=True) for _ in "ab"]
        start.record()
        x @ x
        end.record()
        assert start.elapsed_time(end) == -end.elapsed_time(start) > 0
        """,
        _TORCH_WEBGPU_INJECT="zero-timestamps",
        TORCH_WEBGPU_AUTOTUNE="1",
    )
