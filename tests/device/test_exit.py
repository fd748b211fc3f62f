"""Tensors can be used until the interpreter is gone."""

from support.processes import run_fresh_python


def test_in_exit_handlers_of_any_order_and_in_destructors():
    script = """
        import atexit
        atexit.register(lambda: report("first"))
        import torch, torch_webgpu
        torch_webgpu.enable_device()
        atexit.register(lambda: report("last"))
        losses = torch.arange(6.0).to("webgpu")

        def report(when, losses=losses, stack=torch.stack):
            losses[1::2].mul_(2 if when == "first" else 1.0)
            part = stack(losses.unbind()).sum() if when == "del" else losses[:2].max()
            print(when, losses[3].item(), losses[4:].tolist(), f"{part.item():.0f}", flush=True)

        class Log:
            def __del__(self, report=report):
                report("del")

        log = Log()
    """
    finished = run_fresh_python("-W", "ignore", "-c", script)
    assert finished.stdout.splitlines() == [
        "last 3.0 [4.0, 5.0] 1",
        "first 6.0 [4.0, 10.0] 2",
        "del 6.0 [4.0, 10.0] 24",
    ], finished.stderr
    assert finished.returncode == 0
