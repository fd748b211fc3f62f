//! The Fourier transforms of a workgroup's rows, in Stockham's order, which needs no bit reversal.
//!
//! After stages whose radices multiply to `done`, butterfly `j` of a stage of radix `r` takes the
//! numbers at `j + s · len / r`. It multiplies them by `w^(s · (j % done))`, where `w` is the root of
//! order `done · r`, and puts their transform at `j / done · done · r + j % done + q · done`.
//!
//! The first stage loads from the problem and the last stores to it. Between stages the rows lie in
//! shared memory.
//!
//! Real numbers pair up as complex ones, in a transform `Z` of half their length. The transforms of
//! the even and the odd ones are the parts of `Z` that do and do not mirror themselves.

use std::rc::Rc;

use super::Workgroup;
use super::butterfly::{Complex, butterfly};
use crate::access::{Point, Write};
use crate::ir::{Value, ValueId};
use crate::problem::Vector;
use crate::shader::{Scalar, SharedArray, Ty, Val};

const COMPLEX: Ty = Ty::Vector(Scalar::F32, 2);

pub struct Transform {
    /// The largest first.
    pub radices: Vec<u32>,
    /// Threads that share a row. It need not be a power of two.
    pub lanes: u32,
    pub rows: u32,
    /// Whether neighbouring threads take neighbouring rows, when they load and when they store.
    pub across: [bool; 2],
    /// Whether the pairs are real numbers. Then one more step follows the stages, and it stores.
    pub is_real: bool,
}

/// A thread's part in a stage.
struct Seat<'a> {
    lane: Val<'a>,
    /// Where its row begins in shared memory.
    start: Val<'a>,
    /// It stands for the two parts of a number in that row.
    point: Point<'a>,
    live: Val<'a>,
}

impl Transform {
    pub fn shared_bytes(&self) -> u32 {
        if self.last() > 0 { self.rows * self.pitch() * COMPLEX.bytes() } else { 0 }
    }

    /// Runs the problem's stores with the transform of `signal` as its value `id`.
    pub fn run<'a>(&self, g: &Workgroup<'a>, (id, signal): (ValueId, ValueId)) {
        let (b, len, last) = (g.b, self.len(), self.last());
        let shared: Option<SharedArray> =
            (last > 0).then(|| b.shared(COMPLEX, self.rows * self.pitch()));
        let mut done = 1;
        for (stage, &radix) in self.radices.iter().enumerate() {
            let seat = self.seat(g, self.across[usize::from(stage == last)]);
            let count = len / radix;
            let slots = |first, stride| {
                let (shared, first, stride) = (
                    shared.expect("it has stages"),
                    self.slot(&seat, first),
                    self.padded(b.u32(stride)),
                );
                (0..radix).map(move |n| shared.at(first + stride * n))
            };
            // A thread past the last butterfly repeats that one, and drops its results.
            let butterflies = (0..count).step_by(self.lanes as usize).map(|first| {
                let (number, has_edge) = (seat.lane + first, first + self.lanes > count);
                let j = if has_edge { number.min(count - 1) } else { number }.bind("j");
                let inputs = if stage == 0 {
                    load(g, &seat.point, signal, j, [radix, count])
                } else {
                    let numbers =
                        slots(j, count).map(|it| it.get()).map(|z| Complex(z.part(0), z.part(1)));
                    twiddled(numbers, None, (j % done).bind("k"), done * radix)
                };
                (j, if has_edge { number.below(count) } else { b.bool(true) }, inputs)
            });
            let butterflies: Vec<_> = butterflies.collect();
            if stage > 0 && stage < last {
                b.barrier();
            }
            for (j, exists, inputs) in butterflies {
                let results = butterfly(&inputs);
                if stage == last {
                    let places = (0..radix).map(|q| j + q * count);
                    store(g, &seat.point, id, places.zip(results), seat.live & exists);
                    continue;
                }
                b.when(exists, || {
                    let places = slots(j / done * (done * radix) + j % done, done);
                    places.zip(results).for_each(|(place, z)| place.set(Val::vector(&[z.0, z.1])));
                });
            }
            if stage < last {
                b.barrier();
            }
            done *= radix;
        }
        if let Some(shared) = shared.filter(|_| self.is_real) {
            self.separate(g, id, shared);
        }
    }

    /// Stores the transform of real numbers. A thread takes two numbers that mirror each other.
    fn separate<'a>(&self, g: &Workgroup<'a>, id: ValueId, shared: SharedArray<'a>) {
        let (b, len, seat) = (g.b, self.len(), self.seat(g, self.across[1]));
        b.count([seat.lane, b.u32(len / 2 + 1)], self.lanes, |k| {
            let mirror = (b.u32(len) - k).bind("mirror");
            let [own, other] = [k, mirror % len].map(|place| {
                let z = shared.at(self.slot(&seat, place.bind("place"))).get();
                Complex(z.part(0), z.part(1)).scaled(0.5)
            });
            let even = own + other.conjugate();
            let odd = (own - other.conjugate()).turned(1) * Complex::root(k, 2 * len);
            store(g, &seat.point, id, [(k, even + odd)].into_iter(), seat.live);
            let mirrored = [(mirror, (even - odd).conjugate())].into_iter();
            store(g, &seat.point, id, mirrored, seat.live & k.below(mirror));
        });
    }

    /// The number of the step that stores.
    fn last(&self) -> usize {
        self.radices.len() - usize::from(!self.is_real)
    }

    fn slot<'a>(&self, seat: &Seat<'a>, place: Val<'a>) -> Val<'a> {
        (seat.start + self.padded(place)).bind("slot")
    }

    fn seat<'a>(&self, g: &Workgroup<'a>, across: bool) -> Seat<'a> {
        let (thread, rows, problem) = (g.b.thread(), g.tile[1], g.problem);
        let [row, lane] = if across {
            [thread % self.rows, thread / self.rows]
        } else {
            [thread / self.lanes, thread % self.lanes]
        };
        let (number, mut point) = ((rows.start + row).bind("row"), g.point.clone());
        g.unflatten(number.min(rows.extent.end - 1).bind("n"), &problem.outer_axes(), &mut point);
        point.vector = Some(Rc::new(Vector::along(problem.inner_axis(), 2, problem)));
        let start = (row * self.pitch()).bind("start");
        Seat { lane: lane.bind("lane"), start, point, live: number.below(rows.extent.end) }
    }

    fn len(&self) -> u32 {
        self.radices.iter().product()
    }

    /// The first stage's butterflies write an odd distance apart, and so to different banks.
    fn padded<'a>(&self, place: Val<'a>) -> Val<'a> {
        if self.radices[0].is_multiple_of(2) { place + place / self.radices[0] } else { place }
    }

    fn pitch(&self) -> u32 {
        (self.len() / self.radices[0] * (self.radices[0] | 1)) | 1
    }
}

