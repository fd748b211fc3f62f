//! Compiles shaders in parallel, once each: equal kernels of all programs share a pipeline.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::disk_cache::fingerprint;
use super::progress::Progress;
use super::{DiskCache, Error, Gpu, STATS};
use crate::shader::{Binding, Shader, spirv};

/// Past this many that no program holds, the oldest go. Dropping many at once fragments the heap.
const MOST_KEPT: usize = 128;
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// The order in which [`Pipelines`] compiled it.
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
            let compile = |shader| (shader, Pipeline::new(gpu, shader, Some(disk), self.checked));
            let results = gpu.compile_each(missing, |shader| {
                let result = compile(shader);
                progress.advance();
                result
            });
            for (shader, result) in results {
                let pipeline = Pipeline { number: self.count, ..result? };
                self.count += 1;
                self.compiled.insert(shader.clone(), Arc::new(pipeline));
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

    pub fn take_new(&mut self) -> Vec<Shader> {
        let reported = std::mem::replace(&mut self.reported, self.count);
        let new = self.compiled.iter().filter(|(_, pipeline)| pipeline.number >= reported);
        new.map(|(shader, _)| shader.clone()).collect()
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

impl Pipeline {
    /// With `checked`, the shader keeps wgpu's own bounds checks.
    pub fn new(
        gpu: &Gpu,
        shader: &Shader,
        disk: Option<&DiskCache>,
        checked: bool,
    ) -> Result<Self, Error> {
        let device = &gpu.device;
        let words = as_spirv(gpu, shader, checked)?;
        let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation]
            .map(|filter| device.push_error_scope(filter));
        let module = match words {
            Some(words) => module_of_spirv(device, words),
            None => module_of_wgsl(device, &shader.wgsl, checked),
        };
        let (layout, pipeline_layout) = layouts(device, &shader.bindings);
        let file = format!("pipeline-{:016x}", fingerprint(&(shader, checked)));
        let disk = disk.filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE));
        let saved = disk.and_then(|disk| disk.read(&file));
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: None, data: saved.as_deref(), fallback: true };
        // SAFETY: `get_data` gave the data for this adapter and driver, and it passed its checksum.
        let cache = disk.map(|_| unsafe { device.create_pipeline_cache(&descriptor) });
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
        if let Some(error) = errors.first() {
            let details = pollster::block_on(module.get_compilation_info()).messages;
            let detail = details.into_iter().next().map(|detail| detail.message);
            return Err(Error::device(detail.unwrap_or_else(|| error.to_string())));
        }
        check_subgroups(gpu, shader, &pipeline)?;
        let unsaved = cache.filter(|_| saved.is_none()).and_then(|cache| cache.get_data());
        if let Some((disk, data)) = disk.zip(unsaved) {
            disk.write(&file, &data);
        }
        Ok(Self { pipeline, layout, number: 0 })
    }

    /// A group of whole buffers, one for each binding.
    pub fn bind<'a>(
        &self,
        gpu: &Gpu,
        buffers: impl IntoIterator<Item = &'a wgpu::Buffer>,
    ) -> wgpu::BindGroup {
        let entry = |(binding, buffer): (u32, &'a wgpu::Buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        };
        let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        gpu.device.create_bind_group(&descriptor)
    }

    /// For a shader that has neither scalars nor faults.
    pub fn dispatch(&self, pass: &mut wgpu::ComputePass, group: &wgpu::BindGroup, grid: [u32; 2]) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, group, &[]);
        pass.dispatch_workgroups(grid[0], grid[1], 1);
    }
}

impl Gpu {
    /// In parallel, except on OpenGL. It has one context, and wgpu panics if a thread waits long
    /// for that.
    pub fn compile_each<'a, T: Send>(
        &self,
        shaders: HashSet<&'a Shader>,
        compile: impl Fn(&'a Shader) -> T + Send + Sync,
    ) -> Vec<T> {
        if self.summary.backend == wgpu::Backend::Gl.to_str() {
            return shaders.into_iter().map(compile).collect();
        }
        shaders.into_par_iter().map(compile).collect()
    }

    pub fn takes_spirv(&self) -> bool {
        self.spirv_version().is_some()
    }

