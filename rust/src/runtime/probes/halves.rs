//! Finds out whether the adapter's float16 conversions are exact, which no specification promises.

use super::trial::Trial;
use crate::shader::probes;

pub fn widening() -> Trial {
    Trial::of_shader(probes::halves(), (256, 4), |inexact| inexact[0] & 1 == 0)
}

pub fn narrowing() -> Trial {
    Trial::of_shader(probes::halves(), (256, 4), |inexact| inexact[0] & 2 == 0)
}
