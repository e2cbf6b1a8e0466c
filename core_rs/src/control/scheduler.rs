//! The tick scheduler. It knows only keys and deadlines.
//!
//! Ticks fall on multiples of a key's interval, so they cannot drift, and all keys of one interval
//! share one timer and one wake-up of the process. Where that would be too much work at once, the
//! keys tick in shifts, each a fixed part of the interval later.

use std::collections::{BTreeMap, BTreeSet};

use crate::Micros;

pub type Key = u32;

/// How far into the interval each shift ticks, in sixteenths. The first few are far apart.
const SHIFTS: [u8; 16] = [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15];

/// When the keys of a group tick.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Beat {
    interval: Micros,
    offset: Micros,
}

impl Beat {
    fn after(self, now: Micros) -> Micros {
        let Some(since) = now.checked_sub(self.offset) else { return self.offset };
        (now - since % self.interval).saturating_add(self.interval)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Tick(Beat),
    Alarm(Key),
    Stale(Key),
}

#[derive(Default)]
struct Slot {
    beat: Beat,
    /// Its place in its group's `members`.
    place: usize,
    alarm: Option<Micros>,
    stale_at: Option<Micros>,
    overruns: u64,
}

/// All that an ordinary tick touches of a key. It is kept apart, so that it stays in the cache.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The key has a slot.
    exists: bool,
    running: bool,
    woken: bool,
    /// Its slot may have a `stale_at`.
    watched: bool,
}

struct Group {
    next: Micros,
    members: Vec<Key>,
}

/// What a call of [`Scheduler::poll`] asks of the caller.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    /// To be run now. Each counts as running until [`Scheduler::finish`].
    pub due: Vec<Key>,
    /// Still running past the deadline given to [`Scheduler::stale_at`].
    pub stale: Vec<Key>,
}

#[derive(Default)]
pub struct Scheduler {
    slots: Vec<Option<Slot>>,
    runs: Vec<Run>,
    finished_at: Vec<Micros>,
    free: Vec<Key>,
    shift_size: Option<usize>,
    groups: BTreeMap<Beat, Group>,
    timers: BTreeSet<(Micros, Timer)>,
    woken: Vec<Key>,
}

impl Scheduler {
    /// A new key joins the first shift that has fewer than `size` keys, or else the smallest.
    pub fn in_shifts(size: usize) -> Self {
        Self { shift_size: Some(size), ..Self::default() }
    }

