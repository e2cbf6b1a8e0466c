//! A tag's history, as a Python class.

use std::collections::HashMap;

use pyo3::prelude::*;

use super::values::to_python;
use crate::data::history;
use crate::data::log_format::Event;

type PyPoint = (i64, Option<Py<PyAny>>, Option<String>);

#[pyclass(module = "umhpy._core")]
pub struct History(history::History);

#[pymethods]
impl History {
    #[new]
    fn new(indexes: HashMap<u64, usize>) -> Self {
        Self(history::History::new(indexes))
    }

    fn feed(&mut self, py: Python, row: &[u8], span: Option<i64>) -> PyResult<Vec<PyPoint>> {
        let mut points = Vec::new();
        // What cannot be read of a damaged row is left out, as it is from the brokers.
        let _ = py.detach(|| self.0.feed(row, span, &mut points));
        let point = |(time_ms, event)| match event {
            Event::Value(value) => Ok((time_ms, Some(to_python(py, &value)?), None)),
            Event::Quality(text) => Ok((time_ms, None, Some(text))),
            _ => Ok((time_ms, None, Some("bad: it has left the config".into()))),
        };
        points.into_iter().map(point).collect()
    }
}
