"""The paths for an integrated GPU, on an adapter whose memory is the host's."""

import pytest

import torch_webgpu
from support.helpers import succeeds


@pytest.fixture(autouse=True)
def has_unified_memory():
    adapter = next(each for each in torch_webgpu.adapters() if each["selected"])
    if adapter["device_type"] != "cpu" or "llvmpipe" not in adapter["name"]:
        pytest.skip("needs Mesa's software driver")
    if adapter["backend"] != "vulkan":
        pytest.skip("needs Vulkan")


UNIFIED = {"_TORCH_WEBGPU_INJECT": "unified-memory", "TORCH_WEBGPU_LIMITS": "adapter"}


def test_transfers_are_staged_only_behind_queued_work():
    succeeds(
        """
        import pytest, torch, torch_webgpu
        from torch_webgpu import _native
        torch_webgpu.enable_device()
        _native.open_adapter()
        host, at_first = torch.arange(3001.0), _native.bytes_staged()
        x = host.to("webgpu")
        y = x + x
        assert torch.equal(y.cpu(), 2 * host) and _native.bytes_staged() == at_first

        # The sum has yet to read what this replaces.
        y = x + x
        x.copy_(-host)
        assert _native.bytes_staged() == at_first + host.nbytes
        assert torch.equal(y.cpu(), 2 * host) and torch.equal(x.cpu(), -host)

        _native.lose_device()
        with pytest.raises(RuntimeError, match="GPU was lost"):
            x.copy_(host).cpu()
        """,
        **UNIFIED,
        _TORCH_WEBGPU_PAGE_BYTES="4096",
    )


@pytest.mark.slow
def test_a_weight_from_a_file_is_held_once_until_it_changes(tmp_path):
    succeeds(
        f"""
        import gc, weakref, torch, torch_webgpu
        from torch_webgpu._torch import memory
        snapshots, take = [], memory.snapshot
        def noted(tensor):
            snapshots.append(weakref.ref(snapshot := take(tensor)))
            return snapshot
        memory.snapshot = noted

        torch.set_grad_enabled(False)
        table = torch.nn.Embedding(1024, 512)
        ids, expected = torch.tensor([0, 1023]), table.weight[[0, 1023]]
        torch.save(table.state_dict(), path := {str(tmp_path / "table.pt")!r})
        table.load_state_dict(torch.load(path, mmap=True), assign=True)
        compiled = torch.compile(table, backend="webgpu", fullgraph=True)
        for _ in range(2):
            assert torch.equal(compiled(ids), expected)
            stats = torch_webgpu.stats()
            assert stats["bytes_uploaded"] + stats["bytes_allocated"] < table.weight.nbytes / 8

        table.weight.neg_()
        address = table.weight.data_ptr()
        assert torch.equal(compiled(ids), -expected)
        table.weight.neg_()
        assert torch.equal(compiled(ids), expected) and table.weight.data_ptr() == address
        assert [each() for each in snapshots] == [None]
        """,
        **UNIFIED,
    )
