//! Picks how threads share a problem, from its sizes and the adapter's target.
//!
//! Small dynamic problems ignore their sizes, so that a new size there compiles no new shader.

use std::fmt::{Display, Formatter};

use serde::{Deserialize, Serialize};

use super::family::cooperative::{self, Fragments};
use super::family::cooperative_attention::{self, Bands};
use super::family::map::Map;
use super::family::matmul::{INNER, Product, Tiles};
use super::family::rows::{Rows, inner_lanes};
use super::family::spelled_out::{Attention, spelled_out};
use super::family::{attention, decoding, few_rows};
use super::lanes::{WIDTH, distance};
use super::problem::Problem;
use super::{Error, Target, TensorCores, tiling};
use crate::ir::{COLUMN, Dim, Family, ROW};

const THREADS: u32 = 256;
/// From this many points on, a problem's speed matters more than sharing its shader between sizes.
const LARGE: i64 = 1 << 20;
/// Likewise from this many points in a row on.
const LONG_ROW: i64 = 1 << 14;
/// The most items that one thread folds in sequence. It bounds rounding error, and keeps loops
/// short of the 65,535 iterations at which Mesa's software driver silently stops them.
const LONGEST_WALK: i64 = 1024;
/// A product with no more rows or columns than this is too thin for tiles.
const THIN: i64 = 4;
/// The most rows whose folds one thread keeps, and the most taps that it unrolls.
const FEW_ROWS: i64 = 8;
const FEW_TAPS: i64 = 64;

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Map(Map),
    Reduce(Rows),
    /// A product whose teams each take a column for all of its few rows.
    FewRows(Rows),
    /// A product of one short row, whose threads each take a column with every tap unrolled.
    Depthwise(Rows),
    Scan(Rows),
    Matmul(Tiles),
    Cooperative(Fragments, TensorCores),
    Attention(Tiles),
    CooperativeAttention(Bands, TensorCores),
    Decoding,
}

impl Schedule {
    pub fn threads(&self) -> u32 {
        match self {
            Self::Map(map) => map.threads,
            Self::Reduce(rows) | Self::FewRows(rows) | Self::Depthwise(rows) | Self::Scan(rows) => {
                rows.threads()
            }
            Self::CooperativeAttention(bands, units) => bands.threads(*units),
            Self::Decoding => decoding::THREADS,
            Self::Matmul(tiles) | Self::Attention(tiles) => tiles.threads(),
            Self::Cooperative(fragments, units) => fragments.threads(*units),
        }
    }
}

/// Schedules to use in place of the usual choice, for tuning and for tests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    pub(super) map: Option<Map>,
    pub(super) rows: Option<Rows>,
    pub(super) fragments: Option<Fragments>,
    pub(super) tiles: Option<Tiles>,
    pub(super) attention: Option<Tiles>,
    pub(super) bands: Option<Bands>,
    /// The length of a segment of a kernel's inner axis.
    pub(super) segment: Option<u32>,
}

pub struct Scheduler<'a> {
    pub target: &'a Target,
    pub overrides: &'a Overrides,
}

/// The power of two at or above `value`, within `low..=high`.
fn power_of_two(value: i64, low: u32, high: u32) -> u32 {
    (value.clamp(low.into(), high.into()) as u32).next_power_of_two()
}

pub(super) fn ceil_div(top: i64, bottom: impl Into<i64>) -> i64 {
    let bottom = bottom.into().max(1);
    (top + bottom - 1) / bottom
}

