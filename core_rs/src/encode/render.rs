//! Turning a stored row into the messages of one output.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::data::log_format::{self, Corrupt, Entry, Event, NO_LAYOUT};
use crate::data::value::{Value, write_int, write_text};
use crate::encode::messages::{Builder, Messages};

/// A poll with more than about this many bytes of values becomes several batch messages.
const MAX_BATCH: usize = 100_000;

/// Where the tags of one layout go.
pub struct Route {
    /// The topic's levels up to the location, with the closing slash.
    base: String,
    bridge: String,
    /// `None` for a tag that this output leaves out.
    tags: Vec<Option<TagRoute>>,
    /// Each tag's path, which has slashes for dots, and then its JSON key with comma and colon.
    /// Mapped names need no escapes.
    names: String,
}

struct TagRoute {
    contract: Arc<str>,
    /// Where its path begins in the route's `names`, and how long it is.
    start: u32,
    len: u32,
}

impl TagRoute {
    fn path(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    fn key(&self) -> Range<usize> {
        self.path().end..self.path().end + self.len as usize + r#","":"#.len()
    }
}

impl Route {
    /// `tags` holds each tag's mapped name and contract.
    pub fn new(base: &str, bridge: String, tags: Vec<Option<(String, String)>>) -> Self {
        let mut shared: Arc<str> = Arc::from("");
        let mut names = String::new();
        let tags = tags.into_iter().map(|tag| {
            let (name, contract) = tag?;
            if *shared != contract {
                shared = contract.into();
            }
            let (start, len) = (names.len() as u32, name.len() as u32);
            names.extend([&name.replace('.', "/"), ",\"", &name, "\":"]);
            Some(TagRoute { contract: shared.clone(), start, len })
        });
        let tags = tags.collect();
        names.shrink_to_fit();
        Self { base: format!("{base}/"), bridge, tags, names }
    }
}

#[derive(Debug, PartialEq)]
pub enum Problem {
    Corrupt,
    /// Add the routes of these layouts, and try again.
    Unknown(Vec<u64>),
}

impl From<Corrupt> for Problem {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

pub struct Renderer {
    pub routes: HashMap<u64, Route>,
    /// One message a poll, not one a value.
    batched: bool,
    retain: bool,
    /// The output's name. Without one, ready messages are left out.
    output: Option<String>,
}

impl Renderer {
    pub fn new(batched: bool, retain: bool, output: Option<String>) -> Self {
        Self { routes: HashMap::new(), batched, retain, output }
    }

    pub fn render(&self, mut row: &[u8]) -> Result<Messages, Problem> {
        let mut out = Builder::default();
        let (mut batch, mut unknown) = (Batch::default(), Vec::new());
        while !row.is_empty() {
            let pieces;
            (pieces, row) = log_format::split(row)?;
            let (mut layout, mut route) = (NO_LAYOUT, None);
            log_format::each_entry(pieces, |entry| {
                if entry.layout != layout {
                    batch.send(route, self.retain, &mut out);
                    (layout, route) = (entry.layout, self.routes.get(&entry.layout));
                    if route.is_none() && layout != NO_LAYOUT {
                        unknown.push(layout);
                    }
                }
                match route {
                    Some(route) => self.render_entry(route, &entry, &mut batch, &mut out),
                    None if layout == NO_LAYOUT => self.render_ready(&entry, &mut out),
                    None => Ok(()),
                }
            })?;
            batch.send(route, self.retain, &mut out);
        }
        if unknown.is_empty() { Ok(out.finish()) } else { Err(Problem::Unknown(unknown)) }
    }

    fn render_ready(&self, entry: &Entry, out: &mut Builder) -> Result<(), Corrupt> {
        let Event::Message(ready) = &entry.event else { return Err(Corrupt) };
        let is_for = |own: &String| ready.output.is_empty() || *own == ready.output;
        if self.output.as_ref().is_some_and(is_for) {
            out.push(&[&ready.topic], false, |out| out.extend_from_slice(&ready.payload));
            out.correlate(&ready.correlation);
        }
        Ok(())
    }

