//! Turning a stored row into the messages of one output.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::data::log_format::{self, Damaged, Entry, Event, NO_SCHEMA, Record};
use crate::data::value::{Value, write_int, write_text};
use crate::encode::messages::{Builder, Messages};

/// A poll with more than about this many bytes of values becomes several batch messages.
const MAX_BATCH: usize = 100_000;

/// Where the tags of one schema go.
pub struct Route {
    /// The topic's levels up to the location, with the closing slash.
    base: String,
    bridge: String,
    /// Whether the output takes the bridge's `_batch` topic.
    pub has_batches: bool,
    /// `None` for a tag that this output leaves out.
    tags: Vec<Option<TagRoute>>,
    /// Each tag's path, which has slashes for dots, and then its JSON key with comma and colon.
    /// Mapped names need no escapes.
    names: String,
    /// Each tag's unit. Tags after the last one that has a unit are left out.
    units: Vec<Arc<str>>,
}

/// A message's bridge and unit, which Kafka sends as headers. Either may be empty.
pub type Label<'a> = (&'a str, &'a str);

struct TagRoute {
    contract: Arc<str>,
    /// Where its path begins in the route's `names`, and how long it is.
    start: u32,
    len: u32,
    has_quality: bool,
}

/// A tag's mapped name, contract and unit, and whether the output takes its `_quality` topic.
pub type TagEntry<Text = String> = (Text, Text, String, bool);

impl TagRoute {
    fn path(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    fn key(&self) -> Range<usize> {
        self.path().end..self.path().end + self.len as usize + r#","":"#.len()
    }
}

impl Route {
    /// A route for every tag, from the list in a stored schema. Each has five fields there.
    pub fn for_all(base: &str, bridge: String, json: &str) -> Option<Self> {
        let tags: Vec<(&str, &str, String, &RawValue, &RawValue)> =
            serde_json::from_str(json).ok()?;
        let tags = tags.into_iter().map(|(name, contract, unit, ..)| (name, contract, unit, true));
        Some(Self::of(base, bridge, tags.map(Some)))
    }

    pub fn new(base: &str, bridge: String, tags: Vec<Option<TagEntry>>) -> Self {
        Self::of(base, bridge, tags.into_iter())
    }

    fn of<Text: AsRef<str>>(
        base: &str,
        bridge: String,
        tags: impl Iterator<Item = Option<TagEntry<Text>>>,
    ) -> Self {
        let mut shared: Arc<str> = Arc::from("");
        let mut names = String::new();
        let mut units = Vec::new();
        let tags = tags.enumerate().map(|(index, tag)| {
            let (name, contract, unit, has_quality) = tag?;
            let (name, contract) = (name.as_ref(), contract.as_ref());
            if !unit.is_empty() {
                units.resize(index, Arc::default());
                units.push(unit.into());
            }
            if *shared != *contract {
                shared = contract.into();
            }
            let (start, len) = (names.len() as u32, name.len() as u32);
            names.extend(name.chars().map(|each| if each == '.' { '/' } else { each }));
            names.extend([",\"", name, "\":"]);
            Some(TagRoute { contract: shared.clone(), start, len, has_quality })
        });
        // `collect` reuses the entries' allocation, which is several times too large.
        let mut tags: Vec<_> = tags.collect();
        tags.shrink_to_fit();
        names.shrink_to_fit();
        Self { base: format!("{base}/"), bridge, has_batches: true, tags, names, units }
    }
}

#[derive(Default)]
pub struct Renderer {
    /// By schema id.
    pub routes: HashMap<u64, Route>,
    /// The output's name. Without one, it has no stored messages.
    pub output: Option<String>,
    /// Whether a poll's values share one message.
    pub batched: bool,
    pub retain: bool,
    /// Whether each message gets a [`Label`].
    pub labelled: bool,
}

/// The messages of a row so far, and their labels if those are wanted.
struct Rendered<'a> {
    messages: Builder,
    labels: Option<Vec<Label<'a>>>,
}

impl<'a> Rendered<'a> {
    #[inline(always)]
    fn push(
        &mut self,
        topic: &[&str],
        retain: bool,
        label: impl FnOnce() -> Label<'a>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.messages.push(topic, retain, write);
        if let Some(labels) = &mut self.labels {
            labels.push(label());
        }
    }
}

impl Renderer {
    /// The schemas that must be added to `routes` before the row can be rendered.
    pub fn missing_schemas(&self, row: &[u8]) -> Result<Vec<u64>, Damaged> {
        let mut missing = Vec::new();
        for batch in log_format::batches(row) {
            let schema = log_format::schema_of(batch?)?;
            if schema != NO_SCHEMA
                && !self.routes.contains_key(&schema)
                && !missing.contains(&schema)
            {
                missing.push(schema);
            }
        }
        Ok(missing)
    }

