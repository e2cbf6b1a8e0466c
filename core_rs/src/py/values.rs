//! Decoding a device's replies into a table of tags.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};

use super::{micros, seconds};
use crate::data::field::{self, Kind};
use crate::data::model::Required;
use crate::data::scale::Scale;
use crate::data::table::{self, Moment, Quality};
use crate::data::value::{Outcome, Value};

#[pyclass(module = "umhpy._core", frozen, eq, get_all)]
#[derive(PartialEq)]
pub struct QualityCounts {
    unread: usize,
    good: usize,
    uncertain: usize,
    bad: usize,
}

pub fn from_python(object: &Bound<PyAny>) -> Outcome {
    if let Ok(flag) = object.cast::<PyBool>() {
        Ok(Value::Bool(flag.is_true()))
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Ok(Value::Float(number.value()))
    } else if object.is_instance_of::<PyInt>() {
        let small = object.extract::<i64>().map(i128::from);
        small.or_else(|_| object.extract()).map(Value::Int).map_err(|_| "too large a number".into())
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(Value::Text(text.to_string_lossy().into()))
    } else {
        Err("the driver gave no number, boolean or text".into())
    }
}

pub fn to_python(py: Python, value: &Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_py_any(py),
        // Converting 64 bits is several times cheaper than 128.
        Value::Int(n) => match i64::try_from(*n) {
            Ok(small) => small.into_py_any(py),
            Err(_) => n.into_py_any(py),
        },
        Value::Float(x) => x.into_py_any(py),
        Value::Text(text) => (&**text).into_py_any(py),
    }
}

/// Bytes of a block that a driver's own function decodes.
struct CustomField {
    offset: usize,
    size: usize,
    decode: Py<PyAny>,
}

impl CustomField {
    fn decode(&self, py: Python, block: &[u8]) -> Outcome {
        let bytes = field::slice(block, self.offset, self.size)?;
        match self.decode.bind(py).call1((PyBytes::new(py, bytes),)) {
            Ok(value) => from_python(&value),
            Err(error) if error.is_instance_of::<PyValueError>(py) => {
                Err(error.value(py).to_string().into())
            }
            Err(error) => Err(format!("the driver failed to decode it: {error}").into()),
        }
    }
}

enum Decoder {
    Core(field::Field),
    Custom(Arc<CustomField>),
}

/// Where a value lies in a block of bytes, and how it is coded.
#[pyclass(module = "umhpy.plugin", name = "BlockField", frozen)]
pub struct Field(Decoder);

#[pymethods]
impl Field {
    #[new]
    #[pyo3(signature = (
        kind, offset, size, *, swap_bytes=false, swap_words=false, bits=None, invalid=Vec::new(),
        power=None
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are Python keywords")]
    fn new(
        kind: &str,
        offset: usize,
        size: usize,
        swap_bytes: bool,
        swap_words: bool,
        bits: Option<(u32, u32)>,
        invalid: Vec<u64>,
        power: Option<PyRef<Self>>,
    ) -> PyResult<Self> {
        let kind = match kind {
            "bool" => Kind::Bool,
            "uint" => Kind::Uint,
            "int" => Kind::Int,
            "float" => Kind::Float,
            "bcd" => Kind::Bcd,
            "text" => Kind::Text,
            _ => return Err(PyValueError::new_err(format!("there is no kind {kind:?}"))),
        };
        let power = match power.as_ref().map(|power| &power.0) {
            None => None,
            Some(Decoder::Core(power)) => Some(Arc::new(power.clone())),
            Some(Decoder::Custom(_)) => {
                return Err(PyValueError::new_err("a power of ten cannot be a custom field"));
            }
        };
        let invalid = invalid.into();
        let field =
            field::Field { kind, offset, size, swap_bytes, swap_words, bits, invalid, power };
        field.check().map_err(PyValueError::new_err)?;
        Ok(Self(Decoder::Core(field)))
    }

    #[staticmethod]
    fn custom(offset: usize, size: usize, decode: Py<PyAny>) -> Self {
        Self(Decoder::Custom(Arc::new(CustomField { offset, size, decode })))
    }

    #[getter]
    fn offset(&self) -> usize {
        match &self.0 {
            Decoder::Core(field) => field.offset,
            Decoder::Custom(field) => field.offset,
        }
    }

