//! The stored form of values. docs/store.md describes it; every later version must read it.
//!
//! A row is a run of batches, each a 32-bit little-endian length and then its pieces. A piece is a
//! layout id, a time, and entries up to an end mark. An entry is a kind byte, the index and time
//! where they are not the expected ones, and a payload. Numbers are zigzag LEB128.

use crate::data::value::Value;

const END: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const QUALITY: u8 = 6;
const GONE: u8 = 7;
/// Up to `DECIMAL + 4`: a float that is a whole number divided by that power of ten.
const DECIMAL: u8 = 8;
const POWERS: [f64; 5] = [1.0, 10.0, 100.0, 1_000.0, 10_000.0];
/// A ready message, in a piece of layout [`NO_LAYOUT`].
const MESSAGE: u8 = 13;
pub const NO_LAYOUT: u64 = 0;
/// Flag: the index is not the one after the last.
const HAS_INDEX: u8 = 0x80;
/// Flag: the time differs from the last.
const HAS_TIME: u8 = 0x40;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Value(Value),
    Quality(String),
    /// The tag has left the config.
    Gone,
    Message(Box<Ready>),
}

/// A message that is stored as it will be sent, such as the result of a write.
#[derive(Clone, Debug, PartialEq)]
pub struct Ready {
    /// The one output that it is for, or empty for all.
    pub output: String,
    pub topic: String,
    pub payload: Vec<u8>,
    pub correlation: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub layout: u64,
    pub index: usize,
    pub time_ms: i64,
    pub event: Event,
}

#[derive(Debug, PartialEq)]
pub struct Corrupt;

/// A piece in the making.
pub struct Piece {
    layout: u64,
    bytes: Vec<u8>,
    next_index: usize,
    time_ms: i64,
    values: usize,
}

impl Piece {
    pub fn new(layout: u64) -> Self {
        Self { layout, bytes: Vec::new(), next_index: 0, time_ms: 0, values: 0 }
    }

    pub fn value(&mut self, index: usize, time_ms: i64, value: &Value) {
        self.values += 1;
        match value {
            Value::Bool(b) => self.head(if *b { TRUE } else { FALSE }, index, time_ms),
            Value::Int(n) => {
                self.head(INT, index, time_ms);
                self.number(*n);
            }
            Value::Float(x) => match as_decimal(*x) {
                Some((places, n)) => {
                    self.head(DECIMAL + places, index, time_ms);
                    self.number(n.into());
                }
                None => {
                    self.head(FLOAT, index, time_ms);
                    self.bytes.extend_from_slice(&x.to_le_bytes());
                }
            },
            Value::Text(text) => self.text(TEXT, index, time_ms, text),
        }
    }

    pub fn quality(&mut self, index: usize, time_ms: i64, quality: &str) {
        self.text(QUALITY, index, time_ms, quality);
    }

    pub fn gone(&mut self, index: usize, time_ms: i64) {
        self.head(GONE, index, time_ms);
    }

    pub fn message(&mut self, time_ms: i64, ready: &Ready) {
        self.text(MESSAGE, 0, time_ms, &ready.output);
        for part in [ready.topic.as_bytes(), &ready.payload, &ready.correlation] {
            self.sized(part);
        }
    }

    /// The finished piece and the number of values in it, if it has any entry. A new one begins.
    pub fn take(&mut self) -> Option<(Vec<u8>, usize)> {
        let mut piece = std::mem::replace(self, Self::new(self.layout));
        (!piece.bytes.is_empty()).then(|| {
            piece.bytes.push(END);
            (piece.bytes, piece.values)
        })
    }

    fn head(&mut self, kind: u8, index: usize, time_ms: i64) {
        if self.bytes.is_empty() {
            self.bytes.reserve(512);
            self.number(self.layout.into());
            self.number(time_ms.into());
            self.time_ms = time_ms;
        }
        let (jumps, later) = (index != self.next_index, time_ms != self.time_ms);
        self.bytes
            .push(kind | if jumps { HAS_INDEX } else { 0 } | if later { HAS_TIME } else { 0 });
        if jumps {
            self.number(index as i128 - self.next_index as i128);
        }
        if later {
            self.number(i128::from(time_ms) - i128::from(self.time_ms));
        }
        (self.next_index, self.time_ms) = (index.saturating_add(1), time_ms);
    }

