//! The warm path of an eager op, which runs no Python: from its arguments to a queued program.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PySet, PyTuple};
use rustc_hash::FxHashMap;

use super::dlpack::Exchange;
use super::program::Program;
use super::signals::without_signals;
use super::tensors::{self, Allocator};
use super::with_runtime;
use crate::runtime::{Argument, Call, lock};

/// Exact layouts that an op remembers. Past this it starts again, which costs one lookup each.
const MOST_LAYOUTS: usize = 1024;

/// What the numbers that follow it in a key describe.
#[repr(i64)]
enum Tag {
    List,
    Tensor,
    Described,
    Nothing,
    Bool,
    Int,
    Float,
    AnyFloat,
    Other,
}

/// A function that looks each call up by the layouts of its tensors and its other arguments' values.
///
/// A new kind of call goes to `resolve`, which returns its runner. That takes the leaves of the
/// arguments, and returns `NotImplemented` if it must be resolved again.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct CallCache {
    resolve: Py<PyAny>,
    /// The positions and names of the arguments where all ordinary floats share a runner.
    open_floats: Py<PySet>,
    runners: Mutex<FxHashMap<Vec<i64>, Py<PyAny>>>,
    /// A number for each name, dtype, device and the like.
    numbers: Py<PyDict>,
}

#[pymethods]
impl CallCache {
    #[new]
    fn new(py: Python, resolve: Py<PyAny>, open_floats: Py<PySet>) -> Self {
        Self { resolve, open_floats, runners: Mutex::default(), numbers: PyDict::new(py).unbind() }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static DEFAULT_DTYPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static IS_DETERMINISTIC: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = args.py();
        let leaves = PyList::empty(py);
        let mut key = Key { cache: self, numbers: Vec::with_capacity(64), is_whole: true };
        key.add_object(&DEFAULT_DTYPE.import(py, "torch", "get_default_dtype")?.call0()?)?;
        let ask =
            IS_DETERMINISTIC.import(py, "torch_webgpu._torch.dispatch", "is_deterministic")?;
        key.numbers.extend([ask.call0()?.is_truthy()?.into(), args.len() as i64]);
        for (position, value) in args.iter().enumerate() {
            key.add_argument(position.into_pyobject(py)?.as_any(), value, &leaves)?;
        }
        for (name, value) in kwargs.into_iter().flatten() {
            key.add_object(&name)?;
            key.add_argument(&name, value, &leaves)?;
        }

        let find = || lock(&self.runners).get(&key.numbers).map(|found| found.bind(py).clone());
        if let Some(runner) = key.is_whole.then(find).flatten() {
            let result = runner.call1((&leaves,))?;
            if !result.is(py.NotImplemented()) {
                return Ok(result);
            }
        }
        // An exception in the middle of a trace would leave PyTorch's modes switched on.
        let runner = without_signals(self.resolve.bind(py), args, kwargs)?;
        if key.is_whole {
            self.remember(key.numbers, &runner);
        }
        runner.call1((leaves,))
    }
}

impl CallCache {
    fn remember(&self, key: Vec<i64>, runner: &Bound<PyAny>) {
        let mut runners = lock(&self.runners);
        let forgotten = (runners.len() >= MOST_LAYOUTS).then(|| std::mem::take(&mut *runners));
        let replaced = runners.insert(key, runner.clone().unbind());
        // Freeing a runner may run any Python, so the lock goes first.
        drop((runners, replaced));
        if forgotten.is_some() {
            self.numbers.bind(runner.py()).clear();
        }
    }
}

struct Key<'a> {
    cache: &'a CallCache,
    numbers: Vec<i64>,
    /// Whether it says all about the call, which it cannot for a sparse tensor.
    is_whole: bool,
}

