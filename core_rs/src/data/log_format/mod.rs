//! The bytes of the log's rows. Every later version must be able to read them.
//!
//! A **row** is a run of batches. A **batch** is what one poll of one bridge has stored: a 32-bit
//! little-endian length, and then its chunks. A **chunk** is what one reply of the device has
//! stored: a schema id, a time in ms since 1970, entries, and a 0 byte. All chunks of a batch have
//! the same schema. Numbers are zigzag LEB128, and text is its length followed by UTF-8.
//!
//! An **entry** begins with a byte whose low five bits are its kind. The other bits are flags:
//!
//! | Bit | If it is set |
//! | --- | --- |
//! | 7 | A number follows that is added to the expected index: 0 at first, then the last plus 1 |
//! | 6 | A number follows that is added to the time, for this entry and the later ones |
//! | 5 | The value is uncertain. Its reason follows the payload as text, or as the length -1 if it is the same as the chunk's previous reason |
//!
//! The index is the tag's place in the schema. The payload comes after index and time:
//!
//! | Kind | Meaning | Payload |
//! | --- | --- | --- |
//! | 1, 2 | false, true | None |
//! | 3 | A whole number | The number |
//! | 4 | A float | 8 bytes, little-endian |
//! | 5 | Text | The text |
//! | 6 | The tag's quality | Text: `good`, `uncertain: <reason>` or `bad: <reason>` |
//! | 7 | The tag has left the config | None |
//! | 8 to 12 | A float | A number, to be divided by 10^(kind - 8) |
//! | 13 | A finished message, under schema 0 | Output (empty for all), topic, payload and correlation data, each after its length |
//! | 14 | A record | Contract, name and id as text, the number of fields, and for each field its name, a kind byte and that kind's payload |
//!
//! Format 1 lacks bit 5 and kind 14, and is otherwise the same. See [`crate::data::upgrade`].

mod read;
mod write;

pub use read::{batches, each_entry, schema_of};
pub use write::{Chunk, push_batch};

use crate::data::value::Value;

// The kinds of entry.
const END: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const QUALITY: u8 = 6;
const REMOVED: u8 = 7;
/// Up to `DECIMAL + 4`: a float that is a whole number divided by that power of ten.
const DECIMAL: u8 = 8;
const MESSAGE: u8 = 13;
const RECORD: u8 = 14;

// The flags in a kind byte.
/// The index is not the one after the previous entry's.
const HAS_INDEX: u8 = 0x80;
/// The time differs from the previous entry's.
const HAS_TIME: u8 = 0x40;
/// The value is uncertain, and the reason follows it.
const IS_UNCERTAIN: u8 = 0x20;

/// In place of a reason's length: the reason is that of the chunk's previous uncertain value.
const SAME_REASON: i64 = -1;
const POWERS_OF_TEN: [f64; 5] = [1.0, 10.0, 100.0, 1_000.0, 10_000.0];

/// The schema id of a chunk that holds a [`StoredMessage`], which belongs to no bridge.
pub const NO_SCHEMA: u64 = 0;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Value(Value),
    /// The tag's quality, as the text that is published.
    Quality(String),
    /// The tag has left the config.
    Removed,
    Message(Box<StoredMessage>),
    Record(Box<Record>),
}

/// A message that is stored as it will be sent, such as the result of a write.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredMessage {
    /// The one output that it is for, or empty for all.
    pub output: String,
    pub topic: String,
    pub payload: Vec<u8>,
    pub correlation: Vec<u8>,
}

/// Values that belong together, such as the measurements of one part.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub contract: String,
    pub name: String,
    pub id: String,
    pub fields: Vec<(String, Value)>,
}

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    pub schema: u64,
    /// The tag's place in the schema. It means nothing for a message or a record.
    pub index: usize,
    pub time_ms: i64,
    pub event: Event,
    /// Why the value is uncertain, if the event is such a value.
    pub uncertain: Option<&'a str>,
}

