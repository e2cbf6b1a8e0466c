//! The state tree: desired, observed and reported state by path, with a version for every change.
//!
//! Changes are logged in the order of their versions, so "what changed since version N" costs as
//! much as the changes do, whatever the size of the tree. A change is kept in the form that readers
//! get, so nothing is made or copied on the way out.

use std::collections::HashMap;

/// Removals are remembered up to this many. A reader who is further behind gets the whole tree.
const MAX_REMOVED: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Facet {
    Desired,
    Observed,
    Reported,
}

pub trait Change {
    fn path(&self) -> &str;
    /// `None` if the path was removed.
    fn value(&self) -> Option<&str>;
}

struct Layer<C> {
    /// By version. A change that a later one has replaced leaves a hole.
    log: Vec<(u64, Option<C>)>,
    /// Where in the log each path's last change is.
    places: HashMap<Box<str>, usize>,
    removed: usize,
    /// The version of the newest removal that has been forgotten.
    horizon: u64,
}

pub struct Delta<'a, C> {
    /// The changes are the whole facet: what they do not name is gone.
    pub whole: bool,
    /// Removals first, then the rest, oldest first.
    pub changes: Vec<&'a C>,
}

pub struct StateTree<C> {
    version: u64,
    layers: [Layer<C>; 3],
}

impl<C> Default for StateTree<C> {
    fn default() -> Self {
        let empty = |()| Layer { log: Vec::new(), places: HashMap::new(), removed: 0, horizon: 0 };
        Self { version: 0, layers: [(); 3].map(empty) }
    }
}

impl<C: Change> StateTree<C> {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The last change of the path that is remembered.
    pub fn get(&self, facet: Facet, path: &str) -> Option<&C> {
        let layer = &self.layers[facet as usize];
        layer.log[*layer.places.get(path)?].1.as_ref()
    }

    /// Sets or removes one value, and tells whether that changed anything.
    pub fn set(&mut self, facet: Facet, change: C) -> bool {
        let (path, value) = (change.path(), change.value());
        let layer = &mut self.layers[facet as usize];
        let next = layer.log.len();
        if let Some(place) = layer.places.get_mut(path) {
            let old = layer.log[*place].1.as_ref().and_then(C::value);
            if old == value {
                return false;
            }
            layer.removed -= usize::from(old.is_none());
            layer.log[std::mem::replace(place, next)].1 = None;
        } else if value.is_some() {
            layer.places.insert(path.into(), next);
        } else {
            return false;
        }
        self.version += 1;
        layer.removed += usize::from(value.is_none());
        layer.log.push((self.version, Some(change)));
        if layer.log.len() > 2 * layer.places.len() + 64 || layer.removed > MAX_REMOVED {
            layer.tidy();
        }
        true
    }

    /// Makes the facet hold exactly `values`. Only what differs counts as a change.
    pub fn replace<Error>(
        &mut self,
        facet: Facet,
        values: Vec<C>,
        removal_of: impl Fn(&C) -> Result<C, Error>,
    ) -> Result<(), Error> {
        let layer = &self.layers[facet as usize];
        let mut is_kept = vec![false; layer.log.len()];
        let mut news = Vec::new();
        for new in values {
            let old = layer.places.get(new.path()).and_then(|&place| {
                is_kept[place] = true;
                layer.log[place].1.as_ref()?.value()
            });
            if old != new.value() {
                news.push(new);
            }
        }
        let others = layer.log.iter().zip(is_kept).filter(|(_, is_kept)| !is_kept);
        let gone = others.filter_map(|((_, change), _)| change.as_ref());
        let gone = gone.map(removal_of).collect::<Result<Vec<_>, _>>()?;
        for change in gone.into_iter().chain(news) {
            self.set(facet, change);
        }
        Ok(())
    }

    pub fn since(&self, facet: Facet, version: u64) -> Delta<'_, C> {
        let layer = &self.layers[facet as usize];
        let whole = version == 0 || version < layer.horizon || version > self.version;
        let first = if whole { 0 } else { layer.log.partition_point(|(at, _)| *at <= version) };
        let newer = layer.log[first..].iter().filter_map(|(_, change)| change.as_ref());
        let removals = newer.clone().filter(|change| !whole && change.value().is_none());
        Delta { whole, changes: removals.chain(newer.filter(|c| c.value().is_some())).collect() }
    }
}