/// The numbers that butterfly `j` of the first stage takes.
fn load<'a>(
    g: &Workgroup<'a>,
    row: &Point<'a>,
    signal: ValueId,
    j: Val<'a>,
    [radix, stride]: [u32; 2],
) -> Vec<Complex<'a>> {
    let numbers = |value| {
        let parts =
            (0..radix).map(move |s| g.values(&[value], &at(g, row, j + s * stride)).swap_remove(0));
        parts.map(|parts| Complex(parts[0], parts[1])).collect::<Vec<_>>()
    };
    let Value::Twiddled(value, turns, order) = g.problem.values[signal] else {
        return numbers(signal);
    };
    let turns = g.values(&[turns], row)[0][0].bitcast(Ty::U32);
    twiddled(numbers(value).into_iter(), Some(j * turns), (turns * stride).bind("k"), order)
}

fn store<'a>(
    g: &Workgroup<'a>,
    row: &Point<'a>,
    id: ValueId,
    results: impl Iterator<Item = (Val<'a>, Complex<'a>)>,
    live: Val<'a>,
) {
    let stores: Vec<_> = g.problem.stores.iter().collect();
    let writes = results.flat_map(|(place, z)| {
        let mut point = at(g, row, place);
        point.given.insert(id, vec![z.0, z.1]);
        g.stores(&stores, &point, g.b.bool(true))
    });
    g.b.when(live, || writes.collect::<Vec<_>>().into_iter().for_each(Write::commit));
}

fn at<'a>(g: &Workgroup<'a>, row: &Point<'a>, place: Val<'a>) -> Point<'a> {
    let mut point = row.clone();
    point.coordinates[g.problem.inner_axis()] = (place * 2).bind("n");
    point
}

/// Number `s` times the root of this `order` to the power of `first + s · step`.
///
/// Only the roots for a power of two are computed afresh, so the others are a few products from exact.
fn twiddled<'a>(
    numbers: impl Iterator<Item = Complex<'a>>,
    first: Option<Val<'a>>,
    step: Val<'a>,
    order: u32,
) -> Vec<Complex<'a>> {
    let mut roots = vec![first.map(|first| Complex::root(first, order))];
    let multiplied = (0u32..).zip(numbers).map(|(s, z)| {
        if s > 0 {
            let high = 1 << s.ilog2();
            let root = Complex::root(step * high, order);
            roots.push(Some(roots[(s - high) as usize].map_or(root, |low| low * root)));
        }
        roots[s as usize].map_or(z, |root| z * root)
    });
    multiplied.collect()
}
