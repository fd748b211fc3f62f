//! DLPack's table of C functions, through which PyTorch describes and adopts tensors without Python.

use std::ffi::{c_int, c_void};

use pyo3::exceptions::PyImportError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

/// `kDLExtDev`, which PyTorch takes as its PrivateUse1 device.
const EXTENSION_DEVICE: i32 = 12;
const VERSION: [u32; 2] = [1, 0];

/// `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: usize,
    device: [i32; 2],
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, and then what keeps its memory alive.
#[repr(C)]
struct Managed<Owner> {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
    owner: Owner,
}

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    version: [u32; 2],
    _unused: [usize; 3],
    adopt: Option<unsafe extern "C" fn(*mut c_void, *mut *mut PyObject) -> c_int>,
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int>,
}

pub struct Exchange {
    pub tensor_type: Py<PyType>,
    adopt: unsafe extern "C" fn(*mut c_void, *mut *mut PyObject) -> c_int,
    describe: unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int,
}

/// Memory on the device, which is freed when this is dropped.
pub trait Memory: Send {
    fn address(&self) -> u64;
    fn dtype(&self) -> DataType;
    /// The shape, then the strides. They stay where they are if `self` moves.
    fn dimensions(&self) -> &[i64];
}

impl Exchange {
    pub fn get(py: Python<'_>) -> PyResult<&Self> {
        static EXCHANGE: PyOnceLock<Exchange> = PyOnceLock::new();
        EXCHANGE.get_or_try_init(py, || {
            let tensor_type = py.import("torch")?.getattr("Tensor")?.cast_into::<PyType>()?;
            let capsule = tensor_type.getattr("__dlpack_c_exchange_api__")?;
            let table =
                capsule.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
            // SAFETY: a capsule of that name holds a table, which begins with its version.
            let is_known = unsafe { table.cast::<u32>().read() } == VERSION[0];
            // SAFETY: that version has this layout.
            match is_known.then(|| unsafe { table.cast::<Table>().read() }) {
                Some(Table { adopt: Some(adopt), describe: Some(describe), .. }) => {
                    Ok(Self { tensor_type: tensor_type.unbind(), adopt, describe })
                }
                _ => Err(PyImportError::new_err(
                    "This PyTorch has an unknown version of DLPack. Fix: upgrade torch-webgpu.",
                )),
            }
        })
    }

    pub fn is_tensor(&self, object: &Bound<PyAny>) -> bool {
        // SAFETY: both are live objects, and the second is a type.
        unsafe {
            pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), self.tensor_type.as_ptr().cast()) != 0
        }
    }

    /// Appends the tensor's device, dtype, shape and strides to `layout`, and returns its address.
    ///
    /// It is `None` for anything but a strided tensor with memory. This counts as a write to a
    /// tensor that is copy-on-write.
    pub fn describe(&self, object: &Bound<PyAny>, layout: &mut Vec<i64>) -> Option<u64> {
        if !self.is_tensor(object) {
            return None;
        }
        let mut tensor = std::mem::MaybeUninit::<Tensor>::zeroed();
        // SAFETY: the object is a tensor, and the thread holds the GIL.
        if unsafe { (self.describe)(object.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        // SAFETY: any bits are a valid `Tensor`.
        let Tensor { data, device, rank, dtype, shape, strides, byte_offset } =
            unsafe { tensor.assume_init() };
        let kind = u32::from_le_bytes([dtype.code, dtype.bits, dtype.lanes as u8, device[0] as u8]);
        layout.extend([i64::from(kind), i64::from(rank)]);
        for numbers in [shape, strides].into_iter().filter(|_| rank > 0) {
            // SAFETY: each holds `rank` numbers, until the tensor next changes.
            layout.extend(unsafe { std::slice::from_raw_parts(numbers, rank as usize) });
        }
        Some(data as u64 + byte_offset)
    }

    /// A tensor of the device, which drops `memory` with its last view.
    pub fn adopt<'py, M: Memory>(&self, py: Python<'py>, memory: M) -> PyResult<Bound<'py, PyAny>> {
        let (shape, strides) = memory.dimensions().split_at(memory.dimensions().len() / 2);
        let tensor = Tensor {
            data: memory.address() as usize,
            device: [EXTENSION_DEVICE, 0],
            rank: shape.len() as i32,
            dtype: memory.dtype(),
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let managed = Box::new(Managed {
            version: VERSION,
            context: std::ptr::null_mut(),
            deleter: delete::<M>,
            flags: 0,
            tensor,
            owner: memory,
        });
        let mut object = std::ptr::null_mut();
        // SAFETY: PyTorch takes the box over, and gives a new reference or else sets an exception.
        unsafe {
            (self.adopt)(Box::into_raw(managed).cast(), &raw mut object);
            Bound::from_owned_ptr_or_err(py, object)
        }
    }
}

/// # Safety
/// `managed` comes from [`Exchange::adopt`], and is not used again.
unsafe extern "C" fn delete<M>(managed: *mut Managed<M>) {
    // SAFETY: as required above.
    drop(unsafe { Box::from_raw(managed) });
}
