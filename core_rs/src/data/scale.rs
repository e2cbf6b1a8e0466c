//! Linear scaling in whole numbers, so that 234 × 0.1 is 23.4 and not 23.400000000000002.

use crate::data::value::Value;

/// `(raw × mul + add) / div`
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub mul: i128,
    pub add: i128,
    pub div: i128,
    /// The result is kept within these two.
    pub clamp: Option<(f64, f64)>,
}

impl Scale {
    /// Whole numbers stay whole under a whole scale and offset. Text and booleans give `None`.
    pub fn apply(&self, raw: &Value) -> Option<Value> {
        let (digits, power, rough) = match *raw {
            Value::Int(n) => (n, 0, n as f64),
            Value::Float(x) if x.is_finite() => {
                let (digits, power) = decimal(x);
                (digits, power, x)
            }
            Value::Float(_) => return Some(raw.clone()),
            Value::Bool(_) | Value::Text(_) => return None,
        };
        let scaled = match self.fraction(digits, power) {
            Some((n, 1)) if self.clamp.is_none() && matches!(raw, Value::Int(_)) => {
                return Some(Value::Int(n));
            }
            Some((n, d)) => divide(n, d),
            None => (rough * self.mul as f64 + self.add as f64) / self.div as f64,
        };
        Some(Value::Float(self.clamp.map_or(scaled, |(low, high)| scaled.max(low).min(high))))
    }

    /// The result for `digits × 10^power` as a fraction, if that fits.
    fn fraction(&self, digits: i128, power: i32) -> Option<(i128, i128)> {
        let up = 10i128.checked_pow(power.max(0).unsigned_abs())?;
        let down = 10i128.checked_pow(power.min(0).unsigned_abs())?;
        let product = digits.checked_mul(up)?.checked_mul(self.mul)?;
        Some((product.checked_add(self.add.checked_mul(down)?)?, self.div.checked_mul(down)?))
    }
}

/// `raw × 10^power`, always as a float, because the power may move between reads.
pub fn times_power_of_ten(raw: &Value, power: i32) -> Option<Value> {
    let (digits, own) = match *raw {
        Value::Int(n) => (n, 0),
        Value::Float(x) if x.is_finite() => decimal(x),
        _ => return None,
    };
    format!("{digits}e{}", own.saturating_add(power)).parse().ok().map(Value::Float)
}

/// The shortest `digits × 10^power` that reads back as the finite `x`.
fn decimal(x: f64) -> (i128, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(x);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, tail)| tail.len() as i32);
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let digits = digits.fold(0, |n, digit| n * 10 + i128::from(digit - b'0'));
    (if x < 0.0 { -digits } else { digits }, exponent.parse().unwrap_or(0) - decimals)
}

fn divide(n: i128, d: i128) -> f64 {
    // Up to 2^53 both are exact as floats, and so the quotient is correctly rounded.
    let exact = n.unsigned_abs().max(d.unsigned_abs()) <= 1 << 53;
    match d.checked_ilog10() {
        Some(zeros) if !exact && d == 10i128.pow(zeros) => {
            format!("{n}e-{zeros}").parse().unwrap_or(f64::NAN)
        }
        _ => n as f64 / d as f64,
    }
}

#[cfg(test)]
mod tests {
    use super::Value::*;
    use super::*;

    fn scaled(raw: Value, mul: i128, add: i128, div: i128) -> Value {
        Scale { mul, add, div, clamp: None }.apply(&raw).unwrap()
    }

    #[test]
    fn every_tenth_of_a_register_is_the_decimal_it_looks_like() {
        for n in 0..=65_535 {
            let expected = format!("{}.{}", n / 10, n % 10).parse().unwrap();
            assert_eq!(scaled(Int(n), 1, 0, 10), Float(expected));
            assert_eq!(scaled(Float(n as f64), 1, 0, 10), Float(expected));
        }
    }

    #[test]
    fn an_offset_adds_no_noise() {
        assert_eq!(scaled(Int(2966), 10, -27_315, 100), Float(23.45));
        assert_eq!(scaled(Float(296.6), 100, -27_315, 100), Float(23.45));
    }

    #[test]
    fn a_whole_scale_keeps_wide_integers_exact() {
        let raw = i128::from(u64::MAX);
        assert_eq!(scaled(Int(raw), 1000, 1, 1), Int(raw * 1000 + 1));
    }

    #[test]
    fn extremes_fall_back_to_floats() {
        assert_eq!(scaled(Float(1e300), 2, 0, 1), Float(2e300));
        assert_eq!(scaled(Int(i128::MAX), 2, 0, 1), Float(i128::MAX as f64 * 2.0));
    }

    #[test]
    fn a_clamp_holds_both_ends() {
        let scale = Scale { mul: 1, add: 0, div: 1, clamp: Some((0.0, 10.0)) };
        assert_eq!(scale.apply(&Int(-1)), Some(Float(0.0)));
        assert_eq!(scale.apply(&Int(11)), Some(Float(10.0)));
    }

    #[test]
    fn a_power_of_ten_moves_the_point() {
        assert_eq!(times_power_of_ten(&Int(2304), -1), Some(Float(230.4)));
        assert_eq!(times_power_of_ten(&Float(-1.1), 2), Some(Float(-110.0)));
    }
}
