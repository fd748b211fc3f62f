//! Picks a problem's schedule and its split-K: the default ones, or those that a config asks for.

use serde::{Deserialize, Serialize};

use crate::ir::Dim;
use crate::kernels::{AnySchedule, ceil_div, rounded_segment};
use crate::problem::Problem;
use crate::target::Target;

/// What to use in place of the default choice, for tuning and for tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// For each problem that it can run.
    schedule: Option<AnySchedule>,
    /// The parts to cut the inner axis of those into, or of all if there is no schedule.
    split_k: Option<u32>,
}

impl Config {
    /// Every config that is worth trying on `problem`, the default choice first.
    pub(super) fn candidates(problem: &Problem, target: &Target) -> Vec<Self> {
        let all = AnySchedule::candidates(problem, target).into_iter();
        all.map(|(schedule, splits)| Self {
            schedule: Some(schedule),
            split_k: Some(splits as u32),
        })
        .collect()
    }

    /// The same for the merge of a split, which is split again only if it must be.
    pub(super) fn for_merges(self) -> Self {
        Self { split_k: None, ..self }
    }

    pub(super) fn schedule(&self, problem: &Problem, target: &Target) -> AnySchedule {
        self.choose(problem, target).0
    }

    /// The length of the segments to cut the inner axis into, if it should be cut: because rows are
    /// too long for one workgroup, or too few to fill the GPU.
    pub(super) fn segment_len(&self, problem: &Problem, target: &Target) -> Option<Dim> {
        problem.inner?;
        let (schedule, splits) = self.choose(problem, target);
        let len = problem.row_len().value;
        let (segment, factor) =
            rounded_segment(ceil_div(len, splits).min(schedule.longest_segment()));
        let is_fixed = problem.points().is_fixed();
        (segment < len).then(|| {
            if is_fixed { Dim::fixed(segment) } else { Dim::dynamic(segment, "segment", factor) }
        })
    }

    /// The schedule and its parts. The default choice supplies what this config leaves open.
    fn choose(&self, problem: &Problem, target: &Target) -> (AnySchedule, i64) {
        let forced = self.schedule.filter(|schedule| schedule.launch(problem, target).is_some());
        let splits = self.split_k.filter(|_| forced == self.schedule).map(i64::from);
        forced.zip(splits).unwrap_or_else(|| {
            let default = AnySchedule::default_for(problem, target);
            (forced.unwrap_or(default.0), splits.unwrap_or(default.1))
        })
    }
}
