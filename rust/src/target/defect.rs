//! What other drivers get wrong, written into our own shaders so that tests can try the guards.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Defect {
    /// Quotients are up to two units in the last place off, and `fma` rounds its product.
    LooseDivision,
    /// The compiler takes each float whose bits it can see to be finite.
    FastMath,
    /// So does the hardware.
    NoSpecialValues,
    /// A workgroup's subgroups are half empty.
    PartialSubgroups,
    WrongShuffles,
    /// The tensor cores take rows for columns.
    WrongFragments,
    /// Each access to a buffer is one element too far on.
    BufferOverrun,
    /// Each workgroup array is half as long as it should be.
    ArrayOverrun,
    /// The rows of a fragment lie ten times too far apart.
    FragmentOverrun,
}

impl Defect {
    /// Each with its name in `_TORCH_WEBGPU_INJECT`.
    pub const ALL: [(&str, Self); 9] = [
        ("loose-division", Self::LooseDivision),
        ("fast-math", Self::FastMath),
        ("no-special-values", Self::NoSpecialValues),
        ("partial-subgroups", Self::PartialSubgroups),
        ("wrong-shuffles", Self::WrongShuffles),
        ("wrong-fragments", Self::WrongFragments),
        ("buffer-overrun", Self::BufferOverrun),
        ("array-overrun", Self::ArrayOverrun),
        ("fragment-overrun", Self::FragmentOverrun),
    ];

    pub fn is_overrun(self) -> bool {
        matches!(self, Self::BufferOverrun | Self::ArrayOverrun | Self::FragmentOverrun)
    }
}