    fn text(&mut self, kind: u8, index: usize, time_ms: i64, text: &str) {
        self.head(kind, index, time_ms);
        self.sized(text.as_bytes());
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as i128);
        self.bytes.extend_from_slice(bytes);
    }

    fn number(&mut self, n: i128) {
        let mut rest = ((n << 1) ^ (n >> 127)) as u128;
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

/// Most process values have few decimals, and take 3 bytes this way instead of 8.
fn as_decimal(x: f64) -> Option<(u8, i32)> {
    (0..).zip(POWERS).find_map(|(places, power)| {
        let n = (x * power).round() as i32;
        ((f64::from(n) / power).to_bits() == x.to_bits()).then_some((places, n))
    })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, n: usize) -> Result<&'a [u8], Corrupt> {
        let (head, rest) = self.0.split_at_checked(n).ok_or(Corrupt)?;
        self.0 = rest;
        Ok(head)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Corrupt> {
        self.take(N)?.try_into().map_err(|_| Corrupt)
    }

    /// The next number, added to `base`.
    #[inline(always)]
    fn number<T: TryFrom<i128>>(&mut self, base: i128) -> Result<T, Corrupt> {
        let low = |byte: u8| u32::from(byte & 0x7F);
        // Most numbers are short, and 128-bit shifts are slow.
        let (n, rest) = match *self.0 {
            [a @ ..0x80, ref rest @ ..] => (low(a).into(), rest),
            [a, b @ ..0x80, ref rest @ ..] => ((low(a) | low(b) << 7).into(), rest),
            [a, b, c @ ..0x80, ref rest @ ..] => {
                ((low(a) | low(b) << 7 | low(c) << 14).into(), rest)
            }
            _ => long_number(self.0)?,
        };
        self.0 = rest;
        let signed = (n >> 1) as i128 ^ -((n & 1) as i128);
        base.checked_add(signed).and_then(|n| n.try_into().ok()).ok_or(Corrupt)
    }

    fn sized(&mut self) -> Result<&'a [u8], Corrupt> {
        let len = self.number(0)?;
        self.take(len)
    }

    fn text(&mut self) -> Result<&'a str, Corrupt> {
        std::str::from_utf8(self.sized()?).map_err(|_| Corrupt)
    }

    #[inline(always)]
    fn event(&mut self, kind: u8) -> Result<Event, Corrupt> {
        Ok(Event::Value(match kind {
            FALSE | TRUE => Value::Bool(kind == TRUE),
            INT => Value::Int(self.number(0)?),
            FLOAT => {
                let x = f64::from_le_bytes(self.array()?);
                Value::Float(x.is_finite().then_some(x).ok_or(Corrupt)?)
            }
            TEXT => Value::Text(self.text()?.into()),
            QUALITY => return Ok(Event::Quality(self.text()?.into())),
            GONE => return Ok(Event::Gone),
            MESSAGE => {
                let (output, topic) = (self.text()?.into(), self.text()?.into());
                let (payload, correlation) = (self.sized()?.into(), self.sized()?.into());
                return Ok(Event::Message(Box::new(Ready { output, topic, payload, correlation })));
            }
            _ => {
                let power = POWERS.get(usize::from(kind.wrapping_sub(DECIMAL))).ok_or(Corrupt)?;
                Value::Float(f64::from(self.number::<i32>(0)?) / power)
            }
        }))
    }
}

/// The unsigned number at the start of `bytes`, and the rest.
fn long_number(bytes: &[u8]) -> Result<(u128, &[u8]), Corrupt> {
    let mut n = 0;
    for (place, byte) in bytes.iter().take(128usize.div_ceil(7)).enumerate() {
        n |= u128::from(byte & 0x7F) << (7 * place);
        if *byte < 0x80 {
            return Ok((n, &bytes[place + 1..]));
        }
    }
    Err(Corrupt)
}

/// The first batch of `row`, and the rest.
pub fn split(row: &[u8]) -> Result<(&[u8], &[u8]), Corrupt> {
    let mut outer = Reader(row);
    let len = u32::from_le_bytes(outer.array()?);
    Ok((outer.take(len as usize)?, outer.0))
}

