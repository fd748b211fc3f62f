"""Running out of GPU memory, and the bounds on what is kept."""

import pytest

from support.helpers import run_python, succeeds


def test_out_of_memory_trims_the_pool_raises_and_recovers():
    succeeds(
        """
        import pytest, torch, torch_webgpu
        held = lambda: torch_webgpu.stats()["bytes_allocated"]
        double = torch.compile(lambda x: x * 2, backend="webgpu", fullgraph=True, dynamic=True)
        def works(mebibytes):
            x = torch.rand(mebibytes << 18)
            assert torch.equal(double(x), x * 2) and held() <= 24 << 20

        # Each fits only once the buffers of the one before are freed.
        for mebibytes in (8, 10, 11):
            works(mebibytes)
        with pytest.raises(torch.OutOfMemoryError, match=r"16777216 more bytes.*25165824.*Fix:"):
            works(16)
        works(2)

        torch_webgpu._native.empty_cache()
        model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(8)])
        with pytest.raises(torch.OutOfMemoryError) as caught, torch.no_grad():
            torch.compile(model, backend="webgpu", fullgraph=True)(torch.ones(1, 1024))
        assert held() == 0
        # Each half fits, but not beside the other.
        halves = [torch.compile(half, backend="webgpu") for half in (model[:4], model[4:])]
        with torch.no_grad():
            x = torch.ones(1, 1024)
            torch.testing.assert_close(halves[1](halves[0](x)), model(x))
        torch_webgpu.invalidate()

        torch_webgpu.enable_device()
        kept = torch.ones(5 << 20, device="webgpu")
        with pytest.raises(torch.OutOfMemoryError):
            kept + 1
        assert kept.add_(1)[-3:].tolist() == [2, 2, 2]
        del kept
        assert torch.ones(5 << 20, device="webgpu").sum().item() == 5 << 20
        """,
        TORCH_WEBGPU_MEMORY_LIMIT=" 24 mIb ",
    )


@pytest.mark.parametrize(
    ("variable", "value", "valid"),
    [
        ("TORCH_WEBGPU_MEMORY_LIMIT", "12", "KiB, MiB and GiB"),
        ("TORCH_WEBGPU_AUTOTUNE", "maybe", "1 or 0"),
    ],
)
def test_a_mistyped_setting_names_the_valid_ones(variable, value, valid):
    finished = run_python("-m", "torch_webgpu", **{variable: value})
    assert finished.returncode == 1
    assert variable in finished.stdout + finished.stderr
    assert valid in finished.stdout + finished.stderr