    #[getter]
    fn size(&self) -> usize {
        match &self.0 {
            Decoder::Core(field) => field.size,
            Decoder::Custom(field) => field.size,
        }
    }

    fn decode(&self, py: Python, block: &[u8]) -> PyResult<Py<PyAny>> {
        let outcome = match &self.0 {
            Decoder::Core(field) => field.decode(block),
            Decoder::Custom(field) => field.decode(py, block),
        };
        to_python(py, &outcome.map_err(|why| PyValueError::new_err(why.to_string()))?)
    }
}

/// The fields of one reply, each with the index of its tag.
#[pyclass(module = "umhpy._core", frozen)]
pub struct Block {
    core: Vec<(usize, field::Field)>,
    custom: Vec<(usize, Arc<CustomField>)>,
}

#[pymethods]
impl Block {
    #[new]
    fn new(fields: Vec<(usize, PyRef<Field>)>) -> Self {
        let mut block = Self { core: Vec::with_capacity(fields.len()), custom: Vec::new() };
        for (index, field) in fields {
            match &field.0 {
                Decoder::Core(field) => block.core.push((index, field.clone())),
                Decoder::Custom(field) => block.custom.push((index, field.clone())),
            }
        }
        block
    }
}

#[pyclass(module = "umhpy._core", frozen)]
pub struct Rule(Arc<table::Rule>);

#[pymethods]
impl Rule {
    #[new]
    #[pyo3(signature = (
        scale, clamp, deadband, names, required=None, *, deadband_share=0.0, default_name=None,
        invert=false
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are Python keywords")]
    fn new(
        scale: Option<(i128, i128, i128)>,
        clamp: Option<(f64, f64)>,
        deadband: f64,
        names: Option<HashMap<i128, String>>,
        required: Option<(String, Vec<Bound<PyAny>>)>,
        deadband_share: f64,
        default_name: Option<&str>,
        invert: bool,
    ) -> PyResult<Self> {
        let required = required.map(|(kind, values)| {
            let values = values.iter().map(from_python).collect::<Result<_, _>>().ok();
            values
                .and_then(|values| Required::new(&kind, values))
                .ok_or_else(|| PyValueError::new_err("not a model's type and values"))
        });
        Ok(Self(Arc::new(table::Rule {
            required: required.transpose()?,
            scale: scale.map(|(mul, add, div)| Scale { mul, add, div, clamp }),
            deadband,
            deadband_share,
            default_name: default_name.map(Arc::from),
            invert,
            names: names.map(|names| names.into_iter().map(|(n, text)| (n, text.into())).collect()),
        })))
    }

    fn convert(&self, py: Python, raw: &Bound<PyAny>) -> PyResult<Option<Py<PyAny>>> {
        let value = from_python(raw).and_then(|raw| self.0.convert(raw)).ok();
        value.map(|value| to_python(py, &value)).transpose()
    }
}

#[pyclass(module = "umhpy._core")]
pub struct Table(pub(super) table::Table);

pub fn moment(time_ms: i64, now: f64) -> Moment {
    Moment { time_ms, now: micros(now) }
}

#[pymethods]
impl Table {
    #[new]
    #[pyo3(signature = (schema, rules, heartbeat, always, computed=0))]
    fn new(
        schema: u64,
        rules: Vec<PyRef<Rule>>,
        heartbeat: f64,
        always: bool,
        computed: usize,
    ) -> Self {
        let rules = rules.iter().map(|rule| rule.0.clone()).collect();
        Self(table::Table::new(schema, rules, micros(heartbeat), always).with_computed(computed))
    }

    fn put_block(this: &Bound<Self>, block: &Block, data: &[u8], time_ms: i64, now: f64) {
        // Python code lets other threads run, so it is called before the table is borrowed.
        let custom: Vec<_> =
            block.custom.iter().map(|(n, field)| (*n, field.decode(this.py(), data))).collect();
        let (table, at) = (&mut this.borrow_mut().0, moment(time_ms, now));
        for (index, field) in &block.core {
            table.put(*index, field.decode(data), None, at);
        }
        for (index, outcome) in custom {
            table.put(index, outcome, None, at);
        }
    }

    fn put(
        &mut self,
        index: usize,
        raw: &Bound<PyAny>,
        uncertain: Option<&str>,
        time_ms: i64,
        now: f64,
    ) {
        self.0.put(index, from_python(raw), uncertain.map(Arc::from), moment(time_ms, now));
    }

