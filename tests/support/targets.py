"""GPUs that are not at hand, each described by how it differs from WebGPU's baseline."""

_EXACT = dict.fromkeys(
    ["unpacks_halves", "packs_halves", "keeps_special_values", "exp_saturates", "divides_f32"], True
)
_VULKAN = {
    "page_bytes": 1 << 30,
    "bindings": 27,
    "walks_uniforms": False,
    "component_stores": True,
    **_EXACT,
}
_DESKTOP = {
    **_VULKAN,
    "page_bytes": 1 << 31,
    "bindings": 32,
    "workgroup_bytes": 48 << 10,
    "subgroup_size": 32,
    "float_atomics": True,
}
#: NVIDIA's: the row and column that each bit of a lane's and of an element's number adds.
_LAYOUT = {
    "lanes": [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0], [0, 0]],
    "elements": [[0, 1], [0, 8], [8, 0], [0, 0]],
}


def _cores(shape, least_subgroup, subgroup, **extras):
    sizes = {"least_subgroup": least_subgroup, "subgroup": subgroup}
    return {"tensor_cores": {"shape": shape, "fragment": 16, **sizes, **extras}}


_NVIDIA = {"bfloat16": True, "rounds_bfloat16": True}
#: Those of other vendors, whose schedules a software driver can be made to run.
OTHER_VENDORS = {
    # An M-series Pro on Metal, with its fast math.
    "apple_m": {
        **_VULKAN,
        **dict.fromkeys(
            ["component_stores", "keeps_special_values", "exp_saturates", "divides_f32"], False
        ),
        "workgroup_bytes": 32 << 10,
        "subgroup_size": 32,
        "float_atomics": True,
        "busy_threads": 16 * 512,
        "registers": 128,
        **_cores([8, 8, 8], 32, 32, float32=True, needs_scalars=True),
    },
    # A Radeon RX 7800 XT on Mesa.
    "rdna3": {
        **_VULKAN,
        "workgroup_bytes": 64 << 10,
        "subgroup_size": 32,
        "float_atomics": True,
        "busy_threads": 30 * 512,
        **_cores([16, 16, 16], 32, 64),
    },
    # An Arc B570.
    "intel_arc": {
        **_VULKAN,
        "workgroup_bytes": 32 << 10,
        "subgroup_size": 16,
        "float_atomics": True,
        "busy_threads": 32 * 512,
        "registers": 128,
        "memory_slowness": 2,
        **_cores([8, 16, 16], 16, 32),
    },
    # A laptop's, on Direct3D 12, at the least workgroup memory that WebGPU allows.
    "small_integrated": {
        **_VULKAN,
        "component_stores": False,
        "subgroup_size": 8,
        "busy_threads": 4 * 512,
        "registers": 128,
        "memory_slowness": 2,
        "longest_work": 1 << 35,
    },
}
TARGETS = {
    "baseline": {},
    "subgroups": _DESKTOP,
    "opaque_fragments": {**_DESKTOP, **_cores([16] * 3, 32, 32, **_NVIDIA)},
    "tensor_cores": {
        **_DESKTOP,
        **_cores([16] * 3, 32, 32, **_NVIDIA, layouts={"accumulator": _LAYOUT, "a": _LAYOUT}),
    },
    **OTHER_VENDORS,
}
