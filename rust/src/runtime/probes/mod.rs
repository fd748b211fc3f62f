//! Small jobs that a device runs when it opens, to show what it does where no specification says.

pub(super) mod halves;