impl Key<'_> {
    fn add_argument(
        &mut self,
        name: &Bound<PyAny>,
        value: Bound<PyAny>,
        leaves: &Bound<PyList>,
    ) -> PyResult<()> {
        if !(value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()) {
            return self.add_leaf(name, &value).and_then(|()| leaves.append(value));
        }
        self.numbers.extend([Tag::List as i64, value.len()? as i64]);
        value.try_iter()?.try_for_each(|leaf| {
            let leaf = leaf?;
            self.add_leaf(name, &leaf).and_then(|()| leaves.append(leaf))
        })
    }

    fn add_leaf(&mut self, name: &Bound<PyAny>, leaf: &Bound<PyAny>) -> PyResult<()> {
        let exchange = Exchange::get(leaf.py())?;
        if exchange.is_tensor(leaf) {
            self.add_tensor(exchange, leaf)?;
        } else if leaf.is_none() {
            self.numbers.push(Tag::Nothing as i64);
        } else if let Ok(flag) = leaf.cast_exact::<PyBool>() {
            self.numbers.extend([Tag::Bool as i64, flag.is_true().into()]);
        } else if let Some(int) = leaf.cast_exact::<PyInt>().ok().and_then(|n| n.extract().ok()) {
            self.numbers.extend([Tag::Int as i64, int]);
        } else if let Ok(float) = leaf.cast_exact::<PyFloat>().map(PyFloatMethods::value) {
            let is_ordinary = float != 0.0 && float.is_finite();
            if is_ordinary && self.cache.open_floats.bind(leaf.py()).contains(name)? {
                self.numbers.push(Tag::AnyFloat as i64);
            } else {
                self.numbers.extend([Tag::Float as i64, float.to_bits() as i64]);
            }
        } else {
            self.add_object(leaf)?;
        }
        Ok(())
    }

    fn add_tensor(&mut self, exchange: &Exchange, tensor: &Bound<PyAny>) -> PyResult<()> {
        let py = tensor.py();
        // DLPack cannot tell all dtypes apart. Each is one object that lives for good.
        let dtype = tensor.getattr(intern!(py, "dtype"))?.as_ptr().addr();
        self.numbers.extend([Tag::Tensor as i64, dtype as i64]);
        // Describing a weight on the CPU would count as a write, and have it uploaded again.
        if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            self.add_object(&tensor.getattr(intern!(py, "shape"))?)?;
            return self.add_object(&tensor.call_method0(intern!(py, "stride"))?);
        }
        self.numbers.push(Tag::Described as i64);
        self.is_whole &= exchange.describe(tensor, &mut self.numbers).is_some();
        Ok(())
    }

    fn add_object(&mut self, object: &Bound<PyAny>) -> PyResult<()> {
        // Never reused, so that a key from before the numbers were cleared matches no later call.
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let known = self.cache.numbers.bind(object.py());
        let number = match known.get_item(object)? {
            Some(number) => number.extract()?,
            None => {
                let number = NEXT.fetch_add(1, Relaxed);
                known.set_item(object, number).map(|()| number)?
            }
        };
        self.numbers.extend([Tag::Other as i64, object.get_type_ptr().addr() as i64, number]);
        Ok(())
    }
}

/// Which tensors an op returns, counting its leaves and then its fresh outputs.
#[derive(FromPyObject)]
enum Returned {
    One(usize),
    Several(Vec<usize>),
}

/// A runner that queues a program on device tensors whose layouts are known.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Launch {
    program: Py<Program>,
    symbols: Vec<i64>,
    /// From the leaves to the bits of the scalars, if there are any.
    scalars: Option<Py<PyAny>>,
    /// The leaf behind each input buffer, and the numbers of the buffers that are written.
    inputs: (Vec<usize>, Vec<usize>),
    outputs: Vec<Py<Allocator>>,
    returned: Returned,
    /// The runner for any call, and a function that says when only that one will do.
    general: (Py<PyAny>, Py<PyAny>),
}

#[pymethods]
impl Launch {
    #[new]
    fn new(
        program: Py<Program>,
        symbols: Vec<i64>,
        scalars: Option<Py<PyAny>>,
        inputs: (Vec<usize>, Vec<usize>),
        outputs: Vec<Py<Allocator>>,
        returned: Returned,
        general: (Py<PyAny>, Py<PyAny>),
    ) -> Self {
        Self { program, symbols, scalars, inputs, outputs, returned, general }
    }

    fn __call__<'py>(&self, leaves: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyAny>> {
        let py = leaves.py();
        let ((positions, written), (general, is_needed)) = (&self.inputs, &self.general);
        let (exchange, mut layouts) = (Exchange::get(py)?, Vec::with_capacity(64));
        let address = |at: &usize| exchange.describe(&leaves.get_item(*at).ok()?, &mut layouts);
        let addresses: Option<Vec<u64>> = positions.iter().map(address).collect();
        let addresses = addresses.filter(|found| !tensors::are_shared(found, written));
        let (Some(addresses), false) = (addresses, is_needed.bind(py).call0()?.is_truthy()?) else {
            return general.bind(py).call1((leaves,));
        };
        let inputs = addresses.into_iter().map(tensors::find).collect::<PyResult<Vec<_>>>()?;
        let scalars: Vec<u64> = match &self.scalars {
            Some(bits) => bits.bind(py).call1((leaves,))?.extract()?,
            None => Vec::new(),
        };

        let storages = with_runtime(py, |runtime| {
            let outputs = self.outputs.iter().map(|each| runtime.allocate(each.get().nbytes));
            let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
            let arguments = (inputs.iter().map(|(storage, at)| Argument::Resident(storage, *at)))
                .chain(outputs.iter().map(|storage| Argument::Resident(storage, 0)));
            let call =
                Call { symbols: &self.symbols, scalars: &scalars, arguments: arguments.collect() };
            runtime.run(self.program.get().executable(), call).map(|()| outputs)
        })?;

        let mut tensors: Vec<_> = leaves.iter().collect();
        for (allocator, storage) in self.outputs.iter().zip(storages) {
            tensors.push(allocator.get().tensor(py, storage)?);
        }
        match &self.returned {
            Returned::One(number) => Ok(tensors.swap_remove(*number)),
            Returned::Several(numbers) => {
                PyTuple::new(py, numbers.iter().map(|number| &tensors[*number]))
                    .map(Bound::into_any)
            }
        }
    }
}