impl Scheduler<'_> {
    pub fn is_large(points: Dim) -> bool {
        points.value >= LARGE
    }

    /// Whether a fold takes long enough to be worth a shader for its sizes.
    fn heeds_sizes(problem: &Problem) -> bool {
        let is_long = problem.inner.is_some_and(|axis| problem.axes[axis].len.value >= LONG_ROW);
        is_long || Self::is_large(problem.rows() * problem.row_len())
    }

    pub fn pick(&self, problem: &Problem) -> Result<Schedule, Error> {
        let problem = &spelled_out(problem);
        if problem.family == Family::Attention && Attention::of(&problem.values).is_none() {
            return Err(Error::BadSchedule("attention with several outputs".to_owned()));
        }
        let schedule = match problem.family {
            Family::Map | Family::Sort => {
                Schedule::Map(self.overrides.map.unwrap_or_else(|| Self::map(problem)))
            }
            Family::Scan => Schedule::Scan(self.rows(problem)),
            Family::Reduce | Family::Gemm | Family::Attention => {
                self.tiled(problem).map_or_else(|| self.folded(problem), |pair| pair.0)
            }
        };
        let bytes = self.target.workgroup_bytes;
        let fits = match schedule {
            Schedule::Map(map) => {
                (1..=THREADS).contains(&map.threads) && (1..=64).contains(&map.steps)
            }
            Schedule::Reduce(rows)
            | Schedule::FewRows(rows)
            | Schedule::Depthwise(rows)
            | Schedule::Scan(rows) => {
                [rows.team, rows.rows].iter().all(|side| side.is_power_of_two() && *side <= THREADS)
                    && rows.threads() <= THREADS
                    && (1..=64).contains(&rows.steps)
            }
            Schedule::Matmul(tiles) => tiles.fits(bytes),
            Schedule::Cooperative(fragments, units) => fragments.fits(units, bytes),
            Schedule::Attention(tiles) => attention::fits(&tiles, bytes),
            Schedule::CooperativeAttention(bands, units) => bands.fits(problem, units, bytes),
            Schedule::Decoding => true,
        };
        if fits { Ok(schedule) } else { Err(Error::BadSchedule(schedule.to_string())) }
    }

    /// The length of the segments to cut the inner axis into, if it should be cut: because rows
    /// are too long for one team, or too few to fill the adapter.
    pub fn segment_len(&self, problem: &Problem) -> Option<Dim> {
        problem.inner?;
        let problem = &spelled_out(problem);
        let (rows, len) = (problem.rows().value, problem.row_len().value);
        let usual = if let Some((_, parts)) = self.tiled(problem) {
            ceil_div(len, parts).min(LONGEST_WALK * 32)
        } else {
            let (team, rows) = match self.folded(problem) {
                Schedule::FewRows(layout) => (layout.team, rows / problem.axes[ROW].len.value),
                _ => (self.rows(problem).team, rows),
            };
            let team = i64::from(team);
            // Each segment would need the whole norm.
            let may_split = Self::heeds_sizes(problem) && !Self::has_prologue(problem);
            let parts = if may_split { self.target.busy_threads / (rows * team) } else { 1 };
            // A second dispatch costs more than a short walk.
            let parts = parts.min(len / (team * 32));
            ceil_div(len, parts).min(team * LONGEST_WALK)
        };
        let segment = self.overrides.segment.map_or(usual, i64::from).max(2);
        // Whole multiples keep vectors and tile steps from straddling segments.
        let factor = 1 << segment.min(64).ilog2();
        let segment = ceil_div(segment, factor) * factor;
        (segment < len).then(|| {
            let is_fixed = (problem.rows() * problem.row_len()).is_fixed();
            if is_fixed { Dim::fixed(segment) } else { Dim::dynamic(segment, "segment", factor) }
        })
    }

    fn map(problem: &Problem) -> Map {
        let is_short = problem.values.len() <= 64;
        Map {
            threads: THREADS,
            steps: if Self::is_large(problem.rows()) && is_short { 2 } else { 1 },
        }
    }

    /// The schedule of a problem that runs as folds over rows.
    fn folded(&self, problem: &Problem) -> Schedule {
        if Self::has_few_rows(problem) {
            // Each row's folds and stores add to a thread's registers.
            let rows = self.rows(&few_rows::unrolled(problem));
            let usual = Rows { team: rows.team.min(64), steps: 2, resident: false, ..rows };
            let usual = Rows { rows: THREADS / usual.team, ..usual };
            return Schedule::FewRows(self.overrides.rows.unwrap_or(usual));
        }
        if Self::is_depthwise(problem) && self.overrides.rows.is_none() {
            let steps = problem.row_len().value as u32;
            let rows = Rows { team: 1, rows: THREADS, across: true, steps, resident: true };
            return Schedule::Depthwise(rows);
        }
        Schedule::Reduce(self.rows(problem))
    }

    /// Whether it is a product of one short row, in which neighbouring columns read neighbours.
    fn is_depthwise(problem: &Problem) -> bool {
        let taps = problem.row_len();
        let mut tapped =
            problem.accesses().map(|pair| pair.1).filter(|index| index.names_axis(INNER));
        problem.family == Family::Gemm
            && problem.axes[ROW].len.is(1)
            && !problem.axes[COLUMN].len.is(1)
            && taps.is_fixed()
            && (1..=FEW_TAPS).contains(&taps.value)
            && problem.segments.is_none()
            && tapped.all(|index| distance(problem, &[index], COLUMN) <= 2)
            && !Self::has_prologue(problem)
    }

    /// Whether it is a product whose few rows gain from sharing the loads of the other factor.
    fn has_few_rows(problem: &Problem) -> bool {
        let len = |axis: usize| problem.axes[axis].len;
        problem.family == Family::Gemm
            && len(ROW).is_fixed()
            && (2..=FEW_ROWS).contains(&len(ROW).value)
            && Self::is_large(problem.rows() * problem.row_len())
            && len(COLUMN).value > FEW_ROWS
            && problem.windows.is_empty()
            && !Self::has_prologue(problem)
    }

    fn rows(&self, problem: &Problem) -> Rows {
        if let Some(forced) = self.overrides.rows {
            return forced;
        }
        let (rows, len) = (problem.rows(), problem.row_len());
        let is_small = !Self::heeds_sizes(problem);
        let across = Self::runs_across_rows(problem);
        let width = if !across && inner_lanes(problem).is_some() { WIDTH } else { 1 };
        if Self::has_prologue(problem) {
            // Each workgroup repeats the prologue, so it takes enough rows to pay for that.
            let each = ceil_div(len.value, 32 * width).max(1);
            let resident = each <= 8 && len.is_fixed();
            let steps = if resident { each as u32 } else { 4 };
            return Rows { team: 32, rows: 8, across, steps, resident };
        }
        if is_small && !(rows * len).is_fixed() && !len.is_fixed() {
            return Rows { team: 32, rows: 8, across, steps: 1, resident: false };
        }
        let rows = if is_small && !rows.is_fixed() { 64 } else { rows.value };
        let items = ceil_div(len.value, width);
        let to_fill = ceil_div(self.target.busy_threads, rows);
        let team = if across {
            power_of_two(to_fill.min(items / 8), 1, if rows >= 1024 { 8 } else { 32 })
        } else {
            // At least a cache line of each row at once, and about four items a thread.
            power_of_two(ceil_div(items, 4).max(to_fill.min(items)).max(items.min(8)), 1, THREADS)
        };
        let each = ceil_div(items, team);
        let budget = if problem.values.len() <= 64 { 32 / width } else { 2 };
        let resident = each <= budget.min(16).into();
        let steps = if resident { each.max(1) as u32 } else { budget.min(4) };
        Rows { team, rows: THREADS / team, across, steps, resident }
    }

    /// Whether it is a product that computes the norm before it.
    fn has_prologue(problem: &Problem) -> bool {
        problem.family == Family::Gemm && problem.passes().len() > 1
    }

    /// Whether memory runs from row to row rather than along a row.
    fn runs_across_rows(problem: &Problem) -> bool {
        let fastest = problem.outer_axes().into_iter().rfind(|axis| !problem.axes[*axis].len.is(1));
        let (Some(inner), Some(outer)) = (problem.inner, fastest) else { return false };
        let indices = problem.accesses().map(|(_, index)| index);
        let varying: Vec<_> = indices.filter(|index| index.names_axis(inner)).collect();
        let cost = |axis| distance(problem, &varying, axis);
        // An index that stays in place from row to row is cached either way.
        let moving = varying.iter().filter(|index| distance(problem, &[index], outer) > 0).count();
        problem.segments.is_none_or(|segments| segments.axis != outer)
            && moving > 0
            && cost(outer) + ((varying.len() - moving) as i64) < cost(inner)
    }

    /// The schedule of a problem that is tiled, and the parts to cut its inner axis into.
    fn tiled(&self, problem: &Problem) -> Option<(Schedule, i64)> {
        let points = problem.rows() * problem.row_len();
        let ignores_sizes = !points.is_fixed() && !Self::is_large(points);
        let units = self.target.tensor_cores;
        if problem.family == Family::Attention {
            let is_forced = self.overrides.attention.is_some() || self.overrides.bands.is_some();
            if let Some(parts) = tiling::for_decoding(problem, self.target).filter(|_| !is_forced) {
                return Some((Schedule::Decoding, parts));
            }
            let usual = || tiling::for_attention(problem, self.target, ignores_sizes);
            let (tiles, parts) = self.overrides.attention.map_or_else(usual, |forced| (forced, 1));
            let units = units.filter(|units| cooperative_attention::suits(problem, *units));
            let bands = units.filter(|_| self.overrides.attention.is_none()).and_then(|units| {
                let usual = || tiling::bands(problem, self.target, units, ignores_sizes);
                Some(Schedule::CooperativeAttention(self.overrides.bands.or_else(usual)?, units))
            });
            return Some((bands.unwrap_or(Schedule::Attention(tiles)), parts));
        }
        let (tiles, parts) = self.tiles(problem, ignores_sizes)?;
        let units = units.filter(|_| self.overrides.tiles.is_none() && cooperative::suits(problem));
        let Some(units) = units else { return Some((Schedule::Matmul(tiles), parts)) };
        let usual = || tiling::for_tensor_cores(problem, self.target, units, ignores_sizes);
        let (fragments, parts) = self.overrides.fragments.map_or_else(usual, |forced| (forced, 1));
        Some((Schedule::Cooperative(fragments, units), parts))
    }

    /// The tiles of a matmul and the parts to cut its inner axis into, unless it is so thin that
    /// it is better off as a reduction.
    fn tiles(&self, problem: &Problem, ignores_sizes: bool) -> Option<(Tiles, i64)> {
        (problem.family == Family::Gemm).then(|| Product::of(problem))??;
        if let Some(forced) = self.overrides.tiles {
            return Some((forced, 1));
        }
        let is_thin = |axis: usize| {
            let side = problem.axes[axis].len;
            side.value <= THIN && (side.is_fixed() || !ignores_sizes)
        };
        if is_thin(ROW) || is_thin(COLUMN) || Self::has_few_rows(problem) {
            return None;
        }
        Some(if ignores_sizes {
            (tiling::SMALLEST, 1)
        } else {
            tiling::ranked(problem, self.target).first().copied().unwrap_or((tiling::SMALLEST, 1))
        })
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        let doubling = |doubled| if doubled { ", double-buffered" } else { "" };
        match self {
            Self::Map(map) => write!(f, "map: {} threads x {} steps", map.threads, map.steps),
            Self::Decoding => write!(f, "attention by rows: {} keys a step", decoding::THREADS),
            Self::Depthwise(rows) => write!(f, "depthwise: {} taps a thread", rows.steps),
            Self::Reduce(rows) | Self::FewRows(rows) | Self::Scan(rows) => write!(
                f,
                "{}: {} rows x {} threads x {} steps{}{}",
                match self {
                    Self::Scan(_) => "scan",
                    Self::FewRows(_) => "few-row product",
                    _ => "reduce",
                },
                rows.rows,
                rows.team,
                rows.steps,
                if rows.across { ", across rows" } else { "" },
                if rows.resident { ", in registers" } else { "" },
            ),
            Self::Cooperative(fragments, units) => {
                let ([rows, columns], depth) =
                    (fragments.tile(*units), fragments.depth * units.fragment);
                write!(
                    f,
                    "cooperative matmul: {rows}x{columns}x{depth} tiles, {} threads{}",
                    self.threads(),
                    doubling(fragments.doubled),
                )
            }
            Self::CooperativeAttention(bands, units) => {
                let (rows, keys) = (self.threads(), bands.keys * units.fragment);
                write!(f, "cooperative attention: {rows} rows x {keys} keys")
            }
            Self::Matmul(tiles) | Self::Attention(tiles) => {
                let Tiles { tile: [rows, columns], outputs: [down, across], depth, .. } = tiles;
                let family = if matches!(self, Self::Matmul(_)) { "matmul" } else { "attention" };
                write!(f, "{family}: {rows}x{columns}x{depth} tiles, {down}x{across} a thread")?;
                if tiles.teams > 1 {
                    write!(f, ", {} teams", tiles.teams)?;
                }
                f.write_str(doubling(tiles.doubled))
            }
        }
    }
}
