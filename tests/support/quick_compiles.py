"""Importing this spares each compile a measurement that only PyTorch's logs read.

Dynamo times every new set of guards, after it has flushed the CPU's caches.
"""

import torch._dynamo.guards

torch._dynamo.guards.profile_guard_manager = lambda *_: 0.0