    /// Adds a key that is due at once, and then once in every `interval`.
    pub fn add(&mut self, interval: Micros, now: Micros) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.runs.push(Run::default());
            self.finished_at.push(0);
            (self.slots.len() - 1) as Key
        });
        self.slots[key as usize] = Some(Slot::default());
        self.runs[key as usize].exists = true;
        self.finished_at[key as usize] = now;
        self.join(key, interval, now);
        self.wake(key);
        key
    }

    pub fn retime(&mut self, key: Key, interval: Micros, now: Micros) {
        self.leave(key);
        self.join(key, interval, now);
    }

    pub fn remove(&mut self, key: Key) {
        self.leave(key);
        let Some(mut slot) = self.slots.get_mut(key as usize).and_then(Option::take) else {
            return;
        };
        self.free.push(key);
        if std::mem::take(&mut self.runs[key as usize]).woken {
            self.woken.retain(|&other| other != key);
        }
        rearm(&mut self.timers, &mut slot.alarm, Timer::Alarm(key), None);
        rearm(&mut self.timers, &mut slot.stale_at, Timer::Stale(key), None);
    }

    /// Makes the key due now, or as soon as its current run has finished.
    pub fn wake(&mut self, key: Key) {
        let Some(run) = self.runs.get_mut(key as usize).filter(|run| run.exists) else { return };
        if !run.woken && !run.running {
            self.woken.push(key);
        }
        run.woken = true;
    }

    /// Wakes the key at `at`, such as the end of a back-off. Of two such times the earlier holds.
    pub fn wake_at(&mut self, key: Key, at: Micros) {
        let Some(slot) = slot_of(&mut self.slots, key) else { return };
        if slot.alarm.is_none_or(|earlier| at < earlier) {
            rearm(&mut self.timers, &mut slot.alarm, Timer::Alarm(key), Some(at));
        }
    }

    /// Has the key reported as stale, once, if its current run lasts until `at`.
    pub fn stale_at(&mut self, key: Key, at: Micros) {
        let Some(run) = self.runs.get_mut(key as usize).filter(|run| run.running) else { return };
        run.watched = true;
        if let Some(slot) = slot_of(&mut self.slots, key) {
            rearm(&mut self.timers, &mut slot.stale_at, Timer::Stale(key), Some(at));
        }
    }

    #[inline]
    pub fn finish(&mut self, key: Key, now: Micros) {
        let Some(run) = self.runs.get_mut(key as usize).filter(|run| run.running) else { return };
        run.running = false;
        self.finished_at[key as usize] = now;
        if run.woken || run.watched {
            self.follow_up(key);
        }
    }

    #[cold]
    fn follow_up(&mut self, key: Key) {
        let run = &mut self.runs[key as usize];
        if run.woken {
            self.woken.push(key);
        }
        if std::mem::take(&mut run.watched) {
            if let Some(slot) = slot_of(&mut self.slots, key) {
                rearm(&mut self.timers, &mut slot.stale_at, Timer::Stale(key), None);
            }
        }
    }

    pub fn poll(&mut self, now: Micros) -> Work {
        let mut work = Work::default();
        while let Some(&(at, timer)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            match timer {
                Timer::Tick(beat) => self.tick(beat, at, now),
                Timer::Alarm(key) => {
                    if let Some(slot) = slot_of(&mut self.slots, key) {
                        slot.alarm = None;
                    }
                    self.wake(key);
                }
                Timer::Stale(key) => {
                    if let Some(slot) = slot_of(&mut self.slots, key) {
                        slot.stale_at = None;
                    }
                    work.stale.push(key);
                }
            }
        }
        work.due = self.woken.clone();
        self.woken.clear();
        for &key in &work.due {
            self.runs[key as usize] = Run { exists: true, running: true, ..Run::default() };
        }
        work
    }

    /// When `poll` will next return a key, or 0 if it would now.
    pub fn next_deadline(&self) -> Option<Micros> {
        if self.woken.is_empty() { self.timers.first().map(|(at, _)| *at) } else { Some(0) }
    }

    /// How many of the key's ticks were skipped, because it was running or `poll` came late.
    pub fn overruns(&self, key: Key) -> u64 {
        self.slot(key).map_or(0, |slot| slot.overruns)
    }

    /// When the key's last run ended, or when it was added.
    pub fn finished_at(&self, key: Key) -> Micros {
        self.slot(key).map_or(0, |_| self.finished_at[key as usize])
    }

    fn slot(&self, key: Key) -> Option<&Slot> {
        self.slots.get(key as usize)?.as_ref()
    }

    fn beat_for(&self, interval: Micros) -> Beat {
        let first = Beat { interval, offset: 0 };
        let Some(full) = self.shift_size else { return first };
        let shifts =
            SHIFTS.map(|part| Beat { interval, offset: interval / 16 * Micros::from(part) });
        let size = |beat: &Beat| self.groups.get(beat).map_or(0, |group| group.members.len());
        let with_room = shifts.into_iter().find(|beat| size(beat) < full);
        with_room.or_else(|| shifts.into_iter().min_by_key(size)).unwrap_or(first)
    }

    fn join(&mut self, key: Key, interval: Micros, now: Micros) {
        let beat = self.beat_for(interval.max(1));
        let Some(slot) = slot_of(&mut self.slots, key) else { return };
        let group = self.groups.entry(beat).or_insert_with(|| {
            let next = beat.after(now);
            self.timers.insert((next, Timer::Tick(beat)));
            Group { next, members: Vec::new() }
        });
        (slot.beat, slot.place) = (beat, group.members.len());
        group.members.push(key);
    }

    fn leave(&mut self, key: Key) {
        let Some(&Slot { beat, place, .. }) = self.slot(key) else { return };
        let Some(group) = self.groups.get_mut(&beat) else { return };
        group.members.swap_remove(place);
        if let Some(moved) = group.members.get(place).and_then(|&k| slot_of(&mut self.slots, k)) {
            moved.place = place;
        } else if group.members.is_empty() {
            self.timers.remove(&(group.next, Timer::Tick(beat)));
            self.groups.remove(&beat);
        }
    }

    fn tick(&mut self, beat: Beat, at: Micros, now: Micros) {
        let Some(group) = self.groups.get_mut(&beat) else { return };
        let missed = (now - at) / beat.interval;
        self.woken.reserve(group.members.len());
        for &key in &group.members {
            let run = &mut self.runs[key as usize];
            if !run.running && !run.woken {
                run.woken = true;
                self.woken.push(key);
            }
            let skipped = missed + u64::from(run.running);
            if skipped > 0 {
                if let Some(slot) = slot_of(&mut self.slots, key) {
                    slot.overruns = slot.overruns.saturating_add(skipped);
                }
            }
        }
        group.next = beat.after(now);
        if group.next > now {
            self.timers.insert((group.next, Timer::Tick(beat)));
        }
    }
}

