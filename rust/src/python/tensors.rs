//! GPU memory as DLPack tensors, which is how PyTorch comes to own it.
//!
//! Each allocation gets a range of addresses that no real memory has. A view's address then says
//! both which storage it lies in and where, and PyTorch frees the storage with its last view.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::session::{is_forked, with_runtime};
use crate::runtime::{Storage, lock};

/// Above every address that a process can map.
const FIRST_ADDRESS: u64 = 1 << 62;
/// Room for the largest storage.
const RANGE_BITS: u32 = 36;
/// DLPack's `kDLExtDev`, which PyTorch takes as its PrivateUse1 device.
const EXTENSION_DEVICE: i32 = 12;
/// A consumer renames the capsule when it takes the tensor over.
const UNUSED: &CStr = c"dltensor";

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

/// `DLManagedTensor`, and then what it points to.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    slot: usize,
    dimensions: Arc<[i64]>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// # Safety
/// `managed` comes from [`Allocator::allocate`], and is not used again.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: as required above.
    let managed = unsafe { Box::from_raw(managed) };
    if is_forked() {
        return;
    }
    // The table's lock is released before the storage takes the pool's.
    let storage = lock(&STORAGES).remove(managed.slot);
    drop(storage);
}

/// # Safety
/// `capsule` is being destroyed, and was made by [`Allocator::allocate`].
unsafe extern "C" fn delete_if_unused(capsule: *mut pyo3::ffi::PyObject) {
    // SAFETY: under its first name the capsule still owns its pointer.
    unsafe {
        if pyo3::ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(pyo3::ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

/// Makes tensors of one layout.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Allocator {
    /// The shape, then the strides.
    dimensions: Arc<[i64]>,
    dtype: DataType,
    nbytes: u64,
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

    fn allocate<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let storage = with_runtime(py, |runtime| runtime.allocate(self.nbytes))?;
        let (slot, rank) = (lock(&STORAGES).insert(storage), self.dimensions.len() / 2);
        let address = FIRST_ADDRESS + ((slot as u64) << RANGE_BITS);
        let managed = Box::leak(Box::new(Managed {
            data: std::ptr::without_provenance_mut(address as usize),
            device: [EXTENSION_DEVICE, 0],
            rank: rank as i32,
            dtype: self.dtype,
            shape: self.dimensions.as_ptr(),
            strides: self.dimensions[rank..].as_ptr(),
            byte_offset: 0,
            context: std::ptr::null_mut(),
            deleter: delete,
            slot,
            dimensions: Arc::clone(&self.dimensions),
        }));
        let pointer = NonNull::from(managed).cast();
        // SAFETY: the pointer lives until the capsule's destructor or its consumer deletes it.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, pointer, UNUSED, Some(delete_if_unused))
        }
    }
}
