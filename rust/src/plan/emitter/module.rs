//! Opens the entry point, and wraps the finished body in the declarations that it needs.

use std::collections::BTreeSet;

use super::Emitter;
use crate::ir::{Dim, Program};
use crate::plan::access::{Accessors, bound_pages};
use crate::plan::shader::Code;
use crate::plan::{Binding, Dispatch, MAX_ELEMENTS, Shader, overruns, prelude};

/// The most workgroups along one dimension of a grid.
const GRID_LIMIT: u32 = 65_535;

fn first_row() -> Dim {
    Dim::dynamic(0, "first row", 1)
}

/// One of several problems in a module.
pub(super) struct Part {
    groups: Dim,
    subgroups: bool,
}

impl Emitter<'_> {
    /// Opens `main` for `groups` workgroups, numbered by `group`, of `threads` each, numbered by
    /// `thread`. With `subgroups`, the threads of a subgroup have neighbouring numbers. That takes
    /// full subgroups, which the adapter is probed for.
    pub fn open_main(&mut self, groups: Dim, threads: u32, subgroups: bool) {
        if let Some(parts) = &mut self.parts {
            self.code.open(format!("fn part{}(group: u32, thread: u32)", parts.len()));
            parts.push(Part { groups, subgroups });
            return;
        }
        let bursts = self.work.worst_cost().div_ceil(self.target.longest_work) as i64;
        let bursts = bursts.min(groups.value).clamp(1, GRID_LIMIT.into());
        let height = groups.div_ceil(GRID_LIMIT).max(Dim::fixed(bursts));
        let width = (groups + height - Dim::ONE).div_floor(height).unwrap_or(Dim::ONE);
        let builtins = if subgroups {
            "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) subgroup_size: u32, \
             @builtin(subgroup_invocation_id) member: u32"
        } else {
            "@builtin(local_invocation_index) thread: u32"
        };
        self.code.line(format!("@compute @workgroup_size({threads})"));
        self.code.open(format!("fn main(@builtin(workgroup_id) workgroup: vec3<u32>, {builtins})"));
        if subgroups {
            self.code.line("let thread = subgroup * subgroup_size + member;");
        }
        if self.hides_uniforms {
            // `opaque` rests on a zero that no compiler knows, and a grid has only one layer.
            self.code.line("zero = parameters.zero | workgroup.z;");
        }
        if height.is(1) {
            self.code.line("let group = workgroup.x;");
        } else {
            let (width, groups) = (self.size(width), self.size(groups));
            let row = self.shifted("workgroup.y", if bursts > 1 { first_row() } else { Dim::ZERO });
            self.code.line(format!("let group = {row} * {width} + workgroup.x;"));
            self.code.line(format!("if group >= {groups} {{ return; }}"));
        }
        self.grid = [width, height];
    }

    /// Writes a `main` that gives each part a range of workgroups. Returns `None` if the parts do
    /// not go together after all.
    pub fn call_parts(&mut self, threads: u32) -> Option<()> {
        let parts = self.parts.take()?;
        let groups = parts.iter().fold(Dim::ZERO, |all, part| all + part.groups);
        let names = self.globals.iter().map(|global| global.split(':').next());
        if names.collect::<BTreeSet<_>>().len() < self.globals.len() || groups.value > MAX_ELEMENTS
        {
            return None;
        }
        self.open_main(groups, threads, parts.iter().any(|part| part.subgroups));
        let mut first = Dim::ZERO;
        for (number, part) in parts.iter().enumerate() {
            let (start, count) = (self.size(first), self.size(part.groups));
            self.code.line(format!(
                "if group - {start} < {count} {{ part{number}(group - {start}, thread); }}"
            ));
            first = first + part.groups;
        }
        self.code.close();
        Some(())
    }

    pub fn finish(mut self, schedule: String) -> Dispatch {
        let target = self.target;
        let mut declared =
            vec![(Binding::Parameters, "var<uniform> parameters: Parameters;".to_owned())];
        if self.code.text.contains("scalars[") {
            let vectors = Program::MAX_SCALARS / 2;
            declared.push((
                Binding::Scalars,
                format!("var<uniform> scalars: array<vec4<u32>, {vectors}>;"),
            ));
        }
        if target.detects_overruns
            || prelude::reached_from(&self.code.text, target).contains("&faults")
        {
            declared.push((
                Binding::Faults,
                "var<storage, read_write> faults: atomic<u32>;".to_owned(),
            ));
        }

        let (mut functions, mut pages) = (Code::default(), Vec::new());
        let usages = std::mem::take(&mut self.usage);
        for (id, reached) in std::mem::take(&mut self.reached).into_iter().enumerate() {
            let (Some((operand, reached)), usage) = (reached, &usages[id]) else { continue };
            let bound = bound_pages(usage, reached);
            let page_len = self.target.page_bytes / operand.dtype.bytes();
            let page_len = (operand.len.value as u64 > page_len).then_some(page_len);
            let numbers = bound.iter().enumerate().map(|(position, page)| {
                // The last page needs no test: it takes what the others leave.
                let is_tested = position + 1 < bound.len();
                self.size(if is_tested {
                    Dim::dynamic((*page).into(), (id, position), 1)
                } else {
                    Dim::ZERO
                })
            });
            let layout = (numbers.collect(), page_len);
            let mut accessors =
                Accessors::new(id, operand.dtype, usage, layout, target.float_atomics);
            if target.detects_overruns {
                let last = bound.last().filter(|_| page_len.is_some());
                let last_page = last.map(|page| Dim::dynamic((*page).into(), (id, "last"), 1));
                // An empty buffer has room for the one element that a discarded load reads.
                let len = if usage.writes() { operand.len } else { operand.len.max(Dim::ONE) };
                accessors.limits = Some((self.size(len), last_page.map(|page| self.size(page))));
            }
            let binding = Binding::Storage { writable: usage.writes() };
            declared.extend(accessors.declarations().map(|declaration| (binding, declaration)));
            accessors.define(&mut functions);
            pages.extend(bound.into_iter().map(|page| (operand.slot, page)));
        }

        let mut head = Code::default();
        head.line(format!("// {schedule}"));
        if self.uses_tensor_cores {
            head.line("enable f16;\nenable wgpu_cooperative_matrix;");
        }
        if self.has_float64 {
            head.line("enable wgpu_f64;");
        }
        let fields: String = (0..self.parameters.len()).map(|id| format!(", p{id}: u32")).collect();
        head.line(format!("struct Parameters {{ zero: u32{fields} }}\n"));
        for (number, (_, declaration)) in declared.iter().enumerate() {
            head.line(format!("@group(0) @binding({number}) {declaration}"));
        }
        self.globals.iter().for_each(|global| head.line(global));
        let body = functions.text + &self.code.text;
        let mut library = prelude::reached_from(&body, target);
        if self.hides_uniforms {
            head.line("var<private> zero: u32;");
            library = library.replace("parameters.zero", "zero");
        }
        let mut wgsl = format!("{}\n{library}{body}", head.text);
        if let Some(defect) = target.defect {
            wgsl = defect.injected_into(&wgsl);
        }
        if target.detects_overruns {
            let fragment = target.tensor_cores.map_or(0, |units| units.fragment);
            wgsl = overruns::detected_in(&wgsl, fragment);
        }
        let shader =
            Shader { wgsl, bindings: declared.into_iter().map(|(binding, _)| binding).collect() };
        let sizes: Vec<u32> = self.parameters.iter().map(|dim| dim.value as u32).collect();
        Dispatch {
            schedule,
            shader,
            pages,
            parameters: [0].into_iter().chain(sizes).collect(),
            grid: self.grid.map(|side| side.value as u32),
            first_row: self.parameters.iter().position(|dim| *dim == first_row()).map(|at| at + 1),
            dims: (self.parameters, self.grid),
            work: self.work,
        }
    }
}
