//! A kernel that is a named algorithm on a batch of matrices, and no scalar program.

use std::fmt::{Display, Formatter};

use serde::{Deserialize, Serialize};

use super::{Buffer, DType, Role, Size};

/// It updates operand 0 in place, which holds the matrices by columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Routine {
    pub name: RoutineName,
    /// How many matrices, columns, rows and steps there are.
    pub attributes: [Size; 4],
}

/// `docs/reference/low-ir.md` says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RoutineName {
    Cholesky,
    Lu,
    LuUnpivoted,
    ComplexLu,
    SwapRows,
    Substitute,
    Qr,
    Reflect,
    JacobiSvd,
    JacobiEigh,
    Ldl,
    Schur,
    Eigenvectors,
    Square,
    ComplexQr,
    ComplexReflect,
    ComplexJacobiSvd,
    ComplexJacobiEigh,
    Suppress,
    Recurrence,
}

impl Routine {
    /// Whether it can take these. Being temporaries, they have no offset and no fault spoils them.
    pub(super) fn takes(&self, operands: &[&Buffer]) -> bool {
        use RoutineName::{ComplexReflect, Eigenvectors, Reflect, Substitute, Suppress, SwapRows};
        let count = 1 + usize::from(matches!(
            self.name,
            SwapRows | Substitute | Reflect | ComplexReflect | Eigenvectors | Suppress
        ));
        let fits = |each: &&Buffer| each.role == Role::Temporary && each.dtype == operands[0].dtype;
        operands.len() == count
            && operands.iter().all(fits)
            && matches!(operands[0].dtype, DType::F32 | DType::F64)
    }
}

impl Display for RoutineName {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