/// The bytes do not follow the format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Damaged;

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A row with one batch, made of what [`Chunk::take`] has returned.
    pub fn row_of(chunk: Option<(Vec<u8>, usize)>) -> Vec<u8> {
        let mut row = Vec::new();
        push_batch(&mut row, &chunk.unwrap_or_default().0);
        row
    }

    pub fn entries_of(row: &[u8]) -> Result<Vec<Entry<'_>>, Damaged> {
        let mut entries = Vec::new();
        for batch in batches(row) {
            each_entry(batch?, |entry| {
                entries.push(entry);
                Ok(())
            })?;
        }
        Ok(entries)
    }

    fn random_value(random: &mut fastrand::Rng) -> Value {
        match random.u8(0..6) {
            0 => Value::Bool(random.bool()),
            1 => Value::Int(random.i128(..) >> random.u8(0..128)),
            2 => Value::Float(f64::from(random.i32(..)) / 100.0),
            3 => Value::Float(random.f64() * 1e200),
            4 => Value::Float(random.f64()),
            _ => Value::Text(random.char(..).to_string().into()),
        }
    }

    fn random_event(random: &mut fastrand::Rng) -> Event {
        match random.u8(0..10) {
            0 => Event::Removed,
            1 => Event::Quality("bad: é".into()),
            2 => Event::Record(Box::new(Record {
                contract: "_record".into(),
                name: "part".into(),
                id: random.u64(..).to_string(),
                fields: (0..random.u8(..4))
                    .map(|n| (n.to_string(), random_value(random)))
                    .collect(),
            })),
            3 => Event::Message(Box::new(StoredMessage {
                output: "plant".into(),
                topic: "a/b".into(),
                payload: vec![random.u8(..); random.usize(..200)],
                correlation: vec![0; random.usize(..2)],
            })),
            _ => Event::Value(random_value(random)),
        }
    }

    fn random_row(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<Entry<'static>>) {
        let mut chunk = Chunk::new(9);
        let mut entries = Vec::new();
        for n in 0..random.usize(1..20) {
            let index = if random.bool() { n } else { random.usize(0..100_000) };
            let time_ms = if random.bool() { 1_733_904_005_123 } else { random.i64(..) };
            let event = random_event(random);
            let reason = [None, None, Some("stale"), Some("é"), Some("")][random.usize(..5)];
            let uncertain = reason.filter(|_| matches!(event, Event::Value(_)));
            let entry = Entry { schema: 9, index, time_ms, event, uncertain };
            chunk.entry(&entry);
            entries.push(entry);
        }
        (row_of(chunk.take()), entries)
    }

    #[test]
    fn what_is_written_is_read_back() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let (row, entries) = random_row(&mut random);
            assert_eq!(entries_of(&row), Ok(entries));
        }
    }

    #[test]
    fn damage_never_panics_and_a_truncated_row_is_noticed() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let (mut row, _) = random_row(&mut random);
            let at = random.usize(1..row.len());
            assert_eq!(entries_of(&row[..at]), Err(Damaged));
            row[at - 1] = random.u8(..);
            let _ = entries_of(&row);
        }
    }

    #[test]
    fn the_bytes_of_format_1_are_fixed() {
        let mut chunk = Chunk::new(1);
        chunk.value(0, 1000, &Value::Int(-3));
        chunk.value(1, 1000, &Value::Float(23.4));
        chunk.quality(0, 1001, "good");
        let expected = b"\x02\xD0\x0F\x03\x05\x09\xD4\x03\xC6\x03\x02\x08good\x00";
        assert_eq!(chunk.take(), Some((expected.to_vec(), 2)));
    }

    #[test]
    fn the_bytes_of_format_2_are_fixed() {
        let mut chunk = Chunk::new(1);
        chunk.uncertain_value(0, 1, &Value::Int(-3), "old");
        chunk.uncertain_value(1, 1, &Value::Bool(true), "old");
        let fields = vec![("f".into(), Value::Int(1))];
        let record = Record { contract: "_r".into(), name: "p".into(), id: "7".into(), fields };
        chunk.record(2, 1, &record);
        let expected = b"\x02\x02\x23\x05\x06old\x22\x01\x0E\x04_r\x02p\x027\x02\x02f\x03\x02\x00";
        assert_eq!(chunk.take(), Some((expected.to_vec(), 3)));
    }

    #[test]
    fn only_a_value_can_be_uncertain_and_it_needs_a_reason() {
        for chunk in [&b"\x02\x02\x27\x02a\x00"[..], b"\x02\x02\x22\x01\x00"] {
            assert_eq!(each_entry(chunk, |_| Ok(())), Err(Damaged));
        }
    }
}
