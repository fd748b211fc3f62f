//! One call of a program: upload, the dispatch loop, download.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::adapter::MOST_BINDINGS;
use super::effects::{Doubts, overwrites};
use super::faults::{Contents, IGNORED_WORD};
use super::gpu::lock;
use super::memory::Place;
use super::pool::Pool;
use super::queue::SCALAR_BYTES;
use super::ready::{Instance, Step};
use super::replay::Steps;
use super::{Error, Executable, Patience, Runtime, STATS, Storage};
use crate::ir::Program;
use crate::shader::Binding;

/// How many bind groups a dispatch keeps. An eager op's one dispatch serves every layer of a model.
const KEPT_GROUPS: usize = 256;

/// The memory behind one of a program's buffers.
pub enum Argument<'a> {
    /// Uploaded before the kernels run.
    Read(&'a [u8]),
    /// Downloaded after they ran, and for a state also uploaded before.
    Write(&'a mut [u8]),
    /// Already on the GPU, where it stays, from this byte of the storage on.
    Resident(&'a Storage, u64),
}

pub struct Call<'n, 'a> {
    pub symbols: &'n [i64],
    /// The bits of each scalar.
    pub scalars: &'n [u64],
    /// One for each buffer that is not a temporary, in order.
    pub arguments: Vec<Argument<'a>>,
}

/// The pooled memory of one call.
pub struct Leases {
    /// For each argument that is not resident.
    arguments: Vec<Option<Storage>>,
    workspace: Vec<Storage>,
    /// The steps that the call did not run, since the preprocessing's results held.
    pub(super) skipped: usize,
}

impl Leases {
    fn new(pool: &Arc<Pool>, instance: &Instance, call: &Call) -> Result<Self, Error> {
        let for_argument = |argument: &Argument| match argument {
            Argument::Resident(..) => Ok(None),
            _ => pool.lease(argument.bytes()).map(Some),
        };
        let workspace = instance.workspace_bytes.iter().map(|bytes| pool.lease(*bytes));
        Ok(Self {
            skipped: 0,
            workspace: workspace.collect::<Result<_, _>>()?,
            arguments: call.arguments.iter().map(for_argument).collect::<Result<_, _>>()?,
        })
    }

    /// Each result that goes to the host, and where.
    pub(crate) fn results<'a>(
        &'a self,
        arguments: &'a mut [Argument],
    ) -> Vec<(&'a Storage, &'a mut [u8])> {
        let pairs = arguments.iter_mut().zip(&self.arguments).filter_map(|pair| match pair {
            (Argument::Write(bytes), Some(storage)) => Some((storage, &mut **bytes)),
            _ => None,
        });
        pairs.collect()
    }

    pub(super) fn storages<'a>(
        &'a self,
        call: &Call<'_, 'a>,
        preprocessing: &'a [Storage],
    ) -> Storages<'a> {
        let arguments = call.arguments.iter().zip(&self.arguments).map(|pair| match pair {
            (Argument::Resident(storage, _), _) => *storage,
            (_, leased) => leased.as_ref().expect("every host argument has a lease"),
        });
        Storages { arguments: arguments.collect(), workspace: &self.workspace, preprocessing }
    }
}

/// The storage behind each of a call's places.
pub(super) struct Storages<'a> {
    pub arguments: Vec<&'a Storage>,
    pub workspace: &'a [Storage],
    pub preprocessing: &'a [Storage],
}

impl Storages<'_> {
    pub fn at(&self, place: Place) -> &Storage {
        match place {
            Place::Argument(number) => self.arguments[number],
            Place::Workspace(number) => &self.workspace[number],
            Place::Preprocessed(number) => &self.preprocessing[number],
        }
    }
}

impl Runtime {
    /// Queues a program, and waits for it only if it has results to download.
    pub fn run(&mut self, executable: &Executable, mut call: Call) -> Result<(), Error> {
        let leases = self.start(executable, &call)?;
        self.download(&leases, &mut call, Patience::UntilInterrupted)
    }

    /// The first half of [`Runtime::run`], which queues the program.
    pub fn start(&mut self, executable: &Executable, call: &Call) -> Result<Leases, Error> {
        executable.with_instance(self, call, |runtime, instance| {
            runtime.start_instance(executable, instance, call)
        })
    }

    /// The second half, which waits for the results that go to the host, if there are any.
    pub fn download(
        &mut self,
        leases: &Leases,
        call: &mut Call,
        patience: Patience,
    ) -> Result<(), Error> {
        let pairs = leases.results(&mut call.arguments);
        if pairs.is_empty() { Ok(()) } else { self.read_all(pairs, patience) }
    }

