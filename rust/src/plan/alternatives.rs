//! The schedules that the autotuner tries against the usual one, the most promising first.

use super::family::map::Map;
use super::family::matmul::Tiles;
use super::family::rows::Rows;
use super::problem::Problem;
use super::schedule::{Overrides, Schedule, ceil_div};
use super::{Target, tiling};

/// Some may not fit the adapter. Planning with them then fails.
pub fn of(problem: &Problem, usual: Schedule, target: &Target) -> Vec<Overrides> {
    let problem = &super::family::spelled_out::spelled_out(problem);
    let (none, len) = (Overrides::default(), problem.row_len().value);
    // The usual segments also bound a thread's walk, so none here is longer than that allows.
    let segment = |parts: i64| Some(ceil_div(len, parts).min(1 << 15) as u32);
    let tiled = || {
        let ranked = tiling::ranked(problem, target).into_iter();
        ranked.map(|(tiles, parts)| Overrides {
            tiles: Some(tiles),
            segment: segment(parts),
            ..none
        })
    };
    match usual {
        Schedule::Matmul(_) => tiled().skip(1).collect(),
        Schedule::Cooperative(usual, _) => {
            let each = |parts| {
                let others =
                    tiling::FRAGMENTS.into_iter().filter(move |f| parts > 1 || *f != usual);
                others.map(move |f| Overrides {
                    fragments: Some(f),
                    segment: segment(parts),
                    ..none
                })
            };
            tiled().take(1).chain([1, 2, 4].into_iter().flat_map(each)).collect()
        }
        Schedule::Attention(usual) => {
            let shapes = [
                (64, 8, 16),
                (32, 4, 32),
                (16, 4, 32),
                (64, 4, 16),
                (32, 4, 16),
                (64, 8, 32),
                (128, 8, 16),
            ];
            let all = shapes
                .map(|(height, tall, depth)| Tiles::new([height, usual.tile[1]], [tall, 4], depth));
            let each = |parts| {
                all.map(|t| Overrides { attention: Some(t), segment: segment(parts), ..none })
            };
            let splits = [1, 2, 4, 16].into_iter().filter(|parts| len >= parts * 64 || *parts == 1);
            // Unless the usual schedule splits the keys, that would only add scratch memory.
            let usual_parts = tiling::for_attention(problem, target, false).1;
            let splits = splits.filter(|parts| *parts != usual_parts && usual_parts > 1);
            [usual_parts].into_iter().chain(splits).flat_map(each).collect()
        }
        Schedule::CooperativeAttention(usual, _) => {
            let others = tiling::BANDS.into_iter().filter(|bands| *bands != usual);
            others.map(|bands| Overrides { bands: Some(bands), ..none }).collect()
        }
        Schedule::Reduce(rows) | Schedule::FewRows(rows) | Schedule::Depthwise(rows) => {
            // Tiles win from some number of rows on, which depends on the adapter.
            let as_tiles = matches!(usual, Schedule::FewRows(_)).then(|| tiled().next()).flatten();
            let usual = rows;
            let teams =
                [usual.team / 2, usual.team * 2, usual.team / 4, usual.team * 4, usual.team];
            let teams = teams.into_iter().filter(|team| (1..=usual.threads()).contains(team));
            let each = |steps| {
                teams.clone().map(move |team| Rows {
                    team,
                    rows: usual.threads() / team,
                    steps,
                    resident: false,
                    ..usual
                })
            };
            let all = [4, 8, 2].into_iter().flat_map(each).filter(|rows| *rows != usual);
            as_tiles
                .into_iter()
                .chain(all.map(|rows| Overrides { rows: Some(rows), ..none }))
                .collect()
        }
        Schedule::Map(usual) => {
            let all = [1, 2, 4].map(|steps| Map { steps, ..usual });
            all.into_iter()
                .filter(|map| *map != usual)
                .map(|map| Overrides { map: Some(map), ..none })
                .collect()
        }
        Schedule::Decoding | Schedule::Scan(_) => Vec::new(),
    }
}