    /// Puts the pairs of a tag's name and its result. `other` gets all but the good `Reading`s.
    fn put_named(
        this: &Bound<Self>,
        results: &Bound<PyAny>,
        index_of: &Bound<PyAny>,
        reading: &Bound<PyType>,
        other: &Bound<PyAny>,
        time_ms: i64,
        now: f64,
    ) -> PyResult<()> {
        let py = this.py();
        for pair in results.try_iter()? {
            let pair = pair?;
            let (name, result): (Bound<PyAny>, Bound<PyAny>) = match pair.cast::<PyTuple>() {
                Ok(tuple) => tuple.extract()?,
                Err(_) => (pair.get_item(0)?, pair.get_item(1)?),
            };
            let index = index_of.get_item(name)?;
            if result.is_exact_instance(reading)
                && result.getattr(intern!(py, "uncertain"))?.is_none()
            {
                let stamp: Option<i64> = result.getattr(intern!(py, "timestamp_ms"))?.extract()?;
                let value = from_python(&result.getattr(intern!(py, "value"))?);
                let (index, at) = (index.extract()?, moment(stamp.unwrap_or(time_ms), now));
                this.borrow_mut().0.put(index, value, None, at);
            } else {
                other.call1((index, result))?;
            }
        }
        Ok(())
    }

    fn absorb(&mut self, chunk: &[u8], now: f64) -> PyResult<()> {
        Ok(self.0.absorb(chunk, micros(now))?)
    }

    fn absorb_stored(&mut self, batch: &[u8], now: f64) -> PyResult<()> {
        Ok(self.0.absorb_stored(batch, micros(now))?)
    }

    fn fail(&mut self, indexes: Option<Vec<usize>>, why: &Bound<PyString>, time_ms: i64) {
        let why = Arc::<str>::from(why.to_string_lossy());
        for index in indexes.unwrap_or_else(|| (0..self.0.device_states().len()).collect()) {
            self.0.put(index, Err(why.clone()), None, moment(time_ms, 0.0));
        }
    }

    fn confirm(&mut self, indexes: Vec<usize>, time_ms: i64, now: f64) {
        for index in indexes {
            self.0.confirm(index, moment(time_ms, now));
        }
    }

    fn announce(&mut self, time_ms: i64, values: bool) {
        self.0.announce(time_ms, values);
    }

    /// `indexes` has the place here of each tag of `earlier`, if it is taken over.
    fn adopt(&mut self, earlier: &Self, indexes: Vec<Option<usize>>) {
        for (index, state) in indexes.into_iter().zip(earlier.0.states()) {
            if let Some(index) = index {
                self.0.adopt(index, state.clone());
            }
        }
    }

    fn take<'py>(&mut self, py: Python<'py>) -> Option<(Bound<'py, PyBytes>, usize)> {
        self.0.chunk.take().map(|(bytes, values)| (PyBytes::new(py, &bytes), values))
    }

    #[pyo3(signature = (*, with_computed=false))]
    fn counts(&self, with_computed: bool) -> QualityCounts {
        let [unread, good, uncertain, bad] = self.0.counts(with_computed);
        QualityCounts { unread, good, uncertain, bad }
    }

    fn checked_at(&self, index: usize) -> Option<f64> {
        let state = self.0.states().get(index)?;
        state.value.as_ref().map(|_| seconds(state.checked_at))
    }

    fn ranks<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let ranks: Vec<u8> = self.0.states().iter().map(|s| s.quality.rank() as u8).collect();
        PyBytes::new(py, &ranks)
    }

    fn first_bad(&self) -> Option<(usize, &str)> {
        self.0.device_states().iter().enumerate().find_map(|(index, state)| match &state.quality {
            Quality::Bad(why) => Some((index, &**why)),
            _ => None,
        })
    }

    fn get(&self, py: Python, index: usize) -> PyResult<(Option<Py<PyAny>>, Option<i64>, String)> {
        let state = self.0.states().get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        let value = state.value.as_ref().map(|value| to_python(py, value)).transpose()?;
        Ok((value, state.value.as_ref().map(|_| state.time_ms), state.quality.text()))
    }
}

/// The number that a person means by this single-precision float: 23.4, not 23.399999618530273.
#[pyfunction]
pub fn float32(value: f32) -> f64 {
    crate::data::value::widen(value)
}
