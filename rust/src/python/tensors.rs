//! GPU memory as PyTorch's tensors.
//!
//! Each allocation gets a range of addresses that no real memory has. A view's address then says
//! both which storage it lies in and where, and PyTorch frees the storage with its last view.

use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

use super::dlpack::{DataType, Exchange, Memory};
use super::session::{is_forked, with_runtime};
use crate::runtime::{Storage, lock};

/// Above every address that a process can map.
const FIRST_ADDRESS: u64 = 1 << 62;
/// Room for the largest storage.
const RANGE_BITS: u32 = 36;

static STORAGES: Mutex<Table> = Mutex::new(Table { slots: Vec::new(), free: Vec::new() });

struct Table {
    slots: Vec<Option<Arc<Storage>>>,
    free: Vec<usize>,
}

impl Table {
    fn insert(&mut self, storage: Storage) -> usize {
        let slot = self.free.pop().unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), None);
        self.slots[slot] = Some(Arc::new(storage));
        slot
    }

    fn remove(&mut self, slot: usize) -> Option<Arc<Storage>> {
        self.free.push(slot);
        self.slots[slot].take()
    }
}

/// The storage that an address lies in, and the offset there in bytes.
pub fn find(address: u64) -> PyResult<(Arc<Storage>, u64)> {
    let slot = (address.wrapping_sub(FIRST_ADDRESS) >> RANGE_BITS) as usize;
    let storage = lock(&STORAGES).slots.get(slot).cloned().flatten().ok_or_else(|| {
        PyValueError::new_err(
            "A webgpu tensor has no GPU memory behind it. \
             Fix: create it with device=\"webgpu\" or .to(\"webgpu\").",
        )
    })?;
    Ok((storage, address % (1 << RANGE_BITS)))
}

/// Whether one of the addresses at the positions `written` lies in the same storage as another.
pub fn are_shared(addresses: &[u64], written: &[usize]) -> bool {
    written.iter().filter_map(|position| addresses.get(*position)).any(|address| {
        addresses.iter().filter(|other| *other >> RANGE_BITS == address >> RANGE_BITS).count() > 1
    })
}

/// A storage's place in the table, for as long as PyTorch has it.
struct Lent {
    slot: usize,
    dtype: DataType,
    dimensions: Arc<[i64]>,
}

impl Memory for Lent {
    fn address(&self) -> u64 {
        FIRST_ADDRESS + ((self.slot as u64) << RANGE_BITS)
    }

    fn dtype(&self) -> DataType {
        self.dtype
    }

    fn dimensions(&self) -> &[i64] {
        &self.dimensions
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if !is_forked() {
            // The table's lock is released before the storage takes the pool's.
            let storage = lock(&STORAGES).remove(self.slot);
            drop(storage);
        }
    }
}

/// Makes tensors of one layout.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Allocator {
    /// The shape, then the strides.
    dimensions: Arc<[i64]>,
    dtype: DataType,
    pub nbytes: u64,
}

#[pymethods]
impl Allocator {
    /// `dtype` is DLPack's code and the bits in an element.
    #[new]
    fn new(shape: Vec<i64>, strides: Vec<i64>, dtype: (u8, u8), nbytes: u64) -> PyResult<Self> {
        if shape.len() != strides.len() || nbytes >> RANGE_BITS != 0 {
            return Err(PyValueError::new_err("The layout is impossible. Fix: check its sizes."));
        }
        let dtype = DataType { code: dtype.0, bits: dtype.1, lanes: 1 };
        Ok(Self { dimensions: [shape, strides].concat().into(), dtype, nbytes })
    }

    fn __call__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.tensor(py, with_runtime(py, |runtime| runtime.allocate(self.nbytes))?)
    }

    /// Likewise, in a buffer that is no larger than it needs.
    fn exactly<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.tensor(py, with_runtime(py, |runtime| runtime.allocate_exactly(self.nbytes))?)
    }
}

impl Allocator {
    pub fn tensor<'py>(&self, py: Python<'py>, storage: Storage) -> PyResult<Bound<'py, PyAny>> {
        let slot = lock(&STORAGES).insert(storage);
        let lent = Lent { slot, dtype: self.dtype, dimensions: Arc::clone(&self.dimensions) };
        Exchange::get(py)?.adopt(py, lent)
    }
}

/// How some device tensors lie, to tell quickly that others lie the same way.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Layouts {
    numbers: Vec<i64>,
    written: Vec<usize>,
}

#[pymethods]
impl Layouts {
    /// `written` are the positions of those that need a storage to themselves.
    #[new]
    fn new(tensors: &Bound<PyList>, written: Vec<usize>) -> PyResult<Self> {
        let mut numbers = Vec::new();
        describe_all(tensors, &mut numbers).map(|_| Self { numbers, written })
    }

    /// The address of each, if all lie that way.
    fn addresses(&self, tensors: &Bound<PyList>) -> PyResult<Option<Vec<u64>>> {
        let mut numbers = Vec::with_capacity(self.numbers.len());
        let addresses = describe_all(tensors, &mut numbers)?;
        Ok(addresses.filter(|found| numbers == self.numbers && !are_shared(found, &self.written)))
    }
}

/// It is `None` unless the memory of each holds just what it seems to.
fn describe_all(tensors: &Bound<PyList>, layouts: &mut Vec<i64>) -> PyResult<Option<Vec<u64>>> {
    static ANY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static MAP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensors.py();
    let exchange = Exchange::get(py)?;
    // Python's own loop calls a method twice as fast as the stable ABI can.
    let is_neg = exchange.tensor_type.bind(py).getattr(intern!(py, "is_neg"))?;
    let each = MAP.import(py, "builtins", "map")?.call1((is_neg, tensors))?;
    let is_negated = ANY.import(py, "builtins", "any")?.call1((each,))?.is_truthy()?;
    let addresses = tensors.iter().map(|tensor| exchange.describe(&tensor, layouts));
    Ok(addresses.collect::<Option<_>>().filter(|_| !is_negated))
}
