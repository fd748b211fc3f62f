//! Attention in one pass over the keys, with its scores in registers only.
//!
//! ```text
//!                 keys                               columns
//!          ┌────────────────┐                  ┌────────────────┐
//!     rows │ scores = Q · Kᵀ │ ─► weights ─►   │ sums += W · V  │
//!          └────────────────┘                  └────────────────┘
//! ```
//!
//! Both are register tiles of one shape, laid out as a matmul's. For each tile of keys a workgroup
//! computes the dots, turns them into weights, and passes those through workgroup memory as the
//! left factor of the second product. Under a softmax each row keeps its largest logit so far, and
//! scales its sums down when that grows.

use super::factor::{COMPONENTS, Factor, coordinate};
use super::matmul::{Tiles, accumulate, blocks, declare_sums, epilogue, multiply, open, place};
use super::slices::Sliced;
use super::spelled_out::{Attend, Attention};
use crate::ir::{COLUMN, DEPTH, DType, KEY, ROW, Value, ValueId};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::scalar;

pub const NO_LOGIT: u64 = f32::NEG_INFINITY.to_bits() as u64;

/// As [`Tiles::fits`], with the workgroup memory that rows need to combine their threads.
pub fn fits(tiles: &Tiles, workgroup_bytes: u32) -> bool {
    let extra = || 4 * tiles.tile[0] * tiles.thread_grid()[1] + 16;
    tiles.fits(workgroup_bytes)
        && tiles.fits(workgroup_bytes.saturating_sub(extra()))
        && tiles.depth <= tiles.tile[1]
        && (tiles.doubled, tiles.teams) == (false, 1)
}

pub fn emit(emitter: &mut Emitter, tiles: &Tiles) {
    let attention = Attention::of(&emitter.problem.values).expect("validation found its sums");
    let point = open(emitter, tiles);
    let mut kernel = Kernel { emitter, tiles, point, attention: &attention };
    kernel.walk_keys();
    kernel.finish();
}

struct Kernel<'a, 'b> {
    emitter: &'a mut Emitter<'b>,
    tiles: &'a Tiles,
    point: Point<'static>,
    attention: &'a Attention,
}