impl<C: Change> Layer<C> {
    /// Closes the holes, and forgets the older removals if there are too many.
    fn tidy(&mut self) {
        let too_many = self.removed > MAX_REMOVED;
        let mut new_places = Vec::with_capacity(self.log.len());
        let mut next = 0;
        self.log.retain(|(version, change)| {
            let is_removal = change.as_ref().is_some_and(|change| change.value().is_none());
            let is_forgotten = is_removal && too_many && self.removed > MAX_REMOVED / 2;
            if is_forgotten {
                (self.removed, self.horizon) = (self.removed - 1, *version);
            }
            let stays = change.is_some() && !is_forgotten;
            new_places.push(stays.then_some(next));
            next += usize::from(stays);
            stays
        });
        self.places.retain(|_, place| new_places[*place].map(|new| *place = new).is_some());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::Facet::*;
    use super::*;

    impl<Text: AsRef<str>> Change for (Text, Option<Text>) {
        fn path(&self) -> &str {
            self.0.as_ref()
        }

        fn value(&self) -> Option<&str> {
            self.1.as_ref().map(Text::as_ref)
        }
    }

    fn paths<'a>(delta: &Delta<'a, impl Change>) -> Vec<&'a str> {
        delta.changes.iter().map(|change| change.path()).collect()
    }

    #[test]
    fn the_same_value_again_is_no_change() {
        let mut tree = StateTree::default();
        assert!(tree.set(Reported, ("a", Some("1"))));
        assert!(!tree.set(Reported, ("a", Some("1"))));
        assert!(!tree.set(Reported, ("never there", None)));
        assert_eq!(tree.version(), 1);
    }

    #[test]
    fn facets_are_apart() {
        let mut tree = StateTree::default();
        tree.set(Desired, ("a", Some("1")));
        tree.set(Observed, ("a", Some("2")));
        assert_eq!(tree.get(Desired, "a"), Some(&("a", Some("1"))));
        assert_eq!(tree.get(Reported, "a"), None);
        assert_eq!(paths(&tree.since(Desired, 1)), [""; 0]);
    }

    #[test]
    fn replace_touches_only_what_differs() {
        let before = vec![("same", "1"), ("edited", "1"), ("gone", "1")];
        let after = vec![("new", "1"), ("edited", "2"), ("same", "1")];
        let mut tree = StateTree::default();
        let replace = |tree: &mut StateTree<_>, values: Vec<_>| {
            let values = values.into_iter().map(|(path, value)| (path, Some(value))).collect();
            tree.replace(Desired, values, |old| Ok::<_, ()>((old.0, None))).unwrap();
        };
        replace(&mut tree, before);
        let version = tree.version();
        replace(&mut tree, after);
        assert_eq!(paths(&tree.since(Desired, version)), ["gone", "new", "edited"]);
    }

    #[test]
    fn removals_are_bounded_and_a_reader_too_far_behind_gets_everything() {
        let mut tree = StateTree::default();
        tree.set(Reported, ("stays".into(), Some("1".into())));
        for n in 0..2 * MAX_REMOVED {
            tree.set(Reported, (n.to_string(), Some("1".into())));
            tree.set(Reported, (n.to_string(), None));
        }
        let layer = &tree.layers[Reported as usize];
        assert!(layer.places.len() <= MAX_REMOVED + 1 && layer.log.len() <= 3 * MAX_REMOVED);
        let delta = tree.since(Reported, 2);
        assert!(delta.whole);
        assert_eq!(paths(&delta), ["stays"]);
    }

    #[test]
    fn a_mirror_fed_by_deltas_equals_the_tree() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut tree, mut seen) = (StateTree::default(), 0);
        let (mut truth, mut mirror) = (BTreeMap::new(), BTreeMap::new());
        for _ in 0..20_000 {
            let path = random.u8(0..30).to_string();
            let value = (random.u8(0..3) > 0).then(|| random.u8(0..3).to_string());
            tree.set(Reported, (path.clone(), value.clone()));
            match value {
                Some(value) => truth.insert(path, value),
                None => truth.remove(&path),
            };
            if random.u8(0..20) == 0 {
                for (path, value) in tree.since(Reported, seen).changes {
                    match value {
                        Some(value) => mirror.insert(path.to_string(), value.to_string()),
                        None => mirror.remove(path.as_str()),
                    };
                }
                seen = tree.version();
                assert_eq!(mirror, truth);
            }
        }
    }
}