    pub(super) fn start_instance(
        &mut self,
        executable: &Executable,
        instance: &Instance,
        call: &Call,
    ) -> Result<Leases, Error> {
        let (program, mut preprocessing) = (&executable.program, lock(&executable.preprocessing));
        let ready = &*instance.ready;
        check(program, instance, call)?;
        for argument in &call.arguments {
            if let Argument::Resident(storage, _) = argument {
                self.gpu.check_owner(storage.owner)?;
            }
        }
        if self.faults.is_full() {
            self.synchronize()?;
        }
        self.faults.report()?;
        let inherited = self.vet(program, call, &preprocessing.results)?;
        let private =
            executable.is_isolated.then(|| lock(&executable.private_pool).clone()).flatten();
        let mut leases =
            self.with_room(|pool| Leases::new(private.as_ref().unwrap_or(pool), instance, call))?;
        let is_preprocessed = self.with_room(|pool| {
            preprocessing.prepare(&call.arguments, &ready.preprocessed_bytes, pool)
        })?;
        if is_preprocessed {
            leases.skipped =
                ready.steps.partition_point(|step| step.kernel < program.preprocessing);
        }
        let storages = leases.storages(call, &preprocessing.results);
        let buffers = || program.arguments().zip(call.arguments.iter().zip(&storages.arguments));
        let mut uploads = false;
        for ((_, buffer), (argument, storage)) in buffers() {
            let bytes = match argument {
                Argument::Read(bytes) => &**bytes,
                Argument::Write(bytes) if buffer.role.is_filled() => &**bytes,
                _ => continue,
            };
            self.transfers.upload(&mut self.queue, storage, 0, bytes)?;
            uploads |= !bytes.is_empty();
        }

        let earlier = self.faults.latest();
        let own = ready.can_fault.then(|| self.faults.open());
        let faults = own.as_ref().map_or(IGNORED_WORD, |check| check.offset);
        let skips = executable.skips_bad_writes.load(Relaxed);
        let changes = if skips { earlier } else { own.clone().or(earlier) };
        let doubts = Doubts { results: own.or(inherited), changes };
        let mut patience = Patience::UntilInterrupted;
        for ((id, buffer), (_, storage)) in buffers().filter(|((_, b), _)| b.role.is_writable()) {
            doubts.mark(storage, || overwrites(program, id, call.symbols, storage.bytes()));
            if buffer.role.is_filled() {
                patience = Patience::Endless;
            }
        }
        for storage in preprocessing.results.iter().filter(|_| !is_preprocessed) {
            storage.note_write(|_| Contents::depending_on(doubts.results.as_ref()));
        }

        let (first, storages, scalars) = (leases.skipped, &storages, call.scalars);
        let steps = Steps { instance, first, storages, scalars, faults, patience };
        let was_idle = self.has_head_start() || self.queue.would_delay(ready.steps.len() - first);
        let head = if executable.replays || was_idle {
            self.replay_or_encode(&steps, was_idle)
        } else {
            self.encode(&steps).map(|()| None)
        }?;
        // A head start would come before the upload.
        lock(&executable.history).note(head.filter(|_| !uploads));
        STATS.dispatches.add((ready.steps.len() - leases.skipped) as u64);
        preprocessing.note_queued(&call.arguments);
        Ok(leases)
    }

    pub(super) fn encode(&mut self, steps: &Steps) -> Result<(), Error> {
        let Steps { instance, first, storages, .. } = *steps;
        let offsets = [self.queue.push_scalars(steps.scalars)?, steps.faults];
        self.queue.expect(instance.ready.steps.len() - first);
        for (number, step) in instance.ready.steps.iter().enumerate().skip(first) {
            let group = self.bind(instance, number, storages)?;
            step.encode(self.queue.pass(), &group, offsets, instance.grids[number]);
            self.queue.hold(step.pages.iter().map(|&(at, page)| &storages.at(at).pages[page]));
            self.queue.count(step.work, steps.patience)?;
        }
        Ok(())
    }