fn slot_of(slots: &mut [Option<Slot>], key: Key) -> Option<&mut Slot> {
    slots.get_mut(key as usize)?.as_mut()
}

fn rearm(
    timers: &mut BTreeSet<(Micros, Timer)>,
    armed: &mut Option<Micros>,
    timer: Timer,
    at: Option<Micros>,
) {
    if let Some(old) = std::mem::replace(armed, at) {
        timers.remove(&(old, timer));
    }
    if let Some(at) = at {
        timers.insert((at, timer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A scheduler with one key of interval 100 that has had its first run.
    fn settled() -> (Scheduler, Key) {
        let mut s = Scheduler::default();
        let key = s.add(100, 7);
        assert_eq!(s.poll(7).due, [key]);
        s.finish(key, 7);
        (s, key)
    }

    #[test]
    fn late_polls_do_not_make_ticks_drift() {
        let (mut s, key) = settled();
        for n in 1..=1000 {
            assert_eq!(s.next_deadline(), Some(n * 100));
            assert_eq!(s.poll(n * 100 + 30).due, [key]);
            s.finish(key, n * 100 + 60);
        }
        assert_eq!(s.overruns(key), 0);
    }

    /// Runs all that is due up to `end`, and gives each tick's time and number of keys.
    fn ticks(s: &mut Scheduler, now: Micros, end: Micros) -> Vec<(Micros, usize)> {
        let mut ticks = Vec::new();
        while let Some(at) = s.next_deadline().map(|at| at.max(now)).filter(|at| *at <= end) {
            let due = s.poll(at).due;
            due.iter().for_each(|&key| s.finish(key, at));
            ticks.push((at, due.len()));
        }
        ticks
    }

    #[test]
    fn keys_beyond_a_shift_tick_at_fixed_offsets_and_a_free_place_is_taken_again() {
        let mut s = Scheduler::in_shifts(2);
        let keys: Vec<Key> = (0..5).map(|_| s.add(160, 7)).collect();
        assert_eq!(
            ticks(&mut s, 7, 320),
            [(7, 5), (40, 1), (80, 2), (160, 2), (200, 1), (240, 2), (320, 2)]
        );
        s.remove(keys[0]);
        s.add(160, 321);
        assert_eq!(ticks(&mut s, 321, 480), [(321, 1), (360, 1), (400, 2), (480, 2)]);
    }

    #[test]
    fn full_shifts_grow_evenly() {
        let mut s = Scheduler::in_shifts(2);
        for _ in 0..80 {
            s.add(160, 0);
        }
        assert_eq!(ticks(&mut s, 0, 160)[1..], (1..=16).map(|n| (n * 10, 5)).collect::<Vec<_>>());
    }

    #[test]
    fn wake_ups_coalesce() {
        let (mut s, key) = settled();
        s.wake(key);
        s.wake(key);
        s.wake_at(key, 100);
        assert_eq!(s.poll(100).due, [key]);
        s.finish(key, 100);
        assert_eq!(s.poll(100), Work::default());
    }

    #[test]
    fn a_key_never_runs_twice_at_once() {
        let (mut s, key) = settled();
        s.poll(100);
        s.wake(key);
        assert_eq!(s.poll(250), Work::default());
    }

    #[test]
    fn a_wake_up_during_a_run_is_not_lost() {
        let (mut s, key) = settled();
        s.poll(100);
        s.wake(key);
        s.finish(key, 110);
        assert_eq!(s.next_deadline(), Some(0));
        assert_eq!(s.poll(110).due, [key]);
    }

    #[test]
    fn overruns_are_skipped_and_counted() {
        let (mut s, key) = settled();
        s.poll(100);
        s.poll(200);
        s.finish(key, 210);
        assert_eq!(s.poll(210), Work::default());
        assert_eq!(s.overruns(key), 1);
        assert_eq!(s.poll(650).due, [key]);
        assert_eq!(s.overruns(key), 4);
    }

    #[test]
    fn a_run_past_its_deadline_is_stale_once_and_a_finished_one_never() {
        let (mut s, key) = settled();
        s.poll(100);
        s.stale_at(key, 150);
        assert_eq!(s.next_deadline(), Some(150));
        assert_eq!(s.poll(150).stale, [key]);
        assert_eq!(s.poll(160), Work::default());
        s.stale_at(key, 180);
        s.finish(key, 170);
        assert_eq!(s.poll(190), Work::default());
    }

    #[test]
    fn the_earlier_alarm_holds() {
        let (mut s, key) = settled();
        for at in [50, 20, 70] {
            s.wake_at(key, at);
        }
        assert_eq!(s.next_deadline(), Some(20));
        assert_eq!(s.poll(20).due, [key]);
    }

    #[test]
    fn random_use_runs_only_live_idle_keys_and_leaves_nothing_behind() {
        use_at_random(Scheduler::default());
        use_at_random(Scheduler::in_shifts(2));
    }

    fn use_at_random(mut s: Scheduler) {
        let (mut random, mut now) = (fastrand::Rng::with_seed(1), 0);
        let (mut live, mut running) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..50_000 {
            let key = random.u32(0..12);
            match random.u8(0..8) {
                0 if live.len() < 10 => assert!(live.insert(s.add(random.u64(0..4) * 10, now))),
                1 => {
                    s.remove(key);
                    live.remove(&key);
                    running.remove(&key);
                }
                2 => s.wake(key),
                6 => s.retime(key, random.u64(0..4) * 10, now),
                3 => s.wake_at(key, now + random.u64(0..50)),
                4 => s.stale_at(key, now + random.u64(0..50)),
                5 => {
                    s.finish(key, now);
                    running.remove(&key);
                }
                _ => {
                    now += random.u64(0..15);
                    let work = s.poll(now);
                    assert!(work.stale.iter().all(|key| running.contains(key)));
                    assert!(work.due.iter().all(|key| live.contains(key) && running.insert(*key)));
                }
            }
        }
        live.into_iter().for_each(|key| s.remove(key));
        assert_eq!(s.next_deadline(), None);
    }

    #[test]
    fn the_end_of_time_is_no_endless_loop() {
        let (mut s, key) = settled();
        assert_eq!(s.poll(Micros::MAX).due, [key]);
    }
}