/// The layout of the first batch of `row`, and what follows that batch.
pub fn peek(row: &[u8]) -> Result<(u64, &[u8]), Corrupt> {
    let (batch, rest) = split(row)?;
    Ok((Reader(batch).number(0)?, rest))
}

/// Takes the first batch off `row`, and puts its entries in `entries`.
pub fn read_batch(row: &mut &[u8], entries: &mut Vec<Entry>) -> Result<(), Corrupt> {
    let (batch, rest) = split(row)?;
    *row = rest;
    read_pieces(batch, entries)
}

pub fn read_pieces(pieces: &[u8], entries: &mut Vec<Entry>) -> Result<(), Corrupt> {
    entries.clear();
    each_entry(pieces, |entry| {
        entries.push(entry);
        Ok(())
    })
}

pub fn each_entry(
    pieces: &[u8],
    mut take: impl FnMut(Entry) -> Result<(), Corrupt>,
) -> Result<(), Corrupt> {
    let mut batch = Reader(pieces);
    while !batch.0.is_empty() {
        let layout = batch.number(0)?;
        let mut time_ms: i64 = batch.number(0)?;
        let mut index = 0usize;
        loop {
            let [head] = batch.array()?;
            if head == END {
                break;
            }
            if head & HAS_INDEX != 0 {
                index = batch.number(index as i128)?;
            }
            if head & HAS_TIME != 0 {
                time_ms = batch.number(time_ms.into())?;
            }
            let event = batch.event(head & !(HAS_INDEX | HAS_TIME))?;
            take(Entry { layout, index, time_ms, event })?;
            index = index.saturating_add(1);
        }
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A row with one batch, made of what the piece holds.
    pub fn row_of(piece: Option<(Vec<u8>, usize)>) -> Vec<u8> {
        let bytes = piece.unwrap_or_default().0;
        [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
    }

    pub fn entries_of(row: &[u8]) -> Result<Vec<Entry>, Corrupt> {
        let mut entries = Vec::new();
        read_batch(&mut &row[..], &mut entries).map(|()| entries)
    }

    fn random_piece(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<Entry>) {
        let mut piece = Piece::new(9);
        let mut entries = Vec::new();
        for n in 0..random.usize(1..20) {
            let index = if random.bool() { n } else { random.usize(0..100_000) };
            let time_ms = if random.bool() { 1_733_904_005_123 } else { random.i64(..) };
            let event = match random.u8(0..8) {
                0 => Event::Gone,
                1 => Event::Quality("bad: é".into()),
                2 => Event::Value(Value::Bool(random.bool())),
                3 => Event::Value(Value::Int(random.i128(..) >> random.u8(0..128))),
                4 => Event::Value(Value::Float(f64::from(random.i32(..)) / 100.0)),
                5 => Event::Value(Value::Float(random.f64() * 1e200)),
                6 => Event::Value(Value::Float(random.f64())),
                _ => Event::Value(Value::Text(random.char(..).to_string().into())),
            };
            match &event {
                Event::Value(value) => piece.value(index, time_ms, value),
                Event::Quality(text) => piece.quality(index, time_ms, text),
                Event::Gone => piece.gone(index, time_ms),
                Event::Message(_) => unreachable!(),
            }
            entries.push(Entry { layout: 9, index, time_ms, event });
        }
        (row_of(piece.take()), entries)
    }

    #[test]
    fn what_is_written_is_read_back() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let (row, entries) = random_piece(&mut random);
            assert_eq!(entries_of(&row), Ok(entries));
        }
    }

    #[test]
    fn damage_never_panics_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let (mut row, _) = random_piece(&mut random);
            let at = random.usize(0..row.len());
            assert_eq!(entries_of(&row[..at]), Err(Corrupt));
            row[at] = random.u8(..);
            let _ = entries_of(&row);
        }
    }

    #[test]
    fn the_format_is_fixed() {
        let mut piece = Piece::new(1);
        piece.value(0, 1000, &Value::Int(-3));
        piece.value(1, 1000, &Value::Float(23.4));
        piece.quality(0, 1001, "good");
        let expected = b"\x02\xD0\x0F\x03\x05\x09\xD4\x03\xC6\x03\x02\x08good\x00";
        assert_eq!(piece.take(), Some((expected.to_vec(), 2)));
    }
}
