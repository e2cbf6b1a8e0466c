//! Growing, jittered pauses between attempts. It never gives up.

use crate::Micros;

const FIRST: f64 = 500_000.0;
const GROWTH: f64 = 1.6;
const LONGEST: f64 = 30_000_000.0;
/// A pause is shortened by up to this share, so that peers that failed together drift apart.
const JITTER: f64 = 0.2;

pub struct Backoff {
    pause: f64,
    until: Micros,
    random: u64,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { pause: FIRST, until: 0, random: seed }
    }

    /// Notes a failed attempt, and returns the time of the next one.
    pub fn fail(&mut self, now: Micros) -> Micros {
        let pause = self.pause * (1.0 - JITTER * self.draw());
        self.pause = (self.pause * GROWTH).min(LONGEST);
        self.until = now.saturating_add(pause as Micros);
        self.until
    }

    pub fn reset(&mut self) {
        self.pause = FIRST;
        self.until = 0;
    }

    pub fn ready(&self, now: Micros) -> bool {
        now >= self.until
    }

    /// The next number in `0..1`, from a linear congruential generator.
    fn draw(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_half_a_minute_and_stay_there() {
        let mut backoff = Backoff::new(1);
        let pauses: Vec<_> = (0..1000).map(|_| backoff.fail(0)).collect();
        assert!((400_000..=500_000).contains(&pauses[0]));
        assert!(pauses[..8].is_sorted());
        assert!(pauses[10..].iter().all(|p| (24_000_000..=30_000_000).contains(p)));
    }

    #[test]
    fn peers_that_fail_together_retry_apart() {
        assert_ne!(Backoff::new(1).fail(0), Backoff::new(2).fail(0));
    }

    #[test]
    fn a_reset_is_ready_at_once_and_starts_short_again() {
        let mut backoff = Backoff::new(1);
        let until = (0..20).map(|_| backoff.fail(5)).last().unwrap();
        assert!(!backoff.ready(until - 1) && backoff.ready(until));
        backoff.reset();
        assert!(backoff.ready(0));
        assert!(backoff.fail(0) <= 500_000);
    }
}
