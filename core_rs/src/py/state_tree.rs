//! The state tree, holding Python's own strings and tuples.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyList, PyTuple};

use crate::control::state_tree::{self, Facet};

struct Pair {
    path: PyBackedStr,
    value: Option<PyBackedStr>,
    tuple: Py<PyTuple>,
}

impl Pair {
    fn new(py: Python, path: PyBackedStr, value: Option<PyBackedStr>) -> PyResult<Self> {
        let texts = (path.as_py_str(), value.as_ref().map(PyBackedStr::as_py_str));
        let tuple = texts.into_pyobject(py)?.unbind();
        Ok(Self { path, value, tuple })
    }

    fn of(tuple: Bound<PyTuple>) -> PyResult<Self> {
        let (path, value) = tuple.extract()?;
        Ok(Self { path, value, tuple: tuple.unbind() })
    }
}

impl state_tree::Change for Pair {
    fn path(&self) -> &str {
        &self.path
    }

    fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }
}

fn facet_named(name: &str) -> PyResult<Facet> {
    match name {
        "desired" => Ok(Facet::Desired),
        "observed" => Ok(Facet::Observed),
        "reported" => Ok(Facet::Reported),
        _ => Err(PyValueError::new_err(format!("there is no facet {name:?}"))),
    }
}

#[pyclass(module = "umhpy._core")]
pub struct StateTree(state_tree::StateTree<Pair>);

#[pymethods]
impl StateTree {
    #[new]
    fn new() -> Self {
        Self(state_tree::StateTree::default())
    }

    #[getter]
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn get(&self, py: Python, facet: &str, path: &str) -> PyResult<Option<PyBackedStr>> {
        let pair = self.0.get(facet_named(facet)?, path);
        Ok(pair.and_then(|pair| pair.value.as_ref()).map(|text| text.clone_ref(py)))
    }

    fn set(
        &mut self,
        py: Python,
        facet: &str,
        path: PyBackedStr,
        value: Option<PyBackedStr>,
    ) -> PyResult<bool> {
        Ok(self.0.set(facet_named(facet)?, Pair::new(py, path, value)?))
    }

    fn replace(&mut self, py: Python, facet: &str, values: Vec<Bound<PyTuple>>) -> PyResult<()> {
        let values = values.into_iter().map(Pair::of).collect::<PyResult<_>>()?;
        let removal_of = |old: &Pair| Pair::new(py, old.path.clone_ref(py), None);
        self.0.replace(facet_named(facet)?, values, removal_of)
    }

    fn since<'py>(
        &self,
        py: Python<'py>,
        facet: &str,
        version: u64,
    ) -> PyResult<(bool, Bound<'py, PyList>)> {
        let delta = self.0.since(facet_named(facet)?, version);
        Ok((delta.whole, PyList::new(py, delta.changes.iter().map(|pair| &pair.tuple))?))
    }
}
