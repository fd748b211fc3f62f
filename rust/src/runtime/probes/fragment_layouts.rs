//! Finds out which lane holds which element of a fragment. Vulkan leaves that to the driver.

use super::programs::numbers;
use super::trial::{Job, results};
use crate::runtime::{Error, Gpu};
use crate::shader::probes;
use crate::target::{FragmentLayout, FragmentLayouts, TensorCores};

/// The layouts, if they have the form that kernels can use, and are the same in every dtype.
pub fn find(gpu: &Gpu, cores: TensorCores) -> Result<Option<FragmentLayouts>, Error> {
    let area = cores.fragment.pow(2) as usize;
    let dtypes = if cores.bfloat16 { [false, true].as_slice() } else { &[false] };
    let job = |bfloat16: &bool| {
        Job::of_shader(probes::fragment_layouts(cores, *bfloat16), 1, 2 * 4 * area)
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