    /// The row's stored messages for this output, whose topics `is_wanted` accepts.
    pub fn stored_messages<E: From<Damaged>>(
        &self,
        row: &[u8],
        is_wanted: impl Fn(&str) -> Result<bool, E>,
    ) -> Result<Messages, E> {
        let mut out = Rendered { messages: Builder::default(), labels: None };
        for chunks in log_format::batches(row) {
            let chunks = chunks?;
            if log_format::schema_of(chunks)? == NO_SCHEMA {
                log_format::each_entry(chunks, |e| self.render_stored(&e, &is_wanted, &mut out))?;
            }
        }
        Ok(out.messages.finish())
    }

    /// The row's messages, and a label for each if the renderer is `labelled`.
    ///
    /// A schema does not list its bridge's records, so `wants_record` is asked about each topic.
    /// So is `wants_stored`, for stored messages.
    pub fn render<E: From<Damaged>>(
        &self,
        row: &[u8],
        wants_record: impl Fn(&str) -> Result<bool, E>,
        wants_stored: impl Fn(&str) -> Result<bool, E>,
    ) -> Result<(Messages, Vec<Label<'_>>), E> {
        let mut out =
            Rendered { messages: Builder::default(), labels: self.labelled.then(Vec::new) };
        let mut batch = BatchMessage::default();
        for chunks in log_format::batches(row) {
            let chunks = chunks?;
            let schema = log_format::schema_of(chunks)?;
            if schema == NO_SCHEMA {
                log_format::each_entry(chunks, |e| {
                    self.render_stored(&e, &wants_stored, &mut out)
                })?;
                continue;
            }
            let route = self.routes.get(&schema).ok_or(Damaged)?;
            log_format::each_entry(chunks, |entry| match &entry.event {
                _ if entry.schema != schema => Err(Damaged.into()),
                Event::Record(record) => {
                    render_record(route, record, entry.time_ms, &wants_record, &mut out)
                }
                _ => Ok(self.render_tag(route, &entry, &mut batch, &mut out)?),
            })?;
            batch.finish(route, self.retain, &mut out);
        }
        Ok((out.messages.finish(), out.labels.unwrap_or_default()))
    }

    fn render_stored<E: From<Damaged>>(
        &self,
        entry: &Entry,
        is_wanted: impl Fn(&str) -> Result<bool, E>,
        out: &mut Rendered,
    ) -> Result<(), E> {
        let Event::Message(message) = &entry.event else { return Err(Damaged.into()) };
        let is_for = |own: &String| message.output.is_empty() || *own == message.output;
        if self.output.as_ref().is_some_and(is_for) && is_wanted(&message.topic)? {
            out.push(&[&message.topic], false, Label::default, |out| {
                out.extend_from_slice(&message.payload)
            });
            out.messages.correlate(&message.correlation);
        }
        Ok(())
    }

    #[inline(always)]
    fn render_tag<'a>(
        &self,
        route: &'a Route,
        entry: &Entry,
        batch: &mut BatchMessage,
        out: &mut Rendered<'a>,
    ) -> Result<(), Damaged> {
        let Some(tag) = route.tags.get(entry.index).ok_or(Damaged)? else { return Ok(()) };
        let topic = |contract| [&*route.base, contract, "/", &route.names[tag.path()]];
        let with_unit = || (&*route.bridge, route.units.get(entry.index).map_or("", |unit| unit));
        let without_unit = || (&*route.bridge, "");
        match &entry.event {
            Event::Value(_) if self.batched && !route.has_batches => (),
            Event::Value(value) if self.batched => {
                if !batch.has_room_for(entry.index) {
                    batch.finish(route, self.retain, out);
                }
                batch.add(entry, route, tag, value);
            }
            Event::Value(value) => out.push(&topic(&tag.contract), self.retain, with_unit, |out| {
                stamped(entry.time_ms, out, |out| value.write_json(out));
            }),
            Event::Quality(_) if !tag.has_quality => (),
            Event::Quality(text) => out.push(&topic("_quality"), true, without_unit, |out| {
                stamped(entry.time_ms, out, |out| write_text(text, out));
            }),
            // An empty retained message makes the broker forget the topic.
            Event::Removed => {
                if tag.has_quality {
                    out.push(&topic("_quality"), true, without_unit, |_| ());
                }
                if self.retain && !self.batched {
                    out.push(&topic(&tag.contract), true, with_unit, |_| ());
                }
            }
            Event::Message(_) | Event::Record(_) => return Err(Damaged),
        }
        Ok(())
    }
}

