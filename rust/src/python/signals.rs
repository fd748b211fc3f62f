//! Keeps Python's signal handlers from running where their exceptions would do harm.
//!
//! A handler cannot be masked, since any thread may receive its signal. So each is replaced for a
//! while by a stand-in, which makes it wait for as long as a [`Hold`] lives.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};

use pyo3::exceptions::{PyException, PyImportError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyDict, PyTuple};

const SIGINT: c_int = 2;

/// Its number, its handler and the frame that it met.
type Signal = (c_int, Py<PyAny>, Py<PyAny>);

thread_local! {
    static HOLDS: Cell<usize> = const { Cell::new(0) };
    static HAS_STAND_INS: Cell<bool> = const { Cell::new(false) };
    /// Those that came during a hold.
    static WAITING: RefCell<Vec<Signal>> = const { RefCell::new(Vec::new()) };
}

/// Calls `function`. The handlers of signals that come meanwhile run after it, and so do the
/// finalizers of garbage.
#[pyfunction]
#[pyo3(signature = (function, /, *args, **kwargs))]
pub fn without_signals<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let hold = Hold::new(function.py())?;
    // SAFETY: the thread holds the GIL, both here and below.
    let was_collecting = unsafe { ffi::PyGC_Disable() } != 0;
    let result = function.call(args, kwargs);
    // Before the garbage, since Python drops what a handler raises inside a finalizer.
    let result = hold.release(function.py()).and(result);
    if was_collecting {
        unsafe { ffi::PyGC_Enable() };
    }
    result
}

/// Calls `function`, in which handlers run as ever, but holding them costs next to nothing.
#[pyfunction]
#[pyo3(signature = (function, /, *args, **kwargs))]
pub fn with_stand_ins<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let _stand_ins = StandIns::install(function.py())?;
    function.call(args, kwargs)
}

/// As `signal.signal`, from one Python handler to another, and leaves the system's own as it is.
#[pyfunction]
pub fn set_signal_handler(py: Python, number: c_int, handler: Py<PyAny>) -> PyResult<()> {
    Signals::get(py)?.set_handler(py, number, &handler);
    Ok(())
}

/// Makes Python safe to enter from C++ code in which any exception aborts the process.
///
/// It gives a callable that returns `result` and runs no bytecode, and handlers wait for as long as
/// that lives. A pending exception goes to `keep`.
#[pyfunction]
pub fn settle(
    result: Py<PyAny>,
    keep: Bound<'_, PyAny>,
    _owner: Bound<'_, PyAny>,
) -> PyResult<Settled> {
    let py = keep.py();
    if let Some(pending) = PyErr::take(py) {
        drop(keep.call1((pending.into_value(py),)));
    }
    Ok(Settled { result, _hold: Hold::new(py)? })
}

#[pyclass(frozen, unsendable)]
pub struct Settled {
    result: Py<PyAny>,
    _hold: Hold,
}

#[pymethods]
impl Settled {
    fn __call__(&self) -> &Py<PyAny> {
        &self.result
    }
}

/// Whether Ctrl-C was pressed and would raise `KeyboardInterrupt`, which the caller must then do.
/// It runs no handler.
pub fn take_ctrl_c() -> bool {
    let take = |py: Python| {
        let signals = Signals::get(py).ok()?;
        let handler = signals.handler(py, SIGINT)?;
        let own = handler.cast::<StandIn>().map(|stand_in| stand_in.get().0.as_ptr());
        let is_default = own.unwrap_or(handler.as_ptr()) == signals.default_for_ctrl_c.as_ptr();
        // SAFETY: the thread holds the GIL.
        Some(is_default && HOLDS.get() == 0 && unsafe { ffi::PyOS_InterruptOccurred() } != 0)
    };
    Python::try_attach(take).flatten().unwrap_or(false)
}

struct Hold(Option<StandIns>);

impl Hold {
    fn new(py: Python) -> PyResult<Self> {
        let stand_ins = StandIns::install(py)?;
        HOLDS.set(HOLDS.get() + 1);
        Ok(Self(stand_ins))
    }

    /// Ends it, and runs the handlers now. Dropping it leaves them to the next bytecode.
    fn release(self, py: Python) -> PyResult<()> {
        let waiting = if HOLDS.get() == 1 { WAITING.take() } else { Vec::new() };
        drop(self);
        let run = |(number, handler, frame): Signal| handler.call1(py, (number, frame)).map(drop);
        let outcomes: Vec<_> = waiting.into_iter().map(run).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        drop(self.0.take());
        HOLDS.set(HOLDS.get() - 1);
        if HOLDS.get() == 0 {
            for (number, handler, frame) in WAITING.take() {
                postpone(Box::new(move |py| handler.call1(py, (number, frame)).map(drop)));
            }
        }
    }
}

/// Takes a handler's place.
#[pyclass(frozen)]
struct StandIn(Py<PyAny>);

#[pymethods]
impl StandIn {
    fn __call__(&self, py: Python, number: c_int, frame: Py<PyAny>) -> PyResult<()> {
        if HOLDS.get() == 0 {
            return self.0.call1(py, (number, frame)).map(drop);
        }
        WAITING.with_borrow_mut(|waiting| {
            if waiting.iter().all(|(other, ..)| *other != number) {
                waiting.push((number, self.0.clone_ref(py), frame));
            }
        });
        Ok(())
    }
}

/// Puts the handlers back when it is dropped.
struct StandIns(Vec<(c_int, Py<StandIn>)>);