    #[inline(always)]
    fn render_entry(
        &self,
        route: &Route,
        entry: &Entry,
        batch: &mut Batch,
        out: &mut Builder,
    ) -> Result<(), Corrupt> {
        let Some(tag) = route.tags.get(entry.index).ok_or(Corrupt)? else { return Ok(()) };
        let topic = |contract| [&*route.base, contract, "/", &route.names[tag.path()]];
        match &entry.event {
            Event::Value(value) if self.batched => {
                if !batch.takes(entry.index) {
                    batch.send(Some(route), self.retain, out);
                }
                batch.add(entry, route, tag, value);
            }
            Event::Value(value) => out.push(&topic(&tag.contract), self.retain, |out| {
                stamped(entry.time_ms, out, |out| value.write_json(out));
            }),
            Event::Quality(text) => out.push(&topic("_quality"), true, |out| {
                stamped(entry.time_ms, out, |out| write_text(text, out));
            }),
            Event::Message(_) => return Err(Corrupt),
            // An empty retained message makes the broker forget the topic.
            Event::Gone => {
                out.push(&topic("_quality"), true, |_| ());
                if self.retain && !self.batched {
                    out.push(&topic(&tag.contract), true, |_| ());
                }
            }
        }
        Ok(())
    }
}

fn stamped(time_ms: i64, out: &mut Vec<u8>, write_value: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(b"{\"timestamp_ms\":");
    write_int(time_ms.into(), out);
    out.extend_from_slice(b",\"value\":");
    write_value(out);
    out.push(b'}');
}

/// A batch message in the making. Each member of its two objects starts with a comma.
#[derive(Default)]
struct Batch {
    time_ms: i64,
    values: Vec<u8>,
    other_times: Vec<u8>,
    holds: Vec<bool>,
}

impl Batch {
    /// A JSON object has room for one value of a tag, so a second one needs a new message.
    fn takes(&self, index: usize) -> bool {
        self.holds.get(index) != Some(&true)
            && self.values.len() + self.other_times.len() < MAX_BATCH
    }

    #[inline(always)]
    fn add(&mut self, entry: &Entry, route: &Route, tag: &TagRoute, value: &Value) {
        if self.values.is_empty() {
            self.time_ms = entry.time_ms;
        }
        if self.holds.len() <= entry.index {
            self.holds.resize(2 * entry.index + 128, false);
        }
        self.holds[entry.index] = true;
        write_part(route.names.as_bytes(), tag.key(), &mut self.values);
        value.write_json(&mut self.values);
        if entry.time_ms != self.time_ms {
            write_part(route.names.as_bytes(), tag.key(), &mut self.other_times);
            write_int(entry.time_ms.into(), &mut self.other_times);
        }
    }

    fn send(&mut self, route: Option<&Route>, retain: bool, out: &mut Builder) {
        let (Some(route), Some(values)) = (route, self.values.get(1..)) else { return };
        out.push(&[&route.base, "_batch/", &route.bridge], retain, |out| {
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
        self.holds.clear();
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
    use crate::data::log_format::Piece;
    use crate::data::log_format::tests::row_of;

    fn rendered(batched: bool, fill: impl FnOnce(&mut Piece)) -> Result<Vec<String>, Problem> {
        let tag = |name: &str| Some((name.into(), "_raw".into()));
        let mut renderer = Renderer::new(batched, false, None);
        renderer.routes.insert(1, Route::new("u/x", "b".into(), vec![tag("a"), tag("m.s"), None]));
        let mut piece = Piece::new(1);
        fill(&mut piece);
        let messages = renderer.render(&row_of(piece.take()))?;
        let lines = (0..messages.len()).filter_map(|n| messages.get(n)).map(|m| {
            let payload = String::from_utf8_lossy(&m.payload);
            format!("{} {payload}{}", m.topic, if m.retain { " retained" } else { "" })
        });
        Ok(lines.collect())
    }

    fn sample(piece: &mut Piece) {
        piece.quality(0, 5, "good");
        piece.value(0, 5, &Value::Float(23.4));
        piece.value(1, 6, &Value::Bool(true));
        piece.value(2, 6, &Value::Int(0));
        piece.value(0, 7, &Value::Int(1));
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
    fn keys_of_any_length_are_whole() {
        let names: Vec<_> = (1..60).chain([1]).map(|len| "n".repeat(len) + ".m").collect();
        let tags = names.iter().map(|name| Some((name.clone(), "_raw".into())));
        let mut renderer = Renderer::new(true, false, None);
        renderer.routes.insert(1, Route::new("u", "b".into(), tags.collect()));
        let mut piece = Piece::new(1);
        (0..names.len()).for_each(|index| piece.value(index, 5, &Value::Int(7)));
        let messages = renderer.render(&row_of(piece.take())).unwrap();
        let members: Vec<_> = names.iter().map(|name| format!(r#""{name}":7"#)).collect();
        let expected = format!(r#"{{"timestamp_ms":5,"values":{{{}}}}}"#, members.join(","));
        assert_eq!(messages.get(0).unwrap().payload, expected);
    }

    #[test]
    fn a_ready_message_goes_to_its_own_output_with_its_correlation() {
        let (topic, payload, correlation) = ("t".into(), b"p".to_vec(), b"\0c".to_vec());
        let mut piece = Piece::new(NO_LAYOUT);
        piece.message(5, &log_format::Ready { output: "a".into(), topic, payload, correlation });
        let row = row_of(piece.take());
        let render =
            |name: &str| Renderer::new(true, true, Some(name.into())).render(&row).unwrap();
        assert_eq!(render("b").len(), 0);
        let messages = render("a");
        let message = messages.get(0).unwrap();
        assert_eq!(
            (message.topic, &*message.correlation, message.retain),
            ("t", &b"\0c"[..], false)
        );
    }

    #[test]
    fn an_index_outside_the_layout_is_corruption() {
        assert_eq!(rendered(false, |piece| piece.gone(3, 0)), Err(Problem::Corrupt));
    }
}