/// A record is an event and not a state, so it is never retained.
#[cold]
fn render_record<'a, E>(
    route: &'a Route,
    record: &Record,
    time_ms: i64,
    is_wanted: impl Fn(&str) -> Result<bool, E>,
    out: &mut Rendered<'a>,
) -> Result<(), E> {
    let topic = format!("{}{}/{}", route.base, record.contract, record.name.replace('.', "/"));
    if is_wanted(&topic)? {
        let label = || (&*route.bridge, "");
        out.push(&[&topic], false, label, |out| {
            out.extend_from_slice(b"{\"timestamp_ms\":");
            write_int(time_ms.into(), out);
            out.extend_from_slice(b",\"id\":");
            write_text(&record.id, out);
            for (name, value) in &record.fields {
                out.push(b',');
                write_text(name, out);
                out.push(b':');
                value.write_json(out);
            }
            out.push(b'}');
        });
    }
    Ok(())
}

fn stamped(time_ms: i64, out: &mut Vec<u8>, write_value: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(b"{\"timestamp_ms\":");
    write_int(time_ms.into(), out);
    out.extend_from_slice(b",\"value\":");
    write_value(out);
    out.push(b'}');
}

/// A `_batch` message that is being written. Each member of its two objects starts with a comma.
#[derive(Default)]
struct BatchMessage {
    time_ms: i64,
    values: Vec<u8>,
    other_times: Vec<u8>,
    has_tag: Vec<bool>,
}

impl BatchMessage {
    /// A JSON object has room for one value of a tag, so a second one needs a new message.
    fn has_room_for(&self, index: usize) -> bool {
        self.has_tag.get(index) != Some(&true)
            && self.values.len() + self.other_times.len() < MAX_BATCH
    }

    #[inline(always)]
    fn add(&mut self, entry: &Entry, route: &Route, tag: &TagRoute, value: &Value) {
        if self.values.is_empty() {
            self.time_ms = entry.time_ms;
        }
        if self.has_tag.len() <= entry.index {
            self.has_tag.resize(2 * entry.index + 128, false);
        }
        self.has_tag[entry.index] = true;
        write_part(route.names.as_bytes(), tag.key(), &mut self.values);
        value.write_json(&mut self.values);
        if entry.time_ms != self.time_ms {
            write_part(route.names.as_bytes(), tag.key(), &mut self.other_times);
            write_int(entry.time_ms.into(), &mut self.other_times);
        }
    }

    /// Adds the message to `out` unless it is empty, and starts a new one.
    fn finish<'a>(&mut self, route: &'a Route, retain: bool, out: &mut Rendered<'a>) {
        let Some(values) = self.values.get(1..) else { return };
        let label = || (&*route.bridge, "");
        out.push(&[&route.base, "_batch/", &route.bridge], retain, label, |out| {
            out.extend_from_slice(b"{\"timestamp_ms\":");
            write_int(self.time_ms.into(), out);
            out.extend_from_slice(b",\"values\":{");
            out.extend_from_slice(values);
            if let Some(times) = self.other_times.get(1..) {
                out.extend_from_slice(b"},\"timestamps_ms\":{");
                out.extend_from_slice(times);
            }
            out.extend_from_slice(b"}}");
        });
        self.values.clear();
        self.other_times.clear();
        self.has_tag.clear();
    }
}

