//! Compiles shaders in parallel, once each: equal kernels of all programs share a pipeline.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::disk_cache::fingerprint;
use super::progress::Progress;
use super::{DiskCache, Error, Gpu, STATS};
use crate::plan::{Binding, Shader};

/// Past this many that no program holds, the oldest go. Dropping many at once fragments the heap.
const MOST_KEPT: usize = 128;
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// The order in which it was compiled.
    number: usize,
}

pub(super) struct Pipelines {
    compiled: HashMap<Shader, Arc<Pipeline>>,
    /// How many were ever compiled, and how many of them [`Pipelines::take_new`] has seen.
    count: usize,
    reported: usize,
    checked: bool,
    trimmed: Instant,
}

impl Pipelines {
    pub fn new(checked: bool) -> Self {
        Self { compiled: HashMap::new(), count: 0, reported: 0, checked, trimmed: Instant::now() }
    }

    /// The pipeline of each shader.
    pub fn get(
        &mut self,
        (gpu, disk): (&Gpu, &DiskCache),
        shaders: &[&Shader],
        since: Instant,
    ) -> Result<Vec<Arc<Pipeline>>, Error> {
        self.shrink();
        // A repeated layer's dispatches are one object, so most need not even be hashed.
        let distinct: HashMap<*const Shader, &Shader> =
            shaders.iter().map(|s| (std::ptr::from_ref(*s), *s)).collect();
        let missing: HashSet<&Shader> =
            distinct.values().copied().filter(|s| !self.compiled.contains_key(s)).collect();
        if !missing.is_empty() {
            let progress = Progress::new("compiling", missing.len(), since);
            let results = missing.into_par_iter().map(|s| (s, compile(gpu, disk, s, self.checked)));
            let results: Vec<_> = results.inspect(|_| progress.advance()).collect();
            for (shader, result) in results {
                let (pipeline, layout) = result?;
                let number = self.count;
                self.count += 1;
                self.compiled
                    .insert(shader.clone(), Arc::new(Pipeline { pipeline, layout, number }));
                STATS.pipelines_compiled.add(1);
            }
            if self.trimmed.elapsed() > TRIM_INTERVAL {
                trim_heap();
                self.trimmed = Instant::now();
            }
        }
        let found: HashMap<_, _> =
            distinct.into_iter().map(|(address, s)| (address, &self.compiled[s])).collect();
        Ok(shaders.iter().map(|shader| Arc::clone(found[&std::ptr::from_ref(*shader)])).collect())
    }

    fn shrink(&mut self) {
        let is_idle = |pipeline: &&Arc<Pipeline>| Arc::strong_count(pipeline) == 1;
        if self.compiled.len() <= MOST_KEPT {
            return;
        }
        let mut idle: Vec<_> = self.compiled.values().filter(is_idle).map(|p| p.number).collect();
        if idle.len() > MOST_KEPT {
            let surplus = idle.len() - MOST_KEPT;
            let oldest_kept = *idle.select_nth_unstable(surplus).1;
            self.compiled.retain(|_, each| !is_idle(&&*each) || each.number >= oldest_kept);
        }
    }

    pub fn take_new(&mut self) -> Vec<String> {
        let reported = std::mem::replace(&mut self.reported, self.count);
        let new = self.compiled.iter().filter(|(_, pipeline)| pipeline.number >= reported);
        new.map(|(shader, _)| shader.wgsl.clone()).collect()
    }
}

/// Compiling leaves each thread's heap full of holes, which glibc keeps unless it is asked.
fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            safe fn malloc_trim(spared_bytes: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

fn compile(
    gpu: &Gpu,
    disk: &DiskCache,
    shader: &Shader,
    checked: bool,
) -> Result<(wgpu::ComputePipeline, wgpu::BindGroupLayout), Error> {
    use wgpu::{ErrorFilter, ShaderRuntimeChecks};
    let device = &gpu.device;
    let scopes = [ErrorFilter::Internal, ErrorFilter::Validation]
        .map(|filter| device.push_error_scope(filter));
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(shader.wgsl.as_str().into()),
    };
    let checks =
        if checked { ShaderRuntimeChecks::checked() } else { ShaderRuntimeChecks::unchecked() };
    // SAFETY: the shader comes from codegen, which proves each address in bounds or clamps it,
    // keeps divisors from zero, and emits only loops that end. naga still validates it.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };

    let entries: Vec<_> =
        (0..).zip(&shader.bindings).map(|(number, binding)| entry(number, *binding)).collect();
    let (layout, pipeline_layout) = layouts(device, &entries);
    let file = format!("pipeline-{:016x}", fingerprint(&(shader, checked)));
    let has_cache = device.features().contains(wgpu::Features::PIPELINE_CACHE);
    let saved = has_cache.then(|| disk.read(&file)).flatten();
    let descriptor =
        wgpu::PipelineCacheDescriptor { label: None, data: saved.as_deref(), fallback: true };
    // SAFETY: the data came from `get_data` for this adapter and driver, and passed its checksum.
    let cache = has_cache.then(|| unsafe { device.create_pipeline_cache(&descriptor) });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&pipeline_layout),
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: checked,
        },
        cache: cache.as_ref(),
    });
    let errors: Vec<_> =
        scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
    let Some(error) = errors.first() else {
        if let Some(data) = cache.filter(|_| saved.is_none()).and_then(|cache| cache.get_data()) {
            disk.write(&file, &data);
        }
        return Ok((pipeline, layout));
    };
    let details = pollster::block_on(module.get_compilation_info()).messages;
    Err(details
        .first()
        .map_or_else(|| Error::device(error), |detail| Error::device(&detail.message)))
}

/// Those of a pipeline with one bind group.
pub(super) fn layouts(
    device: &wgpu::Device,
    entries: &[wgpu::BindGroupLayoutEntry],
) -> (wgpu::BindGroupLayout, wgpu::PipelineLayout) {
    let group =
        device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
    let pipeline = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&group)],
        immediate_size: 0,
    });
    (group, pipeline)
}

fn entry(number: u32, binding: Binding) -> wgpu::BindGroupLayoutEntry {
    let ty = match binding {
        Binding::Parameters | Binding::Scalars => wgpu::BufferBindingType::Uniform,
        Binding::Faults => wgpu::BufferBindingType::Storage { read_only: false },
        Binding::Storage { writable } => wgpu::BufferBindingType::Storage { read_only: !writable },
    };
    let has_dynamic_offset = matches!(binding, Binding::Scalars | Binding::Faults);
    wgpu::BindGroupLayoutEntry {
        binding: number,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
        count: None,
    }
}
