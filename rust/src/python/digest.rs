//! A digest of host memory, which tells whether a weight has changed where nothing else can.

use pyo3::prelude::*;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use super::program::start;
use super::session::with_driver;

/// What one core takes at a time.
const BLOCK_BYTES: usize = 256 << 10;

#[pyfunction]
pub fn digest(py: Python, address: usize, nbytes: usize) -> PyResult<u128> {
    // SAFETY: see the contract of [`super::program`].
    let bytes = unsafe { std::slice::from_raw_parts(start(address, nbytes), nbytes) };
    if nbytes <= BLOCK_BYTES {
        return Ok(xxh3_128(bytes));
    }
    // A forked child has none of the pool's threads, and is kept out as from the GPU.
    with_driver(py, || {
        let blocks: Vec<u128> = bytes.par_chunks(BLOCK_BYTES).map(xxh3_128).collect();
        Ok(xxh3_128(bytemuck::cast_slice(&blocks)))
    })
}
