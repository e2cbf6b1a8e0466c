//! A tag's value, and its JSON form.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    /// Wide enough for both `int64` and `uint64`.
    Int(i128),
    Float(f64),
    Text(Arc<str>),
}

/// A value, or why there is none.
pub type Outcome = Result<Value, Arc<str>>;

/// The number that a person means by this `f32`: 23.4, not 23.399999618530273.
pub fn widen(x: f32) -> f64 {
    ryu::Buffer::new().format(x).parse().unwrap_or(f64::from(x))
}

impl Value {
    #[inline(always)]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(b) => out.extend_from_slice(if *b { b"true" } else { b"false" }),
            Self::Int(n) => write_int(*n, out),
            Self::Float(x) => out.extend_from_slice(ryu::Buffer::new().format(*x).as_bytes()),
            Self::Text(text) => write_text(text, out),
        }
    }
}

pub fn write_int(n: i128, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    // Formatting 64 bits is several times cheaper than 128.
    let text = match i64::try_from(n) {
        Ok(small) => digits.format(small),
        Err(_) => digits.format(n),
    };
    out.extend_from_slice(text.as_bytes());
}

pub fn write_text(text: &str, out: &mut Vec<u8>) {
    // Writing a string to a `Vec` cannot fail.
    let _ = serde_json::to_writer(out, text);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(value: Value) -> String {
        let mut out = Vec::new();
        value.write_json(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_float32_is_written_as_a_person_would() {
        assert_eq!(json(Value::Float(widen(23.4))), "23.4");
        assert_eq!(json(Value::Float(widen(-1.0e-7))), "-1e-7");
    }

    #[test]
    fn wide_integers_stay_exact() {
        assert_eq!(json(Value::Int(u64::MAX.into())), "18446744073709551615");
        assert_eq!(json(Value::Int(i64::MIN.into())), "-9223372036854775808");
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(json(Value::Text("\"},\n\u{1}°".into())), r#""\"},\n\u0001°""#);
    }
}
