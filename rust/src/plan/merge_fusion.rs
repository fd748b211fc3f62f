//! Moves the merge of a split into the next kernel, if that reduces the rows of its result.
//!
//! A transformer's narrow products are split at small batches, and a norm follows each. The norm can
//! add up the partial results as it loads its row, which saves a dispatch.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Config, KernelPlan, Plan, dispatch, paging};
use crate::ir::{BATCH, COLUMN, Dim, Family, Index, Program, ROW, Role, Store, Term, Value};
use crate::problem::{Operand, Problem, Slot};
use crate::target::Target;

/// The parts are added in straight code, which must leave a row in registers.
const MOST_PARTS: i64 = 16;
/// One workgroup loads all the parts of a row. More would take longer than the dispatch did.
const MOST_LOADS: i64 = 1 << 15;

/// How the operands of two neighbouring kernels relate.
#[derive(PartialEq, Eq, Hash)]
struct Link {
    /// For each operand of the second, its position among those of the first.
    shared: Vec<Option<usize>>,
    /// For each operand of the first, whether nothing reads it after the second.
    ends: Vec<bool>,
}

impl Plan {
    /// This comes after tuning, which times each kernel alone and decides the splits.
    pub fn fuse_merges(&mut self, program: &Program, target: &Target) {
        let mut last_use = vec![0; program.buffers.len()];
        for (number, kernel) in program.kernels.iter().enumerate() {
            kernel.operands.iter().for_each(|id| last_use[*id] = number);
        }
        let (apart, mut seen) = (self.kernels.clone(), HashMap::new());
        for second in program.preprocessing + 1..apart.len() {
            let [product, norm] = [second - 1, second].map(|number| &apart[number]);
            let [own, others] = [second - 1, second].map(|number| &program.kernels[number]);
            let is_gemm = own.bodies.first().is_some_and(|body| body.family == Family::Gemm);
            if !is_gemm || product.last_reduction.is_none() || norm.last_reduction.is_none() {
                continue;
            }
            let position = |id| own.operands.iter().position(|each| each == id);
            let ends = |id: &usize| {
                program.buffers[*id].role == Role::Temporary && last_use[*id] <= second
            };
            let link = Link {
                shared: others.operands.iter().map(position).collect(),
                ends: own.operands.iter().map(ends).collect(),
            };
            let fused = seen
                .entry((Arc::as_ptr(product), Arc::as_ptr(norm), link))
                .or_insert_with_key(|(.., link)| fuse(product, norm, link, target).map(Arc::new));
            if let Some(fused) = fused {
                self.kernels[second - 1] = Arc::clone(fused);
                self.kernels[second] = Arc::default();
            }
        }
    }

    /// The buffer behind each [`Slot::Operand`] of a kernel's dispatches.
    pub fn operands<'a>(
        &self,
        program: &'a Program,
        kernel: usize,
    ) -> impl Iterator<Item = &'a usize> {
        let both = &program.kernels[kernel..=kernel + usize::from(self.kernels[kernel].runs_next)];
        both.iter().flat_map(|kernel| &kernel.operands)
    }
}

fn fuse(
    product: &KernelPlan,
    norm: &KernelPlan,
    link: &Link,
    target: &Target,
) -> Option<KernelPlan> {
    let ([partial, _], [_]) = (&product.dispatches[..], &norm.dispatches[..]) else { return None };
    let merge = spelled_out(product.last_reduction.as_ref()?)?;
    let problem = joined(&merge, norm.last_reduction.as_ref()?, link)?;
    let (config, problem) = (Config::default(), paging::fit(problem, target, 1)?.pop()?);
    config.segment_len(&problem, target).is_none().then(|| {
        let schedule = config.schedule(&problem, target);
        let last = dispatch::emit_all(&[(problem, schedule)], target);
        KernelPlan {
            scratch_dims: product.scratch_dims.clone(),
            dispatches: [partial.clone()].into_iter().chain(last).collect(),
            runs_next: true,
            ..KernelPlan::default()
        }
    })
}

/// The merge of a product without batches, as a map over its rows and columns.
fn spelled_out(merge: &Problem) -> Option<Problem> {
    let parts = merge.row_len();
    let is_short = parts.formula().is_none()
        && parts.value <= MOST_PARTS
        && parts.value * merge.axes[COLUMN].len.value <= MOST_LOADS;
    let is_plain = is_whole(merge) && merge.axes[BATCH].len.is(1);
    (is_short && is_plain).then(|| merge.without_reductions())?
}

fn is_whole(problem: &Problem) -> bool {
    problem.segments.is_none()
        && problem.windows.is_empty()
        && problem.axes.iter().all(|span| span.start.is(0))
}

/// `norm`, computing what it would load of the results of `merge`. Each of its points must stand
/// for the same point of the merge, so that no thread needs what another stores.
fn joined(merge: &Problem, norm: &Problem, link: &Link) -> Option<Problem> {
    let is_alike = |own: usize, other: usize| norm.axes[own].len.is_same(merge.axes[other].len);
    if !(is_whole(norm) && norm.axes.len() == 2 && is_alike(0, ROW) && is_alike(1, COLUMN)) {
        return None;
    }
    let mut all = Problem { operands: merge.operands.clone(), ..norm.clone() };
    all.operands.extend(norm.operands.iter().enumerate().map(|(position, operand)| Operand {
        slot: Slot::Operand(link.ends.len() + position),
        ..*operand
    }));
    let operand = |own: usize| link.shared[own].unwrap_or(merge.operands.len() + own);

    let mut first = merge.clone();
    first.each_index(|index| {
        index.pin(BATCH, Dim::ZERO);
        index.replace_axis(ROW, &Term::Axis(0));
        index.replace_axis(COLUMN, &Term::Axis(1));
    });
    let is_dense = |index: &Index<Dim>| {
        let has = |stride: Dim, axis: usize| {
            norm.axes[axis].len.is(1)
                || index.terms.iter().any(|it| it.0.is_same(stride) && it.1 == Term::Axis(axis))
        };
        let axes = norm.axes.iter().filter(|span| !span.len.is(1)).count();
        index.offset.is(0)
            && index.terms.len() == axes
            && has(norm.row_len(), 0)
            && has(Dim::ONE, 1)
    };
    let is_plain = |store: &Store<Dim>| {
        is_dense(&store.index) && store.mask.is_none() && store.atomic.is_none()
    };
    let stores_to = |operand: usize| first.stores.iter().filter(move |it| it.operand == operand);
    let is_sound = first.stores.iter().all(|it| is_plain(it) && stores_to(it.operand).count() == 1)
        && norm.stores.iter().all(|store| link.shared[store.operand].is_none())
        // A later pass would load again what the first has replaced.
        && first.values.iter().all(|it| !matches!(it, Value::Load(from, _) if stores_to(*from).count() > 0));
    if !is_sound {
        return None;
    }

    let (count, mut reads_it) = (first.values.len(), false);
    all.values.clone_from(&first.values);
    for value in &norm.values {
        let mut value = value.convert(&mut |dim| *dim, &|id| count + id);
        if let Value::Load(from, index) = &mut value {
            *from = operand(*from);
            if let Some(store) = stores_to(*from).next() {
                reads_it = is_dense(index).then_some(true)?;
                value = Value::Cast(merge.operands[*from].dtype, store.value);
            }
        }
        all.values.push(value);
    }
    for store in &mut all.stores {
        *store = store.convert(&mut |dim| *dim, &|id| count + id);
        store.operand = operand(store.operand);
    }
    all.stores.extend(first.stores.iter().filter(|store| !link.ends[store.operand]).cloned());
    reads_it.then(|| all.pruned())
}