    /// The newest that the driver reads, if it may be handed SPIR-V. Storage buffers need 1.3.
    fn spirv_version(&self) -> Option<spirv::Version> {
        #[cfg(any(windows, target_os = "linux"))]
        if self.device.features().contains(wgpu::Features::PASSTHROUGH_SHADERS) {
            // SAFETY: the handles are alive, and are only queried.
            let vulkan = unsafe {
                let device = self.device.as_hal::<wgpu::hal::api::Vulkan>()?;
                let (instance, physical) = (device.shared_instance(), device.raw_physical_device());
                let properties = instance.raw_instance().get_physical_device_properties(physical);
                properties.api_version.min(instance.instance_api_version())
            };
            return match vulkan {
                ash::vk::API_VERSION_1_3.. => Some(spirv::NEWEST),
                ash::vk::API_VERSION_1_2.. => Some((1, 5)),
                ash::vk::API_VERSION_1_1.. => Some((1, 3)),
                _ => None,
            };
        }
        None
    }
}

/// Every shader goes this way where it can, since the SPIR-V that wgpu would write needs repairs.
fn as_spirv(gpu: &Gpu, shader: &Shader, checked: bool) -> Result<Option<Vec<u32>>, Error> {
    // wgpu has the driver zero workgroup memory. Mesa takes minutes to compile naga's stores for that.
    let stays_wgsl = checked && !shader.features.tensor_cores;
    let Some(version) = gpu.spirv_version().filter(|_| !stays_wgsl) else { return Ok(None) };
    // wgpu checks this only for WGSL, and a driver that is asked for more may lose the device.
    let (needed, limit) = (shader.workgroup_bytes, gpu.target.workgroup_bytes);
    if needed > limit {
        let cause = format!("a shader needs {needed} bytes of workgroup memory, out of {limit}.");
        return Err(Error::device(cause));
    }
    spirv::compile(shader, version, checked).map(Some).map_err(Error::device)
}

/// Metal picks a size for each pipeline, and is alone in saying which.
fn check_subgroups(gpu: &Gpu, shader: &Shader, made: &wgpu::ComputePipeline) -> Result<(), Error> {
    let cores = gpu.target.tensor_cores.filter(|_| shader.features.tensor_cores);
    let planned =
        gpu.target.subgroup_size.unwrap_or(1)..=cores.map_or(u32::MAX, |cores| cores.subgroup);
    match made.get_subgroup_size() {
        Some(size) if shader.features.subgroups && !planned.contains(&size) => {
            let cause = format!("a shader got subgroups of {size}, which it was not written for.");
            Err(Error::device(cause))
        }
        _ => Ok(()),
    }
}

fn module_of_wgsl(device: &wgpu::Device, wgsl: &str, checked: bool) -> wgpu::ShaderModule {
    use wgpu::ShaderRuntimeChecks as Checks;
    let source = wgpu::ShaderSource::Wgsl(wgsl.into());
    let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
    let checks = if checked { Checks::checked() } else { Checks::unchecked() };
    // SAFETY: the shader is one of this crate's, which prove each address in bounds or clamp it,
    // keep divisors from zero, and have only loops that end. naga still validates it.
    unsafe { device.create_shader_module_trusted(descriptor, checks) }
}

fn module_of_spirv(device: &wgpu::Device, words: Vec<u32>) -> wgpu::ShaderModule {
    // Only Metal reads the size.
    let main = wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) };
    let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
        entry_points: vec![main].into(),
        spirv: Some(words.into()),
        ..Default::default()
    };
    // SAFETY: as for WGSL, which naga validated before it wrote this. The passes keep it valid, it
    // uses only what the target has, and its bindings are those that the layout is made from.
    unsafe { device.create_shader_module_passthrough(descriptor) }
}

/// Those of a pipeline with one bind group.
fn layouts(
    device: &wgpu::Device,
    bindings: &[Binding],
) -> (wgpu::BindGroupLayout, wgpu::PipelineLayout) {
    let entries: Vec<_> = (0..).zip(bindings).map(|(number, it)| entry(number, *it)).collect();
    let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
    let group = device.create_bind_group_layout(&descriptor);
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