#[inline(always)]
fn write_part(text: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
    // A copy of fixed size is two instructions, and any other a call.
    match text[part.start..].first_chunk::<32>() {
        Some(chunk) if part.len() <= chunk.len() => {
            let end = out.len() + part.len();
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&text[part]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::log_format::Chunk;
    use crate::data::log_format::tests::row_of;

    fn render(renderer: &Renderer, row: &[u8]) -> Result<Messages, Damaged> {
        let is_wanted = |topic: &str| Ok::<_, Damaged>(!topic.ends_with("hidden"));
        Ok(renderer.render(row, is_wanted, is_wanted)?.0)
    }

    fn rendered(batched: bool, fill: impl FnOnce(&mut Chunk)) -> Result<Vec<String>, Damaged> {
        let tag = |name: &str| Some((name.into(), "_raw".into(), String::new(), true));
        let mut renderer = Renderer { batched, ..Renderer::default() };
        renderer.routes.insert(1, Route::new("u/x", "b".into(), vec![tag("a"), tag("m.s"), None]));
        let mut chunk = Chunk::new(1);
        fill(&mut chunk);
        let messages = render(&renderer, &row_of(chunk.take()))?;
        let lines = (0..messages.len()).filter_map(|n| messages.get(n)).map(|m| {
            let payload = String::from_utf8_lossy(m.payload);
            format!("{} {payload}{}", m.topic, if m.retain { " retained" } else { "" })
        });
        Ok(lines.collect())
    }

    fn sample(chunk: &mut Chunk) {
        chunk.quality(0, 5, "good");
        chunk.value(0, 5, &Value::Float(23.4));
        chunk.value(1, 6, &Value::Bool(true));
        chunk.value(2, 6, &Value::Int(0));
        chunk.value(0, 7, &Value::Int(1));
    }

    #[test]
    fn the_tag_format_is_a_message_a_value() {
        let expected = [
            r#"u/x/_quality/a {"timestamp_ms":5,"value":"good"} retained"#,
            r#"u/x/_raw/a {"timestamp_ms":5,"value":23.4}"#,
            r#"u/x/_raw/m/s {"timestamp_ms":6,"value":true}"#,
            r#"u/x/_raw/a {"timestamp_ms":7,"value":1}"#,
        ];
        assert_eq!(rendered(false, sample).unwrap(), expected);
    }

    #[test]
    fn the_batch_format_keeps_other_times_and_repeated_tags() {
        let expected = [
            r#"u/x/_batch/b {"timestamp_ms":5,"values":{"a":23.4,"m.s":true},"timestamps_ms":{"m.s":6}}"#,
            r#"u/x/_batch/b {"timestamp_ms":7,"values":{"a":1}}"#,
        ];
        assert_eq!(rendered(true, sample).unwrap()[1..], expected);
    }

    #[test]
    fn an_uncertain_value_is_rendered_like_a_good_one() {
        for batched in [false, true] {
            let good = rendered(batched, |chunk| chunk.value(0, 5, &Value::Int(1)));
            let uncertain =
                rendered(batched, |chunk| chunk.uncertain_value(0, 5, &Value::Int(1), "old"));
            assert_eq!(uncertain, good);
        }
    }

    #[test]
    fn a_record_is_one_flat_object_unless_its_topic_is_left_out() {
        let fill = |chunk: &mut Chunk| {
            for name in ["press.part", "hidden"] {
                let fields = vec![("a\"".into(), Value::Int(7)), ("kg".into(), Value::Float(1.5))];
                let (contract, name, id) = ("_record".into(), name.into(), "x-1".into());
                chunk.record(0, 5, &Record { contract, name, id, fields });
            }
        };
        let expected = r#"u/x/_record/press/part {"timestamp_ms":5,"id":"x-1","a\"":7,"kg":1.5}"#;
        for batched in [false, true] {
            assert_eq!(rendered(batched, fill).unwrap(), [expected]);
        }
    }

    #[test]
    fn keys_of_any_length_are_whole() {
        let names: Vec<_> = (1..60).chain([1]).map(|len| "n".repeat(len) + ".m").collect();
        let tags =
            names.iter().map(|name| Some((name.clone(), "_raw".into(), String::new(), true)));
        let mut renderer = Renderer { batched: true, ..Renderer::default() };
        renderer.routes.insert(1, Route::new("u", "b".into(), tags.collect()));
        let mut chunk = Chunk::new(1);
        (0..names.len()).for_each(|index| chunk.value(index, 5, &Value::Int(7)));
        let messages = render(&renderer, &row_of(chunk.take())).unwrap();
        let members: Vec<_> = names.iter().map(|name| format!(r#""{name}":7"#)).collect();
        let expected = format!(r#"{{"timestamp_ms":5,"values":{{{}}}}}"#, members.join(","));
        assert_eq!(messages.get(0).unwrap().payload, expected.as_bytes());
    }

    #[test]
    fn a_stored_message_goes_to_its_own_output_with_its_correlation() {
        let (topic, payload, correlation) = ("t".into(), b"p".to_vec(), b"\0c".to_vec());
        let mut chunk = Chunk::new(NO_SCHEMA);
        chunk.message(
            0,
            5,
            &log_format::StoredMessage { output: "a".into(), topic, payload, correlation },
        );
        let row = row_of(chunk.take());
        let render = |name: &str| {
            let output = Some(name.into());
            render(&Renderer { output, batched: true, retain: true, ..Renderer::default() }, &row)
                .unwrap()
        };
        assert_eq!(render("b").len(), 0);
        let messages = render("a");
        let message = messages.get(0).unwrap();
        assert_eq!((message.topic, message.correlation, message.retain), ("t", &b"\0c"[..], false));
    }

    #[test]
    fn an_index_outside_the_schema_is_damage() {
        assert_eq!(rendered(false, |chunk| chunk.removed(3, 0)), Err(Damaged));
    }
}