impl StandIns {
    /// `None` if they are in place already.
    fn install(py: Python) -> PyResult<Option<Self>> {
        let signals = Signals::get(py)?;
        if HAS_STAND_INS.replace(true) {
            return Ok(None);
        }
        let mut installed = Self(Vec::new());
        for &number in &signals.numbers {
            let Some(handler) = signals.handler(py, number) else { continue };
            let stand_in = Py::new(py, StandIn(handler.unbind()))?;
            if !signals.set_handler(py, number, stand_in.as_any()) {
                break;
            }
            installed.0.push((number, stand_in));
        }
        Ok(Some(installed))
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        Python::attach(|py| {
            let Ok(signals) = Signals::get(py) else { return };
            for (number, stand_in) in &self.0 {
                // The code that ran meanwhile may have set a handler of its own.
                if signals.handler(py, *number).is_some_and(|now| now.is(stand_in)) {
                    signals.set_handler(py, *number, &stand_in.get().0);
                }
            }
        });
        HAS_STAND_INS.set(false);
    }
}

/// The functions of `_signal`, since those of `signal` wrap them in bytecode.
struct Signals {
    numbers: Vec<c_int>,
    /// `getsignal`'s C function and its module. A call through Python for every signal would add
    /// microseconds to each op that autograd records.
    get: (ffi::PyCFunction, Py<PyAny>),
    set: Py<PyAny>,
    default_for_ctrl_c: Py<PyAny>,
}

impl Signals {
    fn get(py: Python<'_>) -> PyResult<&Self> {
        static SIGNALS: PyOnceLock<Signals> = PyOnceLock::new();
        SIGNALS.get_or_try_init(py, || {
            let module = py.import("_signal")?;
            let valid = module.call_method0("valid_signals")?;
            let get = module.getattr("getsignal")?.cast_into::<PyCFunction>()?;
            // SAFETY: it is a live built-in function.
            let (flags, function) = unsafe {
                (
                    ffi::PyCFunction_GetFlags(get.as_ptr()),
                    ffi::PyCFunction_GetFunction(get.as_ptr()),
                )
            };
            let function = function.filter(|_| flags == ffi::METH_O).ok_or_else(|| {
                PyImportError::new_err(
                    "This Python's signals are unknown. Fix: upgrade torch-webgpu.",
                )
            })?;
            Ok(Self {
                numbers: valid.try_iter()?.map(|each| each?.extract()).collect::<PyResult<_>>()?,
                get: (function, get.getattr("__self__")?.unbind()),
                set: module.getattr("signal")?.unbind(),
                default_for_ctrl_c: module.getattr("default_int_handler")?.unbind(),
            })
        })
    }

    /// The signal's handler, if it is one that Python calls.
    fn handler<'py>(&self, py: Python<'py>, number: c_int) -> Option<Bound<'py, PyAny>> {
        let ((get, module), Ok(number)) = (&self.get, number.into_pyobject(py));
        // SAFETY: the function takes its module and one object, and gives a new reference.
        let handler =
            unsafe { Bound::from_owned_ptr_or_err(py, get(module.as_ptr(), number.as_ptr())) };
        handler.ok().filter(PyAnyMethods::is_callable)
    }

    /// False on any thread but the main one, which alone runs handlers.
    fn set_handler(&self, py: Python<'_>, number: c_int, handler: &Py<PyAny>) -> bool {
        // Nothing stacks a handler on Ctrl-C's, which every process has, so it is spared the calls.
        #[cfg(unix)]
        let _action = (number != SIGINT).then(|| Action::save(number));
        loop {
            // It first runs the handlers of signals that have come.
            match self.set.call1(py, (number, handler)) {
                Ok(_) => return true,
                // Python's own refusal has no traceback, and a handler's exception has.
                Err(refusal)
                    if refusal.is_instance_of::<PyException>(py)
                        && refusal.traceback(py).is_none() =>
                {
                    return false;
                }
                Err(raised) => postpone(Box::new(|_| Err(raised))),
            }
        }
    }
}

/// What the system does at a signal, which is put back when this is dropped. Setting a Python handler
/// replaces it, though C code such as `faulthandler` may have stacked its own on top.
#[cfg(unix)]
struct Action(c_int, libc::sigaction);

#[cfg(unix)]
impl Action {
    fn save(number: c_int) -> Self {
        // SAFETY: zeros are a valid action, which the call overwrites.
        unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &raw mut action);
            Self(number, action)
        }
    }
}

#[cfg(unix)]
impl Drop for Action {
    fn drop(&mut self) {
        // SAFETY: it is the action that the signal had a moment ago.
        unsafe { libc::sigaction(self.0, &raw const self.1, std::ptr::null_mut()) };
    }
}

type Postponed = Box<dyn FnOnce(Python) -> PyResult<()> + Send>;

/// Has the main thread do `work` at its next bytecode, and raise what that gives.
fn postpone(work: Postponed) {
    extern "C" fn run(work: *mut c_void) -> c_int {
        // SAFETY: the pointer is the box that was made below.
        let work = unsafe { Box::from_raw(work.cast::<Postponed>()) };
        let has_raised = |py: Python| work(py).map_err(|error| error.restore(py)).is_err();
        if Python::try_attach(has_raised) == Some(true) { -1 } else { 0 }
    }
    // SAFETY: `run` gets the box, once.
    unsafe { ffi::Py_AddPendingCall(Some(run), Box::into_raw(Box::new(work)).cast()) };
}
