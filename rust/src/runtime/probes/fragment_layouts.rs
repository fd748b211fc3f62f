//! Finds out which lane holds which element of a fragment. Vulkan leaves that to the driver.

use super::programs::numbers;
use super::trial::{Job, results};
use crate::runtime::pipelines::writing_one_buffer;
use crate::runtime::{Error, Gpu};
use crate::target::{FragmentLayout, FragmentLayouts, TensorCores};

/// The layouts, if they have the form that kernels can use, and are the same in every dtype.
pub fn find(gpu: &Gpu, cores: TensorCores) -> Result<Option<FragmentLayouts>, Error> {
    let area = cores.fragment.pow(2) as usize;
    let dtypes = if cores.bfloat16 { [false, true].as_slice() } else { &[false] };
    let job = |bfloat16: &bool| {
        let marker = if *bfloat16 { "// bfloat16\n" } else { "" };
        Job::of_shader(writing_one_buffer(marker.to_owned() + &wgsl(cores)), 1, 2 * 4 * area)
    };
    let jobs: Vec<_> = dtypes.iter().map(job).collect();
    let layouts = |bytes: &Option<Vec<u8>>| {
        let holders = numbers::<f32>(bytes.as_ref()?);
        let holders: Vec<u32> = holders.into_iter().map(|holder| holder as u32).collect();
        let [accumulator, a] =
            [&holders[..area], &holders[area..]].map(|each| FragmentLayout::fit(each, cores));
        Some(FragmentLayouts { accumulator: accumulator?, a: a? })
    };
    let found: Vec<_> =
        results(gpu, &jobs.iter().collect::<Vec<_>>())?.iter().map(layouts).collect();
    Ok(found[0].filter(|_| found.iter().all(|each| *each == found[0])))
}

/// A fragment has at most 256 elements, so the number of a holder is exact in bfloat16 too.
fn wgsl(cores: TensorCores) -> String {
    let (side, elements) = (cores.fragment, cores.elements_per_lane());
    let set = |element| {
        let holder = format!("f32(lane * {elements}u + {element}u)");
        format!(
            "set_accumulator_element(&accumulator, {element}u, {holder}); \
             set_a_element(&a, {element}u, f16({holder}));\n"
        )
    };
    include_str!("fragment_layouts.wgsl")
        .replace("SET_ELEMENTS", &(0..elements).map(set).collect::<String>())
        .replace("FRAGMENT", &format!("coop_mat{side}x{side}"))
        .replace("SIDE", &format!("{side}u"))
        .replace("LANES", &format!("{}u", cores.subgroup))
}
