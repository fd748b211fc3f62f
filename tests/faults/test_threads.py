"""Several threads at once, and Ctrl-C."""

from concurrent.futures import ThreadPoolExecutor

import torch

from support.helpers import compile_whole, succeeds, whole


class Scaled(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(whole(width, 16), requires_grad=False)
        self.table = torch.nn.Parameter(whole(50, 16), requires_grad=False)

    def forward(self, ids):
        return (self.table[ids] @ self.weight.t()).relu().sum(0)


class Shifted(Scaled):
    def forward(self, ids):
        return super().forward(ids) + 1


def test_eight_threads_share_one_model_and_have_their_own():
    models = [Scaled(8), Scaled(8), Scaled(8), Shifted(24)]
    compiled = [compile_whole(model, dynamic=True) for model in models]

    # Dynamo would compile once for each thread that arrives first, and reach its limit.
    compiled[0](torch.arange(5))
    if torch.__version__ < "2.12":
        # There a trace in one thread makes Dynamo refuse the calls of all others.
        compiled[-1](torch.arange(5))

    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for step in range(40):
            ids = torch.randint(50, (2 + (seed + step) % 9,), generator=generator)
            for which in 0, seed % len(models):
                assert torch.equal(compiled[which](ids), models[which](ids))
            # A fault belongs to the call that made it.
            if seed == 0:
                try:
                    compiled[0](ids + 50)
                except IndexError:
                    continue
                raise AssertionError("no IndexError")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_ctrl_c_ends_a_long_call_and_the_next_one_works():
    succeeds(
        """
        import signal, threading, pytest, torch, torch_webgpu
        def chain(x, weight):
            for _ in range(24):
                x = x @ weight
            return x

        side = 256 if torch_webgpu.adapters()[0]["software"] else 8192
        x, weight = torch.randint(9, (side, side)).float(), torch.eye(side)
        compiled = torch.compile(chain, backend="webgpu", fullgraph=True)
        assert torch.equal(compiled(x, weight), x)

        def interrupt():
            while torch_webgpu.stats()["submits"] < before["submits"] + 3:
                pass
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        before = torch_webgpu.stats()
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            compiled(x, weight)
        assert torch.equal(compiled(x + 1, weight), x + 1)
        """
    )
