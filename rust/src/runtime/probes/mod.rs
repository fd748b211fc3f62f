//! Small jobs that a device runs when it opens, to show what it does where no specification says.
//!
//! Their findings are kept on disk for each driver, so that later processes start without them.

mod division;
mod fragment_layouts;
mod halves;
mod programs;
pub(super) mod self_test;
mod special_values;
mod speed;
mod subgroups;
mod tensor_cores;
mod trial;

use serde::{Deserialize, Serialize};

use super::{DiskCache, Error, Gpu, Settings};
use crate::target::{Target, TensorCores};
use tensor_cores::Extras;
use trial::all_pass;

const FILE: &str = "probes";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Findings {
    keeps_special_values: bool,
    divides_f32: bool,
    divides_f64: bool,
    unpacks_halves: bool,
    packs_halves: bool,
    has_subgroups: bool,
    tensor_cores: Option<Extras>,
}

/// The target that the adapter claims, less what it gets wrong, and with what it gets right.
pub(super) fn proven(gpu: &Gpu, settings: &Settings) -> Result<Target, Error> {
    let plain = plain(&gpu.target);
    let owner = (&gpu.summary, &plain, gpu.takes_spirv(), &settings.injected);
    let disk = DiskCache::new(settings.cache_folder.as_deref(), owner);
    let longest_work = speed::longest_work(gpu, settings, &disk)?;
    let claimed = Target { longest_work, ..gpu.target.clone() };
    if settings.baseline {
        return Ok(claimed);
    }
    // Metal names no driver, so an update would go unnoticed. It keeps compiled shaders itself.
    let disk = Some(disk).filter(|_| !gpu.summary.driver.is_empty());
    let known = disk.as_ref().and_then(|disk| serde_json::from_slice(&disk.read(FILE)?).ok());
    if let Some(findings) = known {
        return Ok(Findings::applied_to(&findings, &claimed));
    }
    let findings = Findings::of(gpu, &plain, settings)?;
    if let Some(disk) = disk {
        disk.write(FILE, &serde_json::to_vec(&findings).unwrap_or_default());
    }
    Ok(findings.applied_to(&claimed))
}

/// Whatever tests have changed, a probe is one plain dispatch.
fn plain(target: &Target) -> Target {
    let Target { page_bytes, longest_work, detects_overruns, .. } = Target::BASELINE;
    // An injected overrun is ours, not the adapter's, and nothing would catch it here.
    let defect = target.defect.filter(|defect| !defect.is_overrun());
    Target { page_bytes, longest_work, detects_overruns, defect, ..target.clone() }
}

impl Findings {
    fn of(gpu: &Gpu, claimed: &Target, settings: &Settings) -> Result<Self, Error> {
        // Each trial rests on nothing else that is still in doubt.
        let plain = Target { subgroup_size: None, tensor_cores: None, ..claimed.clone() };
        let trusting = Target { divides_f32: true, divides_f64: true, ..plain.clone() };
        let [special, divides_f32, divides_f64, unpacks_halves, packs_halves, has_subgroups] =
            all_pass(
                gpu,
                [
                    special_values::trials(&Target { keeps_special_values: true, ..plain })?,
                    vec![division::in_f32(&trusting)?],
                    claimed
                        .float64
                        .then(|| division::in_f64(&trusting))
                        .into_iter()
                        .collect::<Result<_, _>>()?,
                    vec![halves::widening()],
                    vec![halves::narrowing()],
                    subgroups::lanes(claimed),
                ],
            )?;
        // Metal's compiler is known to use fast math, so it might fold in a kernel what it left here.
        let special = special && gpu.summary.backend != wgpu::Backend::Metal.to_str();
        let mut findings = Self {
            keeps_special_values: special,
            divides_f32,
            divides_f64,
            unpacks_halves,
            packs_halves,
            has_subgroups,
            tensor_cores: None,
        };
        // Kernels with wrongly numbered threads would leave their arrays, so these come second.
        let so_far = findings.applied_to(claimed);
        let alone = Target { subgroup_size: None, ..so_far.clone() };
        let [is_usable, shuffles] = all_pass(
            gpu,
            [
                if special { Vec::new() } else { special_values::trials(&alone)? },
                subgroups::sums(&so_far)?,
            ],
        )?;
        if !is_usable {
            let name = &gpu.summary.name;
            return Err(Error::device(format!("{name} gets NaN or infinity wrong.")));
        }
        findings.has_subgroups &= shuffles;
        if findings.has_subgroups && findings.unpacks_halves {
            let target = Target { tensor_cores: claimed.tensor_cores, ..so_far };
            findings.tensor_cores = tensor_cores::proven(gpu, &target, settings)?;
        }
        Ok(findings)
    }

    fn applied_to(&self, claimed: &Target) -> Target {
        let with_extras =
            |(cores, Extras { bfloat16, rounds_bfloat16, layouts }): (TensorCores, Extras)| {
                TensorCores { bfloat16, rounds_bfloat16, layouts, ..cores }
            };
        Target {
            keeps_special_values: self.keeps_special_values,
            divides_f32: self.divides_f32,
            divides_f64: self.divides_f64,
            unpacks_halves: self.unpacks_halves,
            packs_halves: self.packs_halves,
            subgroup_size: claimed.subgroup_size.filter(|_| self.has_subgroups),
            tensor_cores: claimed.tensor_cores.zip(self.tensor_cores).map(with_extras),
            ..claimed.clone()
        }
    }
}
