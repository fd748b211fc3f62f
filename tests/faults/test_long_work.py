"""Work that would trip a watchdog runs in several submits."""

from support.helpers import succeeds


def test_one_long_kernel_of_each_family_is_split_across_submits():
    succeeds(
        """
        import torch, torch_webgpu
        from torch.nn.functional import scaled_dot_product_attention as attend
        x, y = (torch.randint(-3, 4, (301, 130)).float() for _ in range(2))
        for fn in (
            lambda x, y: x @ y.t(),
            lambda x, y: x * y + 1,
            lambda x, y: (x[:, None] - y[:9]).abs().sum(-1),
            lambda x, y: x.cumsum(1),
            lambda x, y: attend(*(each[None, None, :, :16] / 4 for each in (x, y, y))),
        ):
            before = torch_webgpu.stats()["submits"]
            result = torch.compile(fn, backend="webgpu", fullgraph=True, dynamic=False)(x, y)
            torch.testing.assert_close(result, fn(x, y))
            assert torch_webgpu.stats()["submits"] - before > 5
        """,
        _TORCH_WEBGPU_LONGEST_WORK="300000",
    )
