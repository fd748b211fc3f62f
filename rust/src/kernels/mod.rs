//! The schedules: how workgroups and their threads share a problem, written on the tile layer.
//!
//! Each has a file, and a line in the registry below, which feeds selection, tuning and tests.

mod columns;
mod cores;
mod depthwise;
mod elementwise;
mod fft;
mod flash;
mod flash_decoding;
mod gemm;
mod gemv;
mod histogram;
mod reduce;
mod rows;
mod scan;
mod sort;
mod stationary_gemv;
mod streaming_attention;
mod transpose;
mod wide_gemv;

use std::borrow::Cow;
use std::fmt::{Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{Launch, Workgroup};

/// The most threads in a workgroup, by WebGPU's baseline limits.
const THREADS: u32 = 256;
/// The most items that one thread reduces in sequence. It bounds rounding error, and keeps loops
/// short of the 65,535 iterations at which Mesa's software driver silently stops them.
const LONGEST_WALK: i64 = 1024;

/// A way to run some problems. A value of it holds the tile sizes, and prints for `explain`.
pub trait Schedule: Display + Sized {
    /// Those worth trying on `problem`, the most promising first, each with a number of parts for
    /// split-K. It declines by giving none. Any that cannot be launched are passed over.
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)>;

    /// Its workgroups, unless it cannot run `problem` on `target`. It may come from a file.
    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch>;

    fn emit(&self, g: &Workgroup);

    /// The problem in the form that [`Self::emit`] wants.
    fn rewrite<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
        Cow::Borrowed(problem)
    }

    /// The most points of the inner axis that it takes without a split.
    fn longest_segment(&self) -> i64 {
        32 * LONGEST_WALK
    }
}

macro_rules! registry {
    ($($module:ident::$name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum AnySchedule {
            $($name($module::$name),)*
        }

        /// Each schedule's candidates.
        const REGISTRY: &[fn(&Problem, &Target) -> Vec<(AnySchedule, i64)>] = &[$(|problem, target| {
            let own = $module::$name::candidates(problem, target).into_iter();
            own.map(|(schedule, splits)| (AnySchedule::$name(schedule), splits)).collect()
        },)*];

        impl AnySchedule {
            pub fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
                let launch = match self { $(Self::$name(it) => it.launch(problem, target),)* };
                launch.filter(|launch| launch.threads <= THREADS)
            }

            pub fn emit(&self, g: &Workgroup) {
                match self { $(Self::$name(it) => it.emit(g),)* }
            }

            pub fn rewrite<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
                match self { $(Self::$name(it) => it.rewrite(problem),)* }
            }

            pub fn longest_segment(&self) -> i64 {
                match self { $(Self::$name(it) => it.longest_segment(),)* }
            }
        }

        impl Display for AnySchedule {
            fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
                match self { $(Self::$name(it) => it.fmt(f),)* }
            }
        }
    };
}

// Of those that accept a problem, the first gives its default.
registry! {
    transpose::Transpose,
    elementwise::Elementwise,
    columns::Columns,
    reduce::Reduce,
    scan::Scan,
    sort::RadixSort,
    histogram::Histogram,
    fft::Fft,
    depthwise::Depthwise,
    wide_gemv::WideGemv,
    stationary_gemv::StationaryGemv,
    gemv::Gemv,
    gemm::Gemm,
    streaming_attention::StreamingAttention,
    flash_decoding::FlashDecoding,
    flash::Flash,
}

impl AnySchedule {
    /// The one that `problem` gets unless it is tuned, with its parts.
    pub fn default_for(problem: &Problem, target: &Target) -> (Self, i64) {
        let mut all = REGISTRY.iter().flat_map(|candidates| candidates(problem, target));
        let found = all.find(|(schedule, _)| schedule.launch(problem, target).is_some());
        found.expect("every problem has a schedule at the baseline limits")
    }

    /// All that can run `problem`, the default one first. Schedules take turns, so that a short search
    /// tries the best of each.
    pub fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let ranked = REGISTRY.iter().flat_map(|candidates| {
            let own = candidates(problem, target).into_iter();
            own.filter(|(schedule, _)| schedule.launch(problem, target).is_some()).enumerate()
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut distinct = Vec::new();
        for (_, candidate) in ranked {
            if !distinct.contains(&candidate) {
                distinct.push(candidate);
            }
        }
        distinct
    }

    /// The same with so many threads, if it runs as well with any number.
    pub fn with_threads(self, threads: u32) -> Option<Self> {
        let Self::Elementwise(it) = self else { return None };
        Some(Self::Elementwise(elementwise::Elementwise { threads, ..it }))
    }
}

pub fn ceil_div(top: i64, bottom: impl Into<i64>) -> i64 {
    let bottom = bottom.into().max(1);
    (top + bottom - 1) / bottom
}

/// The length that a segment of at least `len` points gets, and a factor of it.
pub fn rounded_segment(len: i64) -> (i64, i64) {
    let len = len.max(2);
    // Whole multiples keep vectors and steps from straddling segments.
    let factor = 1 << len.min(64).ilog2();
    (ceil_div(len, factor) * factor, factor)
}

/// Whether each of `sizes` is a power of two in `1..=most`.
fn are_powers_of_two(sizes: &[u32], most: u32) -> bool {
    sizes.iter().all(|size| size.is_power_of_two() && *size <= most)
}
