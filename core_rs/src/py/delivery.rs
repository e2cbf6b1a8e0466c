//! Rendered messages and the MQTT session, as Python classes.

use pyo3::exceptions::{PyConnectionError, PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyList};

use crate::data::log_format::Damaged;
use crate::encode::messages::{self, Message};
use crate::encode::render::{self, Label, Route};
use crate::protocol::mqtt::{self, Login, Ticket, Version};

type PyMessage = (PyBackedStr, PyBackedBytes, bool);

/// A sequence of `(topic, payload, retain)`, which become Python objects only when looked at.
#[pyclass(module = "umhpy.plugin", frozen, sequence)]
pub struct Messages(messages::Messages);

#[pymethods]
impl Messages {
    #[new]
    fn new(messages: Vec<PyMessage>) -> Self {
        let mut builder = messages::Builder::default();
        for (topic, payload, retain) in messages {
            builder.push(&[&topic], retain, |out| out.extend_from_slice(&payload));
        }
        Self(builder.finish())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __getitem__<'py>(
        &self,
        py: Python<'py>,
        index: isize,
    ) -> PyResult<(&str, Bound<'py, PyBytes>, bool)> {
        let from = if index < 0 { self.0.len() } else { 0 };
        let message = from.checked_add_signed(index).and_then(|index| self.0.get(index));
        let message = message.ok_or_else(|| PyIndexError::new_err("message index out of range"))?;
        Ok((message.topic, PyBytes::new(py, &message.payload), message.retain))
    }

    fn select(&self, indexes: Vec<usize>) -> Self {
        Self(self.0.select(&indexes))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyIterator>> {
        let all = (0..self.0.len()).map(|index| self.__getitem__(py, index as isize));
        all.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)?.try_iter()
    }
}

/// Turns rows into the messages of one output.
#[pyclass(module = "umhpy._core")]
pub struct Renderer {
    renderer: render::Renderer,
    /// A Python function that says whether the output takes a record on this topic.
    wants_record: Py<PyAny>,
}

#[pymethods]
impl Renderer {
    #[new]
    #[pyo3(signature = (output, wants_record, *, batched, retain, labelled))]
    fn new(
        output: Option<String>,
        wants_record: Py<PyAny>,
        batched: bool,
        retain: bool,
        labelled: bool,
    ) -> Self {
        let renderer = render::Renderer { output, batched, retain, labelled, ..Default::default() };
        Self { renderer, wants_record }
    }

    fn __len__(&self) -> usize {
        self.renderer.routes.len()
    }

    fn clear(&mut self) {
        self.renderer.routes.clear();
    }

    fn add_schema(
        &mut self,
        schema_id: u64,
        base: &str,
        bridge: String,
        tags: Vec<Option<(String, String, String)>>,
    ) {
        self.renderer.routes.insert(schema_id, Route::new(base, bridge, tags));
    }

    fn missing_schemas(&self, row: &[u8]) -> Result<Vec<u64>, Damaged> {
        self.renderer.missing_schemas(row)
    }

    fn render<'py>(
        &self,
        py: Python<'py>,
        row: &[u8],
        max_count: usize,
        max_size: usize,
    ) -> PyResult<Vec<(Messages, Bound<'py, PyList>)>> {
        let wants_record = |topic: &str| self.wants_record.bind(py).call1((topic,))?.is_truthy();
        let (messages, labels) = self.renderer.render(row, wants_record)?;
        let mut labels = labels.into_iter();
        let parts = messages.split(max_count, max_size).into_iter().map(|part| {
            let own: Vec<Label> = labels.by_ref().take(part.len()).collect();
            Ok((Messages(part), PyList::new(py, own)?))
        });
        parts.collect()
    }
}

type PyReceived = (String, Option<Vec<u8>>, bool, Option<String>, Option<Vec<u8>>);
type PyReceipt = (Ticket, Vec<(usize, String, bool)>);

/// The client's side of one MQTT connection, without the socket.
#[pyclass(module = "umhpy.plugin")]
pub struct MqttSession(mqtt::Session);

#[pymethods]
impl MqttSession {
    #[new]
    #[pyo3(signature = (client_id, *, keep_alive, v5=true, username=None, password=None, will=None))]
    fn new(
        client_id: &str,
        keep_alive: u16,
        v5: bool,
        username: Option<&str>,
        password: Option<&str>,
        will: Option<PyMessage>,
    ) -> PyResult<Self> {
        let will = will.as_ref().map(|(topic, payload, retain)| Message {
            topic,
            payload: payload.to_vec().into(),
            correlation: Default::default(),
            retain: *retain,
        });
        let version = if v5 { Version::V5 } else { Version::V3 };
        let login = Login { client_id, keep_alive, username, password, will };
        mqtt::Session::new(version, login).map(Self).map_err(PyValueError::new_err)
    }

    #[getter]
    fn accepted(&self) -> bool {
        self.0.accepted()
    }

    #[getter]
    fn blocked_on(&self) -> usize {
        self.0.blocked_on()
    }

    #[getter]
    fn in_flight(&self) -> usize {
        self.0.in_flight()
    }

    #[pyo3(signature = (messages, *, urgent=false))]
    fn publish(&mut self, messages: &Messages, urgent: bool) -> Ticket {
        self.0.publish(messages.0.clone(), urgent)
    }

    fn exchange<'py>(
        &mut self,
        py: Python<'py>,
        received: &[u8],
    ) -> PyResult<(Bound<'py, PyBytes>, Vec<PyReceipt>)> {
        let (bytes, receipts) = self.0.exchange(received).map_err(PyConnectionError::new_err)?;
        let receipts = receipts.into_iter().map(|(ticket, refused)| {
            (ticket, refused.into_iter().map(|(n, r)| (n, r.reason, r.for_good)).collect())
        });
        Ok((PyBytes::new(py, &bytes), receipts.collect()))
    }

    fn subscribe(&mut self, filters: Vec<String>) -> Ticket {
        self.0.subscribe(&filters)
    }

    fn inbox(&mut self) -> Vec<PyReceived> {
        let bytes = |data: bytes::Bytes| data.to_vec();
        let all = self.0.inbox.drain(..);
        all.map(|m| {
            (m.topic, m.payload.map(bytes), m.retained, m.response_topic, m.correlation.map(bytes))
        })
        .collect()
    }

    fn goodbye<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, mqtt::disconnect().map_err(PyValueError::new_err)?.as_ref()))
    }
}
