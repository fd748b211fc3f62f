"""`torch.accelerator`, which would ask the device for a C++ allocator and generator."""

from .._torch.dtypes import DTYPE_NAMES
from .._torch.patching import answer_for_accelerator
from .._torch.seeds import device_generator
from . import module


def install() -> None:
    answer_for_accelerator(
        emptyCache=module.empty_cache,
        getDefaultGenerator=lambda index: device_generator,
        getDeviceCapability=lambda index: {"supported_dtypes": set(DTYPE_NAMES)},
        getDeviceStats=module.memory_stats_as_nested_dict,
        getMemoryInfo=module.mem_get_info,
        isAllocatorInitialized=module.is_initialized,
        resetAccumulatedStats=module.reset_accumulated_memory_stats,
        resetPeakStats=module.reset_peak_memory_stats,
        setDeviceIndex=module.set_device,
        synchronizeDevice=module.synchronize,
    )
