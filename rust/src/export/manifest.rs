//! What a model takes and gives, and how that relates to its program.

use serde::Deserialize;

use super::{Error, Scalar, ensure};
use crate::ir::{DType, Program, Role, Size};
use crate::plan::MAX_ELEMENTS;

#[derive(Debug, Deserialize)]
pub struct Manifest {
    /// The program's symbols, in its order.
    pub symbols: Vec<Symbol>,
    pub conditions: Vec<Condition>,
    pub inputs: Vec<Port<Extent>>,
    pub outputs: Vec<Port<Size>>,
    pub stored: Vec<Stored>,
    pub scalars: Vec<Scalar>,
}

#[derive(Debug, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub min: i64,
    pub max: Option<i64>,
}

/// It holds where `margin` is not negative.
#[derive(Debug, Deserialize)]
pub struct Condition {
    pub text: String,
    pub margin: Size,
}

#[derive(Debug, Deserialize)]
pub struct Port<S> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<S>,
    /// `None` for an input that no kernel reads.
    pub buffer: Option<usize>,
}

/// An input's size in one dimension.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Extent {
    Fixed(u32),
    Linear { symbol: usize, scale: i32, offset: i32 },
}

/// A weight, or a state's first contents. A state with no tensor starts as zeros.
#[derive(Debug, Deserialize)]
pub struct Stored {
    pub buffer: usize,
    pub tensor: Option<String>,
    /// The name by which entry points share a state. It is an input of one that only reads it.
    pub state: Option<String>,
}

/// An input's name, dtype and shape.
pub type Description<'a> = (&'a str, DType, &'a [u64]);

impl Manifest {
    pub fn decode(bytes: &[u8], program: &Program) -> Result<Self, Error> {
        let manifest: Self = serde_json::from_slice(bytes)
            .map_err(|error| Error::Corrupted(format!("its manifest is malformed ({error})")))?;
        manifest.check_symbols(program)?;
        manifest.check_buffers(program)?;
        Ok(manifest)
    }

    fn check_symbols(&self, program: &Program) -> Result<(), Error> {
        let counts = (self.symbols.len(), self.scalars.len());
        ensure(counts == (program.symbols.len(), program.scalars), || {
            "its manifest and its program differ in their symbols or scalars".to_owned()
        })?;
        let mut is_bound = vec![false; self.symbols.len()];
        for extent in self.inputs.iter().flat_map(|input| &input.shape) {
            if let Extent::Linear { symbol, scale, .. } = *extent {
                ensure(symbol < is_bound.len() && scale > 0, || "an input's size is bad".into())?;
                is_bound[symbol] = true;
            }
        }
        for (Symbol { name, min, max }, is_bound) in self.symbols.iter().zip(is_bound) {
            let is_sound = (0..=MAX_ELEMENTS).contains(min) && max.is_none_or(|max| max >= *min);
            ensure(is_bound && is_sound, || format!("the size {name:?} has no range or no input"))?;
        }
        Ok(())
    }

    /// Each argument of the program must have one source, of its role and dtype.
    fn check_buffers(&self, program: &Program) -> Result<(), Error> {
        let mut is_claimed = vec![false; program.buffers.len()];
        let mut claim = |id: usize, roles: &[Role], dtype: Option<DType>| {
            let fits = program.buffers.get(id).is_some_and(|buffer| {
                roles.contains(&buffer.role) && dtype.is_none_or(|dtype| dtype == buffer.dtype)
            });
            let is_first = fits && !std::mem::replace(&mut is_claimed[id], true);
            ensure(is_first, || format!("its manifest misdescribes buffer {id}"))
        };
        for input in &self.inputs {
            input.buffer.map_or(Ok(()), |id| claim(id, &[Role::Input], Some(input.dtype)))?;
        }
        for output in &self.outputs {
            claim(output.buffer.unwrap_or(usize::MAX), &[Role::Output], Some(output.dtype))?;
        }
        for Stored { buffer, tensor, state } in &self.stored {
            let roles: &[Role] = match (state, tensor) {
                (Some(_), _) => &[Role::State, Role::Input],
                (None, Some(_)) => &[Role::State, Role::Weight],
                (None, None) => &[Role::State],
            };
            claim(*buffer, roles, None)?;
        }
        let is_whole = program.arguments().all(|(id, _)| is_claimed[id]);
        ensure(is_whole, || "its manifest leaves out a buffer".to_owned())
    }

    /// Checks a call's inputs, and finds the value of each symbol.
    pub fn bind(&self, given: &[Description]) -> Result<Vec<i64>, Error> {
        let misnamed = |problem: String| {
            let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
            Error::Input(problem, format!("pass each of {names:?} once"))
        };
        for (position, (name, ..)) in given.iter().enumerate() {
            if !self.inputs.iter().any(|input| input.name == *name) {
                return Err(misnamed(format!("The model has no input named {name:?}.")));
            }
            if given[..position].iter().any(|earlier| earlier.0 == *name) {
                return Err(misnamed(format!("Input {name:?} is given twice.")));
            }
        }
        let mut values = vec![None; self.symbols.len()];
        for input in &self.inputs {
            let found = given.iter().find(|each| each.0 == input.name);
            let missing = || misnamed(format!("Input {:?} is missing.", input.name));
            self.bind_input(input, found.ok_or_else(missing)?, &mut values)?;
        }
        let values: Vec<i64> = values.into_iter().flatten().collect();
        for Condition { text, margin } in &self.conditions {
            if margin.evaluate(&values).is_none_or(|margin| margin.value < 0) {
                return Err(Error::Input(
                    format!("The model was exported for {text}, but {}.", self.sizes(&values)),
                    "pass such sizes, or export it with an example like this call".to_owned(),
                ));
            }
        }
        if !self.scalars.iter().all(|scalar| scalar.fits(&values)) {
            let problem = "The model computes an integer that overflows, or divides it by zero";
            let problem = format!("{problem}, at {}.", self.sizes(&values));
            return Err(Error::Input(problem, "pass other sizes".to_owned()));
        }
        Ok(values)
    }