impl<'a> Kernel<'a, '_> {
    /// The factors share two arrays, so all must agree on their type.
    fn factor(&self, side: usize, value: ValueId, axes: [usize; 2]) -> Factor<'a> {
        Factor::new(self.emitter.problem, self.tiles, side, value, axes)
            .held_as(self.emitter.target.component_stores)
    }

    fn rows(&self) -> std::ops::Range<u32> {
        0..self.tiles.outputs[0]
    }

    /// The weight of a key that does not count.
    fn nothing(&self) -> u64 {
        if self.attention.is_softmax() { NO_LOGIT } else { 0 }
    }

    fn walk_keys(&mut self) {
        let (tiles, attention) = (self.tiles, self.attention);
        declare_sums(self.emitter, tiles, "sum");
        if attention.is_softmax() {
            let lowest = scalar::constant(DType::F32, NO_LOGIT);
            for row in self.rows() {
                self.emitter
                    .code
                    .line(format!("var peak_{row} = {lowest}; var total_{row} = 0.0;"));
            }
        }
        let step = tiles.tile[1];
        self.emitter.code.open(format!("for (var keys = begin; keys < end; keys += {step}u)"));
        self.skip_if_hidden();
        for (number, (_, [left, right])) in attention.dots.iter().enumerate() {
            let sums = format!("dot{number}");
            declare_sums(self.emitter, tiles, &sums);
            if self.emitter.problem.axes[DEPTH].len.value > 0 {
                let factors =
                    [self.factor(0, *left, [ROW, DEPTH]), self.factor(1, *right, [KEY, DEPTH])];
                self.emitter.code.open("");
                accumulate(self.emitter, tiles, &factors, &self.point, &sums);
                self.emitter.code.close();
            }
        }
        let mut weights =
            self.at_scores(attention.weight, &scalar::constant(DType::F32, self.nothing()));
        if attention.is_softmax() {
            self.soften(&mut weights);
        }
        if let Some(value) = attention.value {
            self.mix(&weights, value);
        }
        self.emitter.code.close();
    }

    /// A value at each of the thread's rows and keys, or `outside` for a key past the end.
    fn at_scores(&mut self, value: ValueId, outside: &str) -> Vec<Vec<String>> {
        let (problem, tiles) = (self.emitter.problem, self.tiles);
        let lanes = Lanes::useful(KEY, problem, problem.loads_behind(value).into_iter());
        let width = if lanes.is_some() { WIDTH } else { 1 };
        let mut found = vec![Vec::new(); tiles.outputs[0] as usize];
        for (row, block) in blocks(tiles) {
            for lane in (0..WIDTH).step_by(width as usize) {
                let down = format!("left_first + {}", place(tiles, 0, row));
                let across = format!("keys + {}", place(tiles, 1, block * WIDTH + lane));
                let (at_row, _) = coordinate(self.emitter, ROW, down, tiles.tile[0], 1);
                let (at_key, is_real) = coordinate(self.emitter, KEY, across, tiles.tile[1], width);
                let mut point =
                    self.point.moved(ROW, at_row, None).moved(KEY, at_key, lanes.as_ref());
                for (number, (id, _)) in self.attention.dots.iter().enumerate() {
                    let parts = &COMPONENTS[lane as usize..(lane + width) as usize];
                    let names =
                        parts.iter().map(|part| format!("dot{number}_{row}_{block}.{part}"));
                    point.given.insert(*id, names.collect());
                }
                for name in self.emitter.values(&[value], &point).concat() {
                    found[row as usize].push(match &is_real {
                        Some(real) => self
                            .emitter
                            .code
                            .bind("v", format!("select({outside}, {name}, {real})")),
                        None => name,
                    });
                }
            }
        }
        found
    }

    /// Skips a tile in which a mask that needs no dot, such as a causal one, hides every key.
    fn skip_if_hidden(&mut self) {
        let problem = self.emitter.problem;
        let Value::Select(is_visible, _, otherwise) = problem.values[self.attention.weight] else {
            return;
        };
        let needed = problem.needed(&[is_visible], |_| false);
        if problem.values[otherwise] != Value::Const(DType::F32, self.nothing())
            || self.attention.dots.iter().any(|(id, _)| needed[*id])
        {
            return;
        }
        let any = self.at_scores(is_visible, "false").concat().join(" | ");
        // Whatever it holds at first can only keep a tile from being skipped.
        self.emitter.global("var<workgroup> visible_tile: atomic<u32>;".to_owned());
        let code = &mut self.emitter.code;
        code.line(format!("if {any} {{ atomicStore(&visible_tile, ~keys); }}"));
        code.line("if workgroupUniformLoad(&visible_tile) != ~keys { continue; }");
    }

    /// Each row's `own` value, combined over the threads that share the row.
    fn across_threads(&mut self, own: &[String], combine: fn(&str, &str) -> String) -> Vec<String> {
        let [_, sharers] = self.tiles.thread_grid();
        let len = self.tiles.tile[0] / WIDTH * sharers;
        self.emitter.global(format!("var<workgroup> row_parts: array<vec4<f32>, {len}>;"));
        let code = &mut self.emitter.code;
        let blocks = self.tiles.outputs[0] / WIDTH;
        let start = |block| format!("(left_own * {blocks}u + {block}u) * {sharers}u");
        for (block, rows) in own.chunks(WIDTH as usize).enumerate() {
            code.line(format!(
                "row_parts[{} + right_own] = vec4({});",
                start(block),
                rows.join(", ")
            ));
        }
        code.line("workgroupBarrier();");
        let mut combined = Vec::new();
        for block in 0..blocks as usize {
            let all = code.fresh("all");
            code.line(format!("var {all} = row_parts[{}];", start(block)));
            code.open(format!("for (var other = 1u; other < {sharers}u; other++)"));
            code.line(format!("let part = row_parts[{} + other];", start(block)));
            let parts = COMPONENTS.map(|c| combine(&format!("{all}.{c}"), &format!("part.{c}")));
            code.line(format!("{all} = vec4({});", parts.join(", ")));
            code.close();
            combined.extend(COMPONENTS.map(|component| format!("{all}.{component}")));
        }
        code.line("workgroupBarrier();");
        combined
    }

    /// Turns logits into weights, and brings the sums so far to the same scale.
    fn soften(&mut self, logits: &mut [Vec<String>]) {
        let larger = |a: &str, b: &str| format!("max_f32({a}, {b})");
        let own: Vec<String> = (0..)
            .zip(&*logits)
            .map(|(row, logits)| {
                let step = |peak: String, logit: &String| {
                    self.emitter.code.snapshot("v", &larger(&peak, logit))
                };
                logits.iter().fold(format!("peak_{row}"), step)
            })
            .collect();
        let peaks = self.across_threads(&own, larger);
        let code = &mut self.emitter.code;
        for ((row, logits), peak) in (0..).zip(logits).zip(peaks) {
            let shift = code.snapshot("shift", &format!("softmax_shift({peak})"));
            let scale = code.snapshot("scale", &format!("exp_f32(sub_f32(peak_{row}, {shift}))"));
            for logit in logits.iter_mut() {
                *logit = code.snapshot("weight", &format!("exp_f32(sub_f32({logit}, {shift}))"));
            }
            code.line(format!("peak_{row} = {peak};"));
            code.line(format!("total_{row} = total_{row} * {scale} + ({});", logits.join(" + ")));
            for block in 0..self.tiles.outputs[1] / WIDTH {
                code.line(format!("sum_{row}_{block} *= {scale};"));
            }
        }
    }

    /// Adds the weighted values of this tile of keys to the sums, a slice at a time.
    fn mix(&mut self, weights: &[Vec<String>], value: ValueId) {
        let (tiles, depth) = (self.tiles, self.tiles.depth);
        // The left one only names the array: the threads that hold a slice's weights fill it.
        let factors = [self.factor(0, value, [ROW, KEY]), self.factor(1, value, [COLUMN, KEY])];
        factors[0].declare_array(self.emitter);
        self.emitter.code.line(format!("let stop = min(keys + {}u, end);", tiles.tile[1]));
        self.emitter.code.open(format!("for (var start = keys; start < stop; start += {depth}u)"));
        factors[1].declare(self.emitter);
        factors[1].fetch(self.emitter, &self.point, "start");
        for block in 0..tiles.outputs[1] / WIDTH {
            let key = format!("keys + {} - start", place(tiles, 1, block * WIDTH));
            let key = self.emitter.code.snapshot("n", &key);
            self.emitter.code.open(format!("if {key} < {depth}u"));
            for lane in 0..WIDTH {
                for (first, rows) in
                    (0..).step_by(WIDTH as usize).zip(weights.chunks(WIDTH as usize))
                {
                    let column =
                        rows.iter().map(|row| row[(block * WIDTH + lane) as usize].as_str());
                    let at = [format!("({key} + {lane}u)"), place(tiles, 0, first)];
                    factors[0].write(self.emitter, at, &column.collect::<Vec<_>>());
                }
            }
            self.emitter.code.close();
        }
        factors[1].stash(self.emitter, "start");
        self.emitter.code.line("workgroupBarrier();");
        multiply(self.emitter, tiles, &factors, "sum");
        self.emitter.code.line("workgroupBarrier();");
        self.emitter.code.close();
    }

    fn finish(mut self) {
        let own: Vec<String> = self.rows().map(|row| format!("total_{row}")).collect();
        let has_total = self.attention.sums.iter().any(|(_, part)| *part == Attend::Total);
        let totals =
            if has_total { self.across_threads(&own, |a, b| format!("{a} + {b}")) } else { own };
        epilogue(self.emitter, self.tiles, &self.point, |row, sums| {
            let given = self.attention.sums.iter().map(|&(id, part)| match part {
                Attend::Peak => (id, vec![format!("peak_{row}")]),
                Attend::Total => (id, vec![totals[row as usize].clone()]),
                _ => (id, sums.to_vec()),
            });
            given.collect()
        });
    }
}
