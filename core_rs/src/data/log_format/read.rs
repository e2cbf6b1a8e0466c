//! Decoding entries. Bytes that do not follow the format give `Damaged`, and never a panic.

use super::*;

/// The batches of a row, each as the bytes of its chunks.
pub fn batches(row: &[u8]) -> impl Iterator<Item = Result<&[u8], Damaged>> {
    let mut rest = Reader(row);
    std::iter::from_fn(move || {
        (!rest.0.is_empty()).then(|| {
            let len = rest.array().map(u32::from_le_bytes);
            len.and_then(|len| rest.take(len as usize)).inspect_err(|_| rest.0 = &[])
        })
    })
    .filter(|batch| !batch.is_ok_and(<[u8]>::is_empty))
}

/// The schema id of a batch's first chunk. The gateway writes no batch with two schemas.
pub fn schema_of(batch: &[u8]) -> Result<u64, Damaged> {
    Reader(batch).number(0)
}

/// Calls `visit` with each entry of these chunks, in order, until it returns an error.
pub fn each_entry<'a, E: From<Damaged>>(
    chunks: &'a [u8],
    mut visit: impl FnMut(Entry<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let mut reader = Reader(chunks);
    while !reader.0.is_empty() {
        let schema = reader.number(0)?;
        let mut time_ms: i64 = reader.number(0)?;
        let mut index = 0usize;
        let mut last_reason = None;
        loop {
            let [head] = reader.array()?;
            if head == END {
                break;
            }
            if head & HAS_INDEX != 0 {
                index = reader.number(index as i128)?;
            }
            if head & HAS_TIME != 0 {
                time_ms = reader.number(time_ms.into())?;
            }
            let event = reader.event(head & !(HAS_INDEX | HAS_TIME | IS_UNCERTAIN))?;
            let mut uncertain = None;
            if head & IS_UNCERTAIN != 0 {
                if !matches!(event, Event::Value(_)) {
                    return Err(Damaged.into());
                }
                last_reason = Some(reader.reason(last_reason)?);
                uncertain = last_reason;
            }
            visit(Entry { schema, index, time_ms, event, uncertain })?;
            index = index.saturating_add(1);
        }
    }
    Ok(())
}

/// The bytes that are still to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, n: usize) -> Result<&'a [u8], Damaged> {
        let (head, rest) = self.0.split_at_checked(n).ok_or(Damaged)?;
        self.0 = rest;
        Ok(head)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Damaged> {
        self.take(N)?.try_into().map_err(|_| Damaged)
    }

    /// The next number, added to `base`.
    #[inline(always)]
    fn number<T: TryFrom<i128>>(&mut self, base: i128) -> Result<T, Damaged> {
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
        base.checked_add(signed).and_then(|n| n.try_into().ok()).ok_or(Damaged)
    }

    fn sized(&mut self) -> Result<&'a [u8], Damaged> {
        let len = self.number(0)?;
        self.take(len)
    }

    fn text(&mut self) -> Result<&'a str, Damaged> {
        std::str::from_utf8(self.sized()?).map_err(|_| Damaged)
    }

    fn reason(&mut self, previous: Option<&'a str>) -> Result<&'a str, Damaged> {
        let mut ahead = Reader(self.0);
        if ahead.number::<i64>(0)? == SAME_REASON {
            *self = ahead;
            return previous.ok_or(Damaged);
        }
        self.text()
    }

    #[inline(always)]
    fn event(&mut self, kind: u8) -> Result<Event, Damaged> {
        Ok(match kind {
            QUALITY => Event::Quality(self.text()?.into()),
            REMOVED => Event::Removed,
            MESSAGE => Event::Message(self.message()?),
            RECORD => Event::Record(self.record()?),
            _ => Event::Value(self.value(kind)?),
        })
    }

    #[inline(always)]
    fn value(&mut self, kind: u8) -> Result<Value, Damaged> {
        Ok(match kind {
            FALSE | TRUE => Value::Bool(kind == TRUE),
            INT => Value::Int(self.number(0)?),
            FLOAT => {
                let x = f64::from_le_bytes(self.array()?);
                Value::Float(x.is_finite().then_some(x).ok_or(Damaged)?)
            }
            TEXT => Value::Text(self.text()?.into()),
            _ => {
                let places = usize::from(kind.wrapping_sub(DECIMAL));
                let power = POWERS_OF_TEN.get(places).ok_or(Damaged)?;
                Value::Float(f64::from(self.number::<i32>(0)?) / power)
            }
        })
    }

    #[cold]
    fn message(&mut self) -> Result<Box<StoredMessage>, Damaged> {
        let (output, topic) = (self.text()?.into(), self.text()?.into());
        let (payload, correlation) = (self.sized()?.into(), self.sized()?.into());
        Ok(Box::new(StoredMessage { output, topic, payload, correlation }))
    }

    #[cold]
    fn record(&mut self) -> Result<Box<Record>, Damaged> {
        let (contract, name, id) = (self.text()?.into(), self.text()?.into(), self.text()?.into());
        let mut fields = Vec::new();
        for _ in 0..self.number::<usize>(0)? {
            let (field, [kind]) = (self.text()?.into(), self.array()?);
            fields.push((field, self.value(kind)?));
        }
        Ok(Box::new(Record { contract, name, id, fields }))
    }
}

/// The unsigned number at the start of `bytes`, and the rest.
fn long_number(bytes: &[u8]) -> Result<(u128, &[u8]), Damaged> {
    let mut n = 0;
    for (place, byte) in bytes.iter().take(128usize.div_ceil(7)).enumerate() {
        n |= u128::from(byte & 0x7F) << (7 * place);
        if *byte < 0x80 {
            return Ok((n, &bytes[place + 1..]));
        }
    }
    Err(Damaged)
}