    fn sizes(&self, values: &[i64]) -> String {
        let named = |(symbol, value): (&Symbol, &i64)| format!("{} = {value}", symbol.name);
        self.symbols.iter().zip(values).map(named).collect::<Vec<_>>().join(", ")
    }

    fn bind_input(
        &self,
        input: &Port<Extent>,
        &(name, dtype, shape): &Description,
        values: &mut [Option<i64>],
    ) -> Result<(), Error> {
        if dtype != input.dtype {
            let (found, wanted) = (dtype.long_name(), input.dtype.long_name());
            let problem =
                format!("Input {name:?} has dtype {found}, and the model takes {wanted}.");
            return Err(Error::Input(problem, format!("convert it to {wanted}")));
        }
        let misshapen = |detail: String| {
            let wanted: Vec<_> = input.shape.iter().map(|extent| self.text(extent)).collect();
            let wanted = wanted.join(", ");
            Error::Input(
                format!(
                    "Input {name:?} has shape {shape:?}, and the model takes [{wanted}]{detail}."
                ),
                "pass that shape, or export the model with other dynamic_shapes".to_owned(),
            )
        };
        if shape.len() != input.shape.len() {
            return Err(misshapen(String::new()));
        }
        for (size, extent) in shape.iter().zip(&input.shape) {
            let size = i64::from(u32::try_from(*size).unwrap_or(u32::MAX));
            let (symbol, scale, offset) = match *extent {
                Extent::Fixed(wanted) if size == i64::from(wanted) => continue,
                Extent::Fixed(_) => return Err(misshapen(String::new())),
                Extent::Linear { symbol, scale, offset } => (symbol, scale.into(), offset.into()),
            };
            let Symbol { name, min, max } = &self.symbols[symbol];
            let (value, max) = (whole_quotient(size, offset, scale), max.unwrap_or(MAX_ELEMENTS));
            let value = value.ok_or_else(|| misshapen(String::new()))?;
            if !(*min..=max).contains(&value) {
                let range = format!("the exported range {min} to {max}");
                return Err(misshapen(format!(": {name} = {value} is outside {range}")));
            }
            match values[symbol].replace(value) {
                Some(earlier) if earlier != value => {
                    return Err(misshapen(format!(" where {name} is already {earlier}")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// An input's shape when every symbol is at its minimum.
    pub fn smallest_shape(&self, input: &Port<Extent>) -> Vec<u64> {
        let size = |extent: &Extent| match *extent {
            Extent::Fixed(size) => size.into(),
            Extent::Linear { symbol, scale, offset } => {
                (self.symbols[symbol].min * i64::from(scale) + i64::from(offset)).max(0) as u64
            }
        };
        input.shape.iter().map(size).collect()
    }

    fn text(&self, extent: &Extent) -> String {
        match *extent {
            Extent::Fixed(size) => size.to_string(),
            Extent::Linear { symbol, scale, offset } => {
                let scale = if scale == 1 { String::new() } else { format!("{scale}*") };
                let offset = if offset == 0 { String::new() } else { format!("{offset:+}") };
                format!("{scale}{}{offset}", self.symbols[symbol].name)
            }
        }
    }

    /// The shape of each output, which is checked against the buffer that the program writes.
    pub fn output_shapes(
        &self,
        program: &Program,
        symbols: &[i64],
    ) -> Result<Vec<Vec<u64>>, Error> {
        let value = |size: &Size| u64::try_from(size.evaluate(symbols)?.value).ok();
        let shape = |output: &Port<Size>| {
            let bad = || Error::Corrupted(format!("output {:?} has a bad shape", output.name));
            let shape: Option<Vec<u64>> = output.shape.iter().map(value).collect();
            let shape = shape.ok_or_else(bad)?;
            let len = shape.iter().fold(1, |all: u64, size| all.saturating_mul(*size));
            if shape.iter().chain([&len]).any(|size| *size > MAX_ELEMENTS as u64) {
                let problem = format!("Output {:?} would be too large: {shape:?}.", output.name);
                return Err(Error::Input(problem, "use a smaller batch".to_owned()));
            }
            let written = output.buffer.and_then(|id| value(&program.buffers[id].len));
            (written == Some(len)).then_some(shape).ok_or_else(bad)
        };
        self.outputs.iter().map(shape).collect()
    }
}

fn whole_quotient(size: i64, offset: i64, scale: i64) -> Option<i64> {
    ((size - offset) % scale == 0).then_some((size - offset) / scale)
}
