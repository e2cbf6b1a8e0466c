//! `umhpy._core`: the thin layer that hands the core to Python. `umhpy/_core.pyi` describes it.

mod compute;
mod control;
mod delivery;
mod downsample;
mod encoding;
mod history;
mod memory;
mod opcua;
mod program;
mod reader;
mod sparkplug;
mod state_tree;
mod values;

use pyo3::prelude::*;

use crate::Micros;

/// Python's clocks count in seconds. The cast takes NaN and negative times to 0.
fn micros(seconds: f64) -> Micros {
    (seconds * 1e6 + 0.5) as Micros
}

fn seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::compute::Calculator;
    #[pymodule_export]
    use super::control::{Backoff, Scheduler, WatchdogTimer};
    #[pymodule_export]
    use super::delivery::{Messages, MqttSession, Renderer, encode_snapshot, join_messages};
    #[pymodule_export]
    use super::downsample::Downsampler;
    #[pymodule_export]
    use super::encoding::{encode_message, encode_record, encode_tombstones};
    #[pymodule_export]
    use super::history::{History, time_range};
    #[pymodule_export]
    use super::memory::{release_free_memory, use_one_heap};
    #[pymodule_export]
    use super::opcua::decode_opcua_changes;
    #[pymodule_export]
    use super::program::{Program, ProgramBuilder};
    #[pymodule_export]
    use super::reader::{BatchDecoder, RowUpgrader, Sample, split_row};
    #[pymodule_export]
    use super::sparkplug::SparkplugCodec;
    #[pymodule_export]
    use super::state_tree::StateTree;
    #[pymodule_export]
    use super::values::{Block, Field, QualityCounts, Rule, Table, float32};
}
