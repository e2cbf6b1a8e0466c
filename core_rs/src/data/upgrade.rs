//! Turning rows of format 1 into rows of format 2.
//!
//! In format 1 only a quality entry says that a tag is uncertain, and that entry may lie any
//! number of rows before the value. The upgrade follows those entries through the log, and marks
//! each value that they apply to.

use std::collections::{BTreeMap, HashMap};

use crate::data::log_format::{self, Chunk, Damaged, Entry, Event};
use crate::data::table::Quality;

/// What the upgrade needs of a schema.
pub struct TagNames {
    bridge: String,
    names: Vec<String>,
}

impl TagNames {
    /// Reads them from the JSON of a stored schema of either format.
    pub fn parse(json: &str) -> Option<Self> {
        let schema: serde_json::Value = serde_json::from_str(json).ok()?;
        let names = schema["tags"].as_array()?.iter().map(|tag| Some(tag[0].as_str()?.into()));
        Some(Self {
            bridge: schema["bridge"].as_str()?.into(),
            names: names.collect::<Option<_>>()?,
        })
    }
}

#[derive(Default)]
pub struct Upgrader {
    /// Why each uncertain tag is uncertain, by bridge and name. The key is not the schema and
    /// index, because a tag keeps its quality across a config change without a new entry.
    reasons: BTreeMap<String, BTreeMap<String, String>>,
    /// At most one schema of each bridge.
    schemas: HashMap<u64, TagNames>,
}

impl Upgrader {
    /// Goes on from what [`Upgrader::state`] has returned.
    pub fn restore(state: &str) -> Option<Self> {
        Some(Self { reasons: serde_json::from_str(state).ok()?, schemas: HashMap::new() })
    }

    pub fn state(&self) -> String {
        // A map with string keys always has a JSON form.
        serde_json::to_string(&self.reasons).unwrap_or_default()
    }

    pub fn upgrade_row<E: From<Damaged>>(
        &mut self,
        row: &[u8],
        mut load: impl FnMut(u64) -> Result<TagNames, E>,
    ) -> Result<Vec<u8>, E> {
        let mut upgraded = Vec::with_capacity(row.len());
        for batch in log_format::batches(row) {
            log_format::push_batch(&mut upgraded, &self.upgrade_chunks(batch?, &mut load)?);
        }
        Ok(upgraded)
    }

    /// Chunks that hold no uncertain value come back as they are.
    pub fn upgrade_chunks<E: From<Damaged>>(
        &mut self,
        chunks: &[u8],
        mut load: impl FnMut(u64) -> Result<TagNames, E>,
    ) -> Result<Vec<u8>, E> {
        let mut reasons = Vec::new();
        log_format::each_entry(chunks, |entry| {
            self.follow(&entry, &mut load).map(|reason| reasons.push(reason))
        })?;
        if reasons.iter().all(Option::is_none) {
            return Ok(chunks.into());
        }
        let mut reasons = reasons.iter();
        let mut rewritten: Vec<(u64, Chunk)> = Vec::new();
        log_format::each_entry(chunks, |entry| {
            if rewritten.last().is_none_or(|(schema, _)| *schema != entry.schema) {
                rewritten.push((entry.schema, Chunk::new(entry.schema)));
            }
            let uncertain = reasons.next().and_then(Option::as_deref).or(entry.uncertain);
            let (_, chunk) = rewritten.last_mut().ok_or(Damaged)?;
            chunk.entry(&Entry { uncertain, ..entry });
            Ok::<_, Damaged>(())
        })?;
        Ok(rewritten.iter_mut().filter_map(|(_, chunk)| chunk.take()).flat_map(|c| c.0).collect())
    }

    /// Notes a change of quality. For a value, it returns why that is uncertain, if it is.
    fn follow<E: From<Damaged>>(
        &mut self,
        entry: &Entry,
        load: &mut impl FnMut(u64) -> Result<TagNames, E>,
    ) -> Result<Option<String>, E> {
        let new_reason = match &entry.event {
            Event::Message(_) | Event::Record(_) => return Ok(None),
            Event::Quality(text) => match Quality::parse(text) {
                Some(Quality::Uncertain(why)) => Some(why.to_string()),
                _ => None,
            },
            Event::Value(_) | Event::Removed => None,
        };
        // Most logs have no uncertain tag, and then no schema has to be loaded.
        if new_reason.is_none() && self.reasons.is_empty() {
            return Ok(None);
        }
        if !self.schemas.contains_key(&entry.schema) {
            let loaded = load(entry.schema)?;
            self.schemas.retain(|_, schema| schema.bridge != loaded.bridge);
            self.schemas.insert(entry.schema, loaded);
        }
        let TagNames { bridge, names } = self.schemas.get(&entry.schema).ok_or(Damaged)?;
        let name = names.get(entry.index).ok_or(Damaged)?;
        if let Some(reason) = new_reason {
            self.reasons.entry(bridge.clone()).or_default().insert(name.clone(), reason);
        } else if let Some(of_bridge) = self.reasons.get_mut(bridge) {
            if matches!(entry.event, Event::Value(_)) {
                return Ok(of_bridge.get(name).cloned());
            }
            of_bridge.remove(name);
            if of_bridge.is_empty() {
                self.reasons.remove(bridge);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::log_format::tests::{entries_of, row_of};
    use crate::data::value::Value;

    /// Odd and even schemas are two bridges. Each later schema moves the three tags by one place.
    fn load(schema: u64) -> Result<TagNames, Damaged> {
        let names = (0..3).map(|index| ((index + schema / 2) % 3).to_string()).collect();
        Ok(TagNames { bridge: (schema % 2).to_string(), names })
    }

    #[test]
    fn an_upgraded_log_equals_one_written_in_format_2_across_restarts_and_new_schemas() {
        let mut random = fastrand::Rng::with_seed(8);
        let mut upgrader = Upgrader::default();
        let mut reasons = [[None; 3]; 2];
        for time_ms in 0..5000 {
            let bridge = random.usize(..2);
            let schema = 2 + time_ms as u64 / 50 * 2 + bridge as u64;
            let (mut old, mut new) = (Chunk::new(schema), Chunk::new(schema));
            for _ in 0..random.usize(1..5) {
                let index = random.usize(..3);
                let reason = &mut reasons[bridge][(index + schema as usize / 2) % 3];
                let mut event = Event::Value(Value::Int(random.i128(0..999)));
                if random.u8(..4) == 0 {
                    (event, *reason) = match random.u8(..5) {
                        0 => (Event::Quality("uncertain: a: b".into()), Some("a: b")),
                        1 => (Event::Quality("uncertain: c".into()), Some("c")),
                        2 => (Event::Quality("bad: d".into()), None),
                        3 => (Event::Quality("good".into()), None),
                        _ => (Event::Removed, None),
                    };
                }
                let entry = Entry { schema, index, time_ms, event, uncertain: None };
                old.entry(&entry);
                new.entry(&Entry { uncertain: *reason, ..entry });
            }
            if random.u8(..10) == 0 {
                upgrader = Upgrader::restore(&upgrader.state()).unwrap();
            }
            let upgraded = upgrader.upgrade_row(&row_of(old.take()), load).unwrap();
            assert_eq!(entries_of(&upgraded), entries_of(&row_of(new.take())));
            assert_eq!(Upgrader::default().upgrade_row(&upgraded, load).unwrap(), upgraded);
        }
    }
}