    /// The bind group of a step, which in the steady state is one that it has.
    pub(super) fn bind(
        &self,
        instance: &Instance,
        number: usize,
        storages: &Storages,
    ) -> Result<wgpu::BindGroup, Error> {
        let (ready, (parameters, groups)) = (&instance.ready, instance.uniforms(number));
        let (step, mut groups) = (&ready.steps[number], lock(groups));
        let mut pages = step.pages.iter().map(|&(place, page)| &storages.at(place).pages[page]);
        let mut ids = [0; MOST_BINDINGS as usize];
        ids.iter_mut().zip(pages.clone()).for_each(|(id, page)| *id = page.id);
        let ids = &ids[..step.pages.len()];
        if let Some(group) = groups.get(ids) {
            return Ok(group.clone());
        }
        let part = |buffer, offset, size| {
            let size = wgpu::BufferSize::new(size);
            Some(wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size }))
        };
        let (start, end) = (step.parameters.start, step.parameters.end);
        let bindings = &ready.plan.kernels[step.kernel].dispatches[step.dispatch].shader.bindings;
        let resources = bindings.iter().filter_map(|binding| match binding {
            Binding::Parameters => part(parameters, start, end - start),
            Binding::Scalars => part(&self.queue.scalars, 0, SCALAR_BYTES),
            Binding::Faults => part(&self.faults.buffer, 0, 4),
            Binding::Storage { .. } => pages.next().map(|page| page.buffer.as_entire_binding()),
        });
        let entries: Vec<_> = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout: &step.pipeline.layout,
            entries: &entries,
        };
        let group = self.gpu.device.create_bind_group(&descriptor);
        self.gpu.check()?;
        if groups.len() >= KEPT_GROUPS / ready.plan.kernels.len().min(KEPT_GROUPS / 4) {
            groups.clear();
        }
        groups.insert(ids.to_vec(), group.clone());
        Ok(group)
    }
}

impl Step {
    /// `offsets` say where the call's scalars and its fault bits lie in their buffers.
    pub(super) fn encode(
        &self,
        pass: &mut wgpu::ComputePass,
        group: &wgpu::BindGroup,
        offsets: [u32; 2],
        [width, height]: [u32; 2],
    ) {
        pass.set_pipeline(&self.pipeline.pipeline);
        let taken = usize::from(!self.takes_scalars)..1 + usize::from(self.can_fault);
        pass.set_bind_group(0, group, &offsets[taken]);
        pass.dispatch_workgroups(width, height, 1);
    }
}

impl Call<'_, '_> {
    /// Puts its symbols into `sizes` and then, unless all are zero, its arguments' offsets in elements.
    pub(super) fn write_sizes(&self, program: &Program, sizes: &mut Vec<i64>) -> Result<(), Error> {
        let wanted = [program.symbols.len(), program.scalars, program.arguments().count()];
        let given = [self.symbols.len(), self.scalars.len(), self.arguments.len()];
        if given != wanted {
            return Err(Error::Arguments(format!(
                "it has {given:?} symbols, scalars and buffers, not {wanted:?}"
            )));
        }
        sizes.clear();
        sizes.extend(self.symbols);
        for (position, (_, buffer)) in program.arguments().enumerate() {
            if let Argument::Resident(storage, offset @ 1..) = self.arguments[position] {
                if !offset.is_multiple_of(buffer.dtype.bytes()) || offset > storage.bytes() {
                    return Err(Error::Arguments(format!(
                        "{} starts inside an element, or past the end of its storage",
                        buffer.name
                    )));
                }
                sizes.resize(self.symbols.len() + self.arguments.len(), 0);
                sizes[self.symbols.len() + position] = (offset / buffer.dtype.bytes()) as i64;
            }
        }
        Ok(())
    }
}

impl Argument<'_> {
    fn bytes(&self) -> u64 {
        match self {
            Self::Read(bytes) => bytes.len() as u64,
            Self::Write(bytes) => bytes.len() as u64,
            Self::Resident(storage, _) => storage.bytes(),
        }
    }
}

/// Whether the call's memory matches the program. Bounds proofs rest on this.
fn check(program: &Program, instance: &Instance, call: &Call) -> Result<(), Error> {
    let buffers = program.arguments().zip(&instance.argument_bytes);
    for (((_, buffer), &bytes), argument) in buffers.zip(&call.arguments) {
        let (name, role) = (&buffer.name, buffer.role);
        let fits = match argument {
            Argument::Read(_) => !role.is_writable() && argument.bytes() == bytes,
            Argument::Write(_) => role.is_writable() && argument.bytes() == bytes,
            Argument::Resident(..) => argument.bytes() >= bytes,
        };
        if !fits {
            let given = argument.bytes();
            return Err(Error::Arguments(format!(
                "{name} ({role:?}) takes {bytes} bytes, and got {given} or the wrong access"
            )));
        }
    }
    Ok(())
}
