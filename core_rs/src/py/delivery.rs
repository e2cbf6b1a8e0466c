//! Rendered messages and the MQTT session, as Python classes.

use pyo3::exceptions::{PyConnectionError, PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyList};

use super::values::Table;
use crate::data::log_format::Damaged;
use crate::encode::messages::{self, Message};
use crate::encode::render::{self, Label, Route, TagEntry};
use crate::encode::snapshot::snapshot;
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
        Ok((message.topic, PyBytes::new(py, message.payload), message.retain))
    }

    fn select(&self, indexes: Vec<usize>) -> Self {
        Self(self.0.select(&indexes))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, pyo3::types::PyIterator>> {
        let all = (0..self.0.len()).map(|index| self.__getitem__(py, index as isize));
        all.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)?.try_iter()
    }
}

#[pyfunction]
pub fn join_messages(runs: Vec<PyRef<Messages>>) -> Messages {
    Messages(messages::Messages::join(runs.iter().map(|run| &run.0)))
}

#[pyfunction]
pub fn encode_snapshot(table: &Table, time_ms: i64, values: bool) -> Vec<u8> {
    snapshot(&table.0, time_ms, values)
}

/// Turns rows into the messages of one output.
#[pyclass(module = "umhpy._core")]
pub struct Renderer {
    renderer: render::Renderer,
    /// A Python function that says whether the output takes a record on this topic.
    wants_record: Py<PyAny>,
    /// The same for a stored message.
    wants_stored: Py<PyAny>,
}

#[pymethods]
impl Renderer {
    #[new]
    #[pyo3(signature = (output, wants_record, wants_stored, *, batched, retain, labelled))]
    fn new(
        output: Option<String>,
        wants_record: Py<PyAny>,
        wants_stored: Py<PyAny>,
        batched: bool,
        retain: bool,
        labelled: bool,
    ) -> Self {
        let renderer = render::Renderer { output, batched, retain, labelled, ..Default::default() };
        Self { renderer, wants_record, wants_stored }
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
        tags: Vec<Option<TagEntry>>,
        has_batches: bool,
    ) {
        let mut route = Route::new(base, bridge, tags);
        route.has_batches = has_batches;
        self.renderer.routes.insert(schema_id, route);
    }

    fn add_whole_schema(&mut self, schema_id: u64, base: &str, bridge: String, tags: &str) -> bool {
        let Some(route) = Route::for_all(base, bridge, tags) else { return false };
        self.renderer.routes.insert(schema_id, route);
        true
    }

    fn stored_messages(&self, py: Python, row: &[u8]) -> PyResult<Messages> {
        let is_wanted = |topic: &str| self.wants_stored.bind(py).call1((topic,))?.is_truthy();
        self.renderer.stored_messages(row, is_wanted).map(Messages)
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
        with_stored: bool,
    ) -> PyResult<Vec<(Messages, Bound<'py, PyList>, usize)>> {
        let wants_record = |topic: &str| self.wants_record.bind(py).call1((topic,))?.is_truthy();
        let wants_stored = |topic: &str| {
            Ok(with_stored && self.wants_stored.bind(py).call1((topic,))?.is_truthy()?)
        };
        let (messages, labels) = self.renderer.render(row, wants_record, wants_stored)?;
        let mut labels = labels.into_iter();
        let parts = messages.split(max_count, max_size).into_iter().map(|part| {
            let own: Vec<Label> = labels.by_ref().take(part.len()).collect();
            let size = part.size();
            Ok((Messages(part), PyList::new(py, own)?, size))
        });
        parts.collect()
    }
}

type PyReceived = (String, Option<Vec<u8>>, bool, Option<String>, Option<Vec<u8>>);
type PyRefusals = Vec<(usize, String, bool)>;
type PyReceipt = (Ticket, PyRefusals);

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
            payload,
            correlation: &[],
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

    #[getter]
    fn keep_alive(&self) -> u16 {
        self.0.keep_alive
    }

    #[getter]
    fn retains(&self) -> bool {
        self.0.retains
    }

    #[setter]
    fn set_retains(&mut self, retains: bool) {
        self.0.retains = retains;
    }

    #[getter]
    fn dropped(&self) -> u64 {
        self.0.inbox.dropped
    }

    #[getter]
    fn max_packet_size(&self) -> usize {
        self.0.max_size
    }

    fn publish_at_most_once(&mut self, topic: &str, payload: &[u8]) -> PyResult<()> {
        let message = Message { topic, payload, correlation: &[], retain: false };
        self.0.publish_at_most_once(message).map_err(PyValueError::new_err)
    }

    fn ping(&mut self) -> PyResult<()> {
        self.0.ping().map_err(PyValueError::new_err)
    }

    fn progress(&self, ticket: Ticket) -> (usize, PyRefusals) {
        let (answered, refused) = self.0.progress(ticket);
        (answered, refused.iter().map(|(n, r)| (*n, r.reason.clone(), r.for_good)).collect())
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
        std::iter::from_fn(|| self.next_received()).collect()
    }

    fn next_received(&mut self) -> Option<PyReceived> {
        let bytes = |data: bytes::Bytes| data.to_vec();
        let m = self.0.inbox.pop()?;
        let (payload, correlation) = (m.payload.map(bytes), m.correlation.map(bytes));
        Some((m.topic, payload, m.retained, m.response_topic, correlation))
    }

    fn goodbye<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, mqtt::disconnect().map_err(PyValueError::new_err)?.as_ref()))
    }
}
