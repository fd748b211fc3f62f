//! What becomes of a shader's text on its way to the driver.

#[cfg(feature = "runtime")]
pub mod spirv;
