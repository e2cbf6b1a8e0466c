//! Chunks for the log that do not come from a tag table.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use super::values::from_python;
use crate::data::log_format::{Chunk, NO_SCHEMA, Record, StoredMessage};
use crate::data::table::Rule;

/// A record's payload has these keys beside its fields.
const RESERVED_FIELDS: [&str; 2] = ["timestamp_ms", "id"];

/// A chunk that says that these tags of a schema have left the config.
#[pyfunction]
pub fn encode_tombstones(schema_id: u64, indexes: Vec<usize>, time_ms: i64) -> Vec<u8> {
    let mut chunk = Chunk::new(schema_id);
    for index in indexes {
        chunk.removed(index, time_ms);
    }
    chunk.take().unwrap_or_default().0
}

/// A chunk with one finished message, for the named output or, with an empty name, for all.
#[pyfunction]
pub fn encode_message(
    output: String,
    topic: String,
    payload: Vec<u8>,
    correlation: Vec<u8>,
    time_ms: i64,
) -> Vec<u8> {
    let mut chunk = Chunk::new(NO_SCHEMA);
    chunk.message(0, time_ms, &StoredMessage { output, topic, payload, correlation });
    chunk.take().unwrap_or_default().0
}

/// A chunk with one record of the bridge that has this schema.
#[pyfunction]
#[pyo3(signature = (schema_id, name, id, time_ms, fields, contract="_record"))]
pub fn encode_record(
    schema_id: u64,
    name: String,
    id: String,
    time_ms: i64,
    fields: &Bound<PyMapping>,
    contract: &str,
) -> PyResult<Vec<u8>> {
    if schema_id == NO_SCHEMA {
        return Err(PyValueError::new_err("a record needs the id of its bridge's schema"));
    }
    if [&name, contract].iter().any(|level| level.is_empty() || level.contains(['+', '#', '\0'])) {
        return Err(PyValueError::new_err(format!("{contract}/{name} cannot be part of a topic")));
    }
    let mut checked = Vec::new();
    for item in fields.items()? {
        let (field, value): (String, Bound<PyAny>) = item.extract()?;
        let value = match RESERVED_FIELDS.contains(&&*field) {
            true => Err("this name is reserved".into()),
            false => from_python(&value).and_then(|value| Rule::default().convert(value)),
        };
        let problem = |why| PyValueError::new_err(format!("record {name}, field {field}: {why}"));
        let value = value.map_err(problem)?;
        checked.push((field, value));
    }
    let mut chunk = Chunk::new(schema_id);
    chunk.record(0, time_ms, &Record { contract: contract.into(), name, id, fields: checked });
    Ok(chunk.take().unwrap_or_default().0)
}
