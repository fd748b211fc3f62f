//! Small jobs that a device runs when it opens, to show what it does where no specification says.
//!
//! Their findings are kept on disk for each driver, so that later processes start without them.

mod division;
mod fragment_layouts;
mod halves;
mod programs;
pub(super) mod self_test;
mod size;
mod special_values;
mod speed;
mod subgroups;
mod tensor_cores;
mod trial;
pub(super) mod unified_memory;

use serde::{Deserialize, Serialize};

use super::{DiskCache, Error, Gpu, Settings};
use crate::target::{Target, TensorCores};
use tensor_cores::Extras;
use trial::all_pass;

const FILE: &str = "probes";
/// Metal names no driver, but that changes only with the system's version.
const MACOS_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Findings {
    keeps_special_values: bool,
    exp_saturates: bool,
    divides_f32: bool,
    divides_f64: bool,
    unpacks_halves: bool,
    packs_halves: bool,
    has_subgroups: bool,
    tensor_cores: Option<Extras>,
}

/// The target that the adapter claims, less what it gets wrong, and with what it gets right.
/// `multiprocessors` is the driver's own count.
pub(super) fn proven(
    gpu: &Gpu,
    settings: &Settings,
    multiprocessors: Option<u32>,
) -> Result<Target, Error> {
    let system = cfg!(target_os = "macos").then(|| std::fs::read(MACOS_VERSION).ok()).flatten();
    let plain = plain(&gpu.target);
    let owner = (&gpu.summary, &system, &plain, gpu.takes_spirv(), &settings.injected);
    let disk = DiskCache::new(settings.cache_folder.as_deref(), owner);
    let sized = size::sized(gpu, settings, &disk, multiprocessors)?;
    let longest_work =
        speed::longest_work(gpu, settings, &disk)? / u64::from(sized.memory_slowness);
    let claimed = Target {
        longest_work: settings.longest_work.map_or(longest_work, |forced| forced.max(4)),
        ..sized
    };
    if settings.baseline {
        return Ok(claimed);
    }
    // An update of a driver without a name would go unnoticed.
    let disk = Some(disk).filter(|_| !gpu.summary.driver.is_empty() || system.is_some());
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
    let Target { page_bytes, longest_work, registers, detects_overruns, .. } = Target::BASELINE;
    // An injected overrun is ours, not the adapter's, and nothing would catch it here.
    let defect = target.defect.filter(|defect| !defect.is_overrun());
    Target { page_bytes, longest_work, registers, detects_overruns, defect, ..target.clone() }
}

impl Findings {
    fn of(gpu: &Gpu, claimed: &Target, settings: &Settings) -> Result<Self, Error> {
        // Each trial rests on nothing else that is still in doubt.
        let plain = Target { subgroup_size: None, tensor_cores: None, ..claimed.clone() };
        let trusting = Target { divides_f32: true, divides_f64: true, ..plain.clone() };
        let [
            special,
            saturates,
            divides_f32,
            divides_f64,
            unpacks_halves,
            packs_halves,
            has_subgroups,
        ] = all_pass(
            gpu,
            [
                special_values::trials(&Target { keeps_special_values: true, ..plain })?,
                vec![special_values::saturation(&trusting)?],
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
            exp_saturates: special && saturates,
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
        let with_extras = |(cores, extras): (TensorCores, Extras)| {
            let Extras { bfloat16, rounds_bfloat16, float32, layouts } = extras;
            TensorCores { bfloat16, rounds_bfloat16, float32, layouts, ..cores }
        };
        Target {
            keeps_special_values: self.keeps_special_values,
            exp_saturates: self.exp_saturates,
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
