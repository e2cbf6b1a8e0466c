//! Picking one tag's entries out of stored rows, and thinning them for a chart.

use std::collections::HashMap;

use crate::data::log_format::{self, Damaged, Event};
use crate::data::value::Value;

/// An entry's time, and what it says.
pub type Point = (i64, Event);

/// Thinning only leaves entries out, so no value is invented.
pub struct History {
    /// The tag's index in each schema that has it.
    indexes: HashMap<u64, usize>,
    /// The span that is being thinned, and what is kept of it so far, in order.
    span: Option<i64>,
    kept: Vec<Point>,
}

impl History {
    pub fn new(indexes: HashMap<u64, usize>) -> Self {
        Self { indexes, span: None, kept: Vec::new() }
    }

    /// Adds to `out` what is final after this row. Rows of the same `span` are thinned together.
    pub fn feed(
        &mut self,
        row: &[u8],
        span: Option<i64>,
        out: &mut Vec<Point>,
    ) -> Result<(), Damaged> {
        if span.is_none() || span != self.span {
            out.append(&mut self.kept);
        }
        self.span = span;
        for batch in log_format::batches(row) {
            let batch = batch?;
            // A batch has one schema, so those of other bridges need no decoding.
            if self.indexes.contains_key(&log_format::schema_of(batch)?) {
                let mut points = Vec::new();
                log_format::each_entry(batch, |entry| {
                    let is_of_a_tag = !matches!(entry.event, Event::Record(_) | Event::Message(_));
                    if is_of_a_tag && self.indexes.get(&entry.schema) == Some(&entry.index) {
                        points.push((entry.time_ms, entry.event));
                    }
                    Ok::<_, Damaged>(())
                })?;
                self.kept.append(&mut points);
            }
        }
        if span.is_some() {
            thin(&mut self.kept);
        }
        Ok(())
    }
}

fn magnitude(event: &Event) -> Option<f64> {
    match event {
        Event::Value(Value::Bool(flag)) => Some(u8::from(*flag).into()),
        Event::Value(Value::Int(n)) => Some(*n as f64),
        Event::Value(Value::Float(x)) => Some(*x),
        _ => None,
    }
}

/// Keeps the first, least, greatest and last value, the first gap, and the last quality.
fn thin(points: &mut Vec<Point>) {
    let is_value = |point: &Point| matches!(point.1, Event::Value(_));
    let opens_gap = |point: &Point| match &point.1 {
        Event::Quality(text) => text.starts_with("bad"),
        event => *event == Event::Removed,
    };
    let numbers = || (0..).zip(points.iter()).filter_map(|(n, p)| Some((n, magnitude(&p.1)?)));
    let chosen = [
        points.iter().position(is_value),
        points.iter().rposition(is_value),
        numbers().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(n, _)| n),
        numbers().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(n, _)| n),
        points.iter().position(opens_gap),
        points.iter().rposition(|point| !is_value(point)),
    ];
    let mut positions = 0..;
    points.retain(|_| chosen.contains(&positions.next()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::log_format::Chunk;
    use crate::data::log_format::tests::row_of;

    /// One row a value, each with another tag and another bridge beside it.
    fn history(values: &[i128], per_span: Option<i64>) -> Vec<i128> {
        let (mut history, mut out) = (History::new([(1, 1)].into()), Vec::new());
        for (time, value) in (0..).zip(values) {
            let (mut own, mut other) = (Chunk::new(1), Chunk::new(2));
            own.value(0, time, &Value::Int(9999));
            own.value(1, time, &Value::Int(*value));
            other.value(1, time, &Value::Int(-9999));
            let row = [row_of(other.take()), row_of(own.take())].concat();
            history.feed(&row, per_span.map(|n| time / n), &mut out).unwrap();
        }
        history.feed(&[], None, &mut out).unwrap();
        out.iter().map(|(_, event)| magnitude(event).unwrap() as i128).collect()
    }

    #[test]
    fn without_spans_every_entry_of_the_tag_comes() {
        assert_eq!(history(&[3, 1, 4, 1, 5, 9, 2], None), [3, 1, 4, 1, 5, 9, 2]);
    }

    #[test]
    fn thinning_keeps_the_ends_and_extremes_of_each_span_in_order() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let mut values: Vec<i128> = (0..60).collect();
            random.shuffle(&mut values);
            let expected = values.chunks(20).flat_map(|span| {
                let kept = [span.first(), span.last(), span.iter().min(), span.iter().max()];
                span.iter().filter(move |value| kept.contains(&Some(value))).copied()
            });
            assert_eq!(history(&values, Some(20)), expected.collect::<Vec<_>>());
        }
    }

    #[test]
    fn thinning_keeps_a_gap_and_its_end() {
        let quality = |time, text: &str| (time, Event::Quality(text.into()));
        let mut points = vec![
            quality(0, "bad: a"),
            quality(1, "good"),
            quality(2, "bad: b"),
            quality(3, "good"),
        ];
        thin(&mut points);
        assert_eq!(points, [quality(0, "bad: a"), quality(3, "good")]);
    }
}
