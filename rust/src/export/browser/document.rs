//! Writes plans as the JSON that `docs/reference/model-file.md` describes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::dialect;
use crate::ir::{Dim, Node, Program, Role};
use crate::plan::{Dispatch, KernelPlan, Plan};
use crate::problem::Slot;
use crate::shader::Binding;

/// What is planned for one least subgroup size.
pub struct Plans {
    pub subgroup_size: Option<u32>,
    pub baseline: Plan,
    /// The kernels that are fused horizontally, with more bindings than the baseline has.
    pub fused: Plan,
}

/// A list in which equal items appear once.
#[derive(Default)]
struct Table {
    items: Vec<Json>,
    numbers: HashMap<Json, usize>,
}

impl Table {
    fn add(&mut self, item: Json) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

pub struct Document<'a> {
    program: &'a Program,
    page_bytes: u64,
    formulas: Table,
    /// The number of each size's formula.
    known: HashMap<Dim, usize>,
    shaders: Table,
    variants: Table,
    ranges: Vec<Json>,
}

impl<'a> Document<'a> {
    pub fn new(program: &'a Program, page_bytes: u64) -> Self {
        let [formulas, shaders, variants] = Default::default();
        let (known, ranges) = Default::default();
        Self { program, page_bytes, formulas, known, shaders, variants, ranges }
    }

    /// The fastest plans come first.
    pub fn add_range(&mut self, most: Vec<i64>, for_large: &[Plans], for_small: &[Plans]) {
        let mut range = json!({"most": most, "schedules": self.schedules(for_large)});
        let small = self.schedules(for_small);
        if small != range["schedules"] {
            range["small_schedules"] = small;
        }
        self.ranges.push(range);
    }

    fn schedules(&mut self, plans: &[Plans]) -> Json {
        let mut schedules: Vec<(u32, Vec<usize>)> = Vec::new();
        for Plans { subgroup_size, baseline, fused } in plans {
            let mut seen = HashMap::new();
            let kernels = baseline.kernels.iter().zip(&fused.kernels).map(|(kernel, fused)| {
                *seen.entry(Arc::as_ptr(kernel)).or_insert_with(|| self.kernel(kernel, fused))
            });
            let kernels: Vec<usize> = kernels.collect();
            schedules.retain(|(_, earlier)| *earlier != kernels);
            schedules.push((subgroup_size.unwrap_or(0), kernels));
        }
        let schedule = |(size, variants)| json!({"subgroup_size": size, "variants": variants});
        schedules.into_iter().map(schedule).collect()
    }

    /// The number of its variant.
    fn kernel(&mut self, baseline: &KernelPlan, fused: &KernelPlan) -> usize {
        let mut variant = self.variant(baseline);
        if (1..baseline.dispatches.len()).contains(&fused.dispatches.len()) {
            let fused = self.variant(fused);
            variant["fused"] = self.variants.add(fused).into();
        }
        self.variants.add(variant)
    }

    fn variant(&mut self, kernel: &KernelPlan) -> Json {
        let scratch = self.formulas(&kernel.scratch_dims);
        let dispatches: Vec<Json> = kernel.dispatches.iter().map(|d| self.dispatch(d)).collect();
        json!({"scratch": scratch, "dispatches": dispatches})
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Json {
        let wgsl = dialect::for_browsers(&dispatch.shader.wgsl, dispatch.shader.features)
            .expect("a browser's target has none of wgpu's extensions");
        let binding = |binding: &Binding| match binding {
            Binding::Parameters => "parameters",
            Binding::Scalars => "scalars",
            Binding::Faults => "faults",
            Binding::Storage { writable: false } => "read",
            Binding::Storage { writable: true } => "write",
        };
        let bindings: Vec<_> = dispatch.shader.bindings.iter().map(binding).collect();
        let mut shader = json!({"wgsl": wgsl, "bindings": bindings});
        if let Some(with_f16) = &dispatch.shader.wgsl_f16 {
            shader["wgsl_f16"] = dialect::for_browsers(with_f16, dispatch.shader.features).into();
        }
        let page = |&(slot, page): &(Slot, u32)| match slot {
            Slot::Operand(number) => json!(["operand", number, page]),
            Slot::Scratch(number) => json!(["scratch", number, page]),
        };
        let (parameters, grid) = (&dispatch.parameter_dims, &dispatch.grid_dims);
        let workgroups = dispatch.grid.iter().map(|len| u64::from(*len)).product::<u64>();
        json!({
            "cost": dispatch.work.worst_cost().div_ceil(workgroups.max(1)).next_power_of_two(),
            "first_row": dispatch.first_row,
            "ordered": dispatch.is_ordered,
            "shader": self.shaders.add(shader),
            "pages": dispatch.pages.iter().map(page).collect::<Vec<_>>(),
            "parameters": self.formulas(&[&[Dim::ZERO], &parameters[..]].concat()),
            "grid": self.formulas(grid),
        })
    }

    fn formulas(&mut self, dims: &[Dim]) -> Vec<usize> {
        dims.iter().map(|dim| self.formula(*dim)).collect()
    }

    fn formula(&mut self, dim: Dim) -> usize {
        if let Some(number) = self.known.get(&dim) {
            return *number;
        }
        let formula = match dim.formula().map(|formula| formula.node()) {
            None => json!(dim.value),
            Some(Node::Symbol(id)) => json!(["symbol", id]),
            Some(Node::Join(op, left, right)) => {
                json!([op, self.formula(left), self.formula(right)])
            }
        };
        let number = self.formulas.add(formula);
        self.known.insert(dim, number);
        number
    }

    pub fn finish(mut self, symbols: &[Dim]) -> Vec<u8> {
        let program = self.program;
        let early: BTreeSet<usize> = program.kernels[..program.preprocessing]
            .iter()
            .flat_map(|k| k.operands.clone())
            .collect();
        // A browser preprocesses once, so it may read only what never changes.
        let is_constant =
            |id: &usize| matches!(program.buffers[*id].role, Role::Weight | Role::Temporary);
        let preprocessing = if early.iter().all(is_constant) { program.preprocessing } else { 0 };
        let bytes: Vec<Dim> = (program.buffers.iter())
            .map(|b| b.len.over(symbols).unwrap_or(Dim::ZERO) * Dim::fixed(b.dtype.bytes() as i64))
            .collect();
        let buffers = self.formulas(&bytes);
        let kernels: Vec<_> = program.kernels.iter().map(|kernel| &kernel.operands).collect();
        let document = json!({
            "page_bytes": self.page_bytes,
            "formulas": self.formulas.items,
            "buffers": buffers,
            "kernels": kernels,
            "preprocessing": preprocessing,
            "ranges": self.ranges,
            "variants": self.variants.items,
            "shaders": self.shaders.items,
        });
        document.to_string().into_bytes()
    }
}
