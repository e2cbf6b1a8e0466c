//! The few MQTT packets that the gateway needs, the same for versions 5 and 3.1.1.
//!
//! The codec is mqtt-proto, a maintained one without a runtime. It allocates several times for each
//! packet, so the two that go with every value, PUBLISH and a plain PUBACK, are handled here.

use std::fmt::{Debug, Display};

use bytes::Bytes;
use mqtt_proto::{Pid, QoS, TopicFilter, TopicName, VarBytes, v3, v5};

use crate::encode::messages::Message;

/// Of a longer message only the topic is read. Any other packet is far shorter.
const MAX_INCOMING: usize = 1 << 17;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const CORRELATION_DATA: u8 = 0x09;
const MAX_LENGTH: usize = (1 << 28) - 1;
const NO_SUBSCRIBERS: u8 = 0x10;
const PACKET_TOO_LARGE: u8 = 0x95;
const QUOTA_EXCEEDED: &str = "quota exceeded";

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    V3,
    V5,
}

pub struct Login<'a> {
    pub client_id: &'a str,
    pub keep_alive: u16,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub will: Option<Message<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: String,
    /// The fault lies in the message, so sending it again cannot help.
    pub for_good: bool,
}

impl Refusal {
    pub fn for_good(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), for_good: true }
    }

    pub fn too_large() -> Self {
        Self::for_good("packet too large")
    }

    pub fn is_for_quota(&self) -> bool {
        self.reason == QUOTA_EXCEEDED
    }
}

impl Received {
    /// The bytes that it keeps in memory.
    pub fn size(&self) -> usize {
        let data = [&self.payload, &self.correlation].into_iter().flatten().map(Bytes::len);
        self.topic.len() + self.response_topic.as_ref().map_or(0, String::len) + data.sum::<usize>()
    }
}

pub enum Incoming {
    Accepted {
        window: Option<u16>,
        max_size: Option<u32>,
        keep_alive: Option<u16>,
        retains: bool,
    },
    Pong,
    Puback(u16, Option<Refusal>),
    Suback(u16, Option<Refusal>),
    /// With the id to acknowledge, if it has one.
    Delivery(Option<u16>, Received),
}

#[derive(Debug, Default, PartialEq)]
pub struct Received {
    pub topic: String,
    /// `None` if it is too long, or malformed.
    pub payload: Option<Bytes>,
    pub retained: bool,
    pub response_topic: Option<String>,
    pub correlation: Option<Bytes>,
}

fn text(error: impl Display) -> String {
    error.to_string()
}

fn garbled(error: impl Display) -> String {
    format!("the reply is not valid MQTT ({error})")
}

/// `NotAuthorized` becomes "not authorized".
fn words(code: impl Debug) -> String {
    let mut words = String::new();
    for letter in format!("{code:?}").replace("QoS", "Qos").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}

pub fn connect(version: Version, login: Login) -> Result<VarBytes, String> {
    let will = match login.will {
        Some(will) => Some((TopicName::try_from(will.topic).map_err(text)?, will)),
        None => None,
    };
    let texts = [Some(login.client_id), login.username, login.password];
    let lengths = texts.into_iter().flatten().map(str::len);
    if lengths.chain(will.iter().map(|(_, will)| will.payload.len())).any(|len| len > 65_535) {
        return Err("the client id, user name, password or last will is too long".into());
    }
    let username = login.username.map(Into::into);
    let password = login.password.map(|password| password.as_bytes().to_vec().into());
    match version {
        Version::V3 => v3::Packet::Connect(v3::Connect {
            last_will: will.map(|(topic, will)| v3::LastWill {
                retain: will.retain,
                ..v3::LastWill::new(QoS::Level1, topic, will.payload.to_vec().into())
            }),
            username,
            password,
            ..v3::Connect::new(login.client_id.into(), login.keep_alive)
        })
        .encode(),
        Version::V5 => v5::Packet::Connect(v5::Connect {
            last_will: will.map(|(topic, will)| v5::LastWill {
                retain: will.retain,
                ..v5::LastWill::new(QoS::Level1, topic, will.payload.to_vec().into())
            }),
            username,
            password,
            ..v5::Connect::new(login.client_id.into(), login.keep_alive)
        })
        .encode(),
    }
    .map_err(text)
}

/// Appends a PUBLISH packet: at QoS 1 with an `id`, or else at QoS 0. After an error, `out` is
/// unchanged.
pub fn publish(
    version: Version,
    id: Option<u16>,
    message: &Message,
    max_size: usize,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let Message { topic, payload, correlation, retain } = *message;
    // Every byte is looked at, without stopping early, which lets the compiler use vectors.
    let is_reserved = |byte| matches!(byte, b'+' | b'#' | 0);
    if topic.len() > 65_535 || topic.bytes().fold(false, |found, byte| found | is_reserved(byte)) {
        return Err(Refusal::for_good(mqtt_proto::Error::InvalidTopicName(topic.into())));
    }
    let properties = if correlation.is_empty() { 0 } else { 3 + correlation.len() };
    let rest = (2 + topic.len())
        + id.map_or(0, |_| 2)
        + if version == Version::V5 { length_size(properties) + properties } else { 0 }
        + payload.len();
    if rest > MAX_LENGTH || correlation.len() > 65_535 || 1 + length_size(rest) + rest > max_size {
        return Err(Refusal::too_large());
    }
    out.push(PUBLISH | u8::from(id.is_some()) << 1 | u8::from(retain));
    write_length(rest, out);
    write_sized(topic.as_bytes(), out);
    if let Some(id) = id {
        out.extend_from_slice(&id.to_be_bytes());
    }
    if version == Version::V5 {
        write_length(properties, out);
        if !correlation.is_empty() {
            out.push(CORRELATION_DATA);
            write_sized(correlation, out);
        }
    }
    out.extend_from_slice(payload);
    Ok(())
}

/// How many bytes `write_length` writes.
fn length_size(length: usize) -> usize {
    length.max(1).ilog2() as usize / 7 + 1
}

/// Writes what the specification calls a variable byte integer.
fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Appends a SUBSCRIBE packet.
pub fn subscribe(
    version: Version,
    id: u16,
    filter: &str,
    max_size: usize,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    let id = Pid::try_from(id).map_err(Refusal::for_good)?;
    let filter = TopicFilter::try_from(filter).map_err(Refusal::for_good)?;
    let packet = match version {
        Version::V3 => {
            v3::Packet::Subscribe(v3::Subscribe::new(id, vec![(filter, QoS::Level1)])).encode()
        }
        Version::V5 => {
            let options = v5::SubscriptionOptions {
                // This keeps the retain flag, so that a retained command is always recognised.
                retain_as_published: true,
                ..v5::SubscriptionOptions::new(QoS::Level1)
            };
            v5::Packet::Subscribe(v5::Subscribe::new(id, vec![(filter, options)])).encode()
        }
    }
    .map_err(Refusal::for_good)?;
    if packet.as_ref().len() > max_size {
        return Err(Refusal::too_large());
    }
    out.extend_from_slice(packet.as_ref());
    Ok(())
}

/// Version 5 accepts this form too.
pub fn acknowledge(id: u16) -> Result<VarBytes, String> {
    v3::Packet::Puback(Pid::try_from(id).map_err(text)?).encode().map_err(text)
}

/// A normal disconnect, which tells the broker to drop the last will. Version 5 accepts this form.
pub fn disconnect() -> Result<VarBytes, String> {
    v3::Packet::Disconnect.encode().map_err(text)
}

/// Both versions have this form.
pub fn ping() -> Result<VarBytes, String> {
    v3::Packet::Pingreq.encode().map_err(text)
}

/// The id and length of the first packet in `bytes`, if that says only that a message is accepted.
pub fn plain_ack(version: Version, bytes: &[u8]) -> Option<(u16, usize)> {
    match (version, bytes) {
        (_, &[PUBACK, len @ 2, high, low, ..])
        | (Version::V5, &[PUBACK, len @ 3, high, low, 0 | NO_SUBSCRIBERS, ..]) => {
            Some((u16::from_be_bytes([high, low]), 2 + usize::from(len)))
        }
        _ => None,
    }
}

/// The first packet in `bytes` and its length, which for too long a message is past their end.
pub fn read(version: Version, bytes: &[u8]) -> Result<Option<(Incoming, usize)>, String> {
    let header = match v5::Header::decode(bytes) {
        Ok(header) => header,
        Err(v5::ErrorV5::Common(error)) if error.is_eof() => return Ok(None),
        Err(error) => return Err(garbled(error)),
    };
    // The length's bytes are counted, since MQTT 3.1.1 allows more of them than are needed.
    let start = 2 + bytes[1..].iter().take_while(|&&byte| byte >= 0x80).count();
    let len = start + header.remaining_len as usize;
    let is_message = header.typ == v5::PacketType::Publish;
    if len > MAX_INCOMING && !is_message {
        return Err(garbled("a packet of over 128 KiB that is no message"));
    }
    let Some(frame) = bytes.get(..len.min(MAX_INCOMING)) else { return Ok(None) };
    let incoming = match (version, frame[0], &frame[start..]) {
        _ if is_message => read_message(version, frame, start, len)?,
        // The specification has no such code for a PUBACK, but mosquitto sends it.
        (Version::V5, PUBACK, &[high, low, PACKET_TOO_LARGE, ..]) => {
            Incoming::Puback(u16::from_be_bytes([high, low]), Some(Refusal::too_large()))
        }
        // The library would ignore the reason code, and take a refusal for an acceptance.
        (Version::V3, PUBACK, [_, _, 0x80..=0xFF, ..]) => {
            return Err(garbled("a PUBACK of MQTT 5 that refuses a message"));
        }
        // What a broker that knows only 3.1.1 answers to a version 5 CONNECT.
        (Version::V5, CONNACK, [0, 1]) => {
            return Err("the broker does not speak MQTT 5; set `version: 3.1.1`".into());
        }
        (Version::V5, ..) => read_v5(frame)?,
        (Version::V3, ..) => read_v3(frame)?,
    };
    Ok(Some((incoming, len)))
}

/// What others publish must not end the session, so the library is asked only for the content.
///
/// `start` is where the fixed header ends, and `len` the length of the whole packet.
fn read_message(
    version: Version,
    frame: &[u8],
    start: usize,
    len: usize,
) -> Result<Incoming, String> {
    let head = || {
        let (size, rest) = frame.get(start..)?.split_first_chunk()?;
        let (topic, rest) = rest.split_at_checked(u16::from_be_bytes(*size).into())?;
        let id = if frame[0] & 0b110 == 0 {
            None
        } else {
            Some(u16::from_be_bytes(*rest.first_chunk()?))
        };
        Some((String::from_utf8_lossy(topic).into_owned(), id))
    };
    let (topic, id) = head().ok_or_else(|| garbled("a message that is cut short"))?;
    if topic.is_empty() {
        return Err(garbled("a message without a topic; a topic alias was not agreed"));
    }
    let mut received = Received { topic, retained: frame[0] & 1 == 1, ..Received::default() };
    match version {
        _ if frame.len() < len => (),
        Version::V3 => {
            if let Ok(Some(v3::Packet::Publish(publish))) = v3::Packet::decode(frame) {
                received.payload = Some(publish.payload);
            }
        }
        Version::V5 => {
            if let Ok(Some(v5::Packet::Publish(publish))) = v5::Packet::decode(frame) {
                received.payload = Some(publish.payload);
                received.response_topic = publish.properties.response_topic.map(|t| t.to_string());
                received.correlation = publish.properties.correlation_data;
            }
        }
    }
    Ok(Incoming::Delivery(id, received))
}

/// Each SUBSCRIBE has one filter, so its answer must have one code.
fn suback<C: Debug>(id: Pid, codes: &[C], refuses: fn(&C) -> bool) -> Result<Incoming, String> {
    let [code] = codes else {
        return Err(garbled(format!("a SUBACK with {} results for one filter", codes.len())));
    };
    let refusal = refuses(code).then(|| Refusal { reason: words(code), for_good: false });
    Ok(Incoming::Suback(id.value(), refusal))
}

fn read_v3(frame: &[u8]) -> Result<Incoming, String> {
    match v3::Packet::decode(frame).map_err(garbled)? {
        Some(v3::Packet::Puback(id)) => Ok(Incoming::Puback(id.value(), None)),
        Some(v3::Packet::Pingresp) => Ok(Incoming::Pong),
        Some(v3::Packet::Suback(ack)) => {
            suback(ack.pid, &ack.topics, |&code| code == v3::SubscribeReturnCode::Failure)
        }
        Some(v3::Packet::Connack(ack)) => match ack.code {
            v3::ConnectReturnCode::Accepted => Ok(Incoming::Accepted {
                window: None,
                max_size: None,
                keep_alive: None,
                retains: true,
            }),
            code => Err(format!("the broker refused the connection: {}", words(code))),
        },
        _ => Err(garbled("an unexpected packet")),
    }
}

fn read_v5(frame: &[u8]) -> Result<Incoming, String> {
    use v5::PubackReasonCode::{NoMatchingSubscribers, PayloadFormatInvalid, Success};
    match v5::Packet::decode(frame).map_err(garbled)? {
        Some(v5::Packet::Puback(ack)) => {
            let refusal = match ack.reason_code {
                Success | NoMatchingSubscribers => None,
                code => {
                    Some(Refusal { reason: words(code), for_good: code == PayloadFormatInvalid })
                }
            };
            Ok(Incoming::Puback(ack.pid.value(), refusal))
        }
        Some(v5::Packet::Connack(v5::Connack { reason_code, properties, .. })) => {
            if reason_code != v5::ConnectReasonCode::Success {
                Err(format!("the broker refused the connection: {}", words(reason_code)))
            } else if properties.max_qos == Some(QoS::Level0) {
                Err("the broker does not offer QoS 1".into())
            } else if properties.max_packet_size == Some(0) {
                // Every message would be too large, and be set aside for good.
                Err(garbled("a size limit of 0 bytes"))
            } else {
                let (window, max_size) = (properties.receive_max, properties.max_packet_size);
                Ok(Incoming::Accepted {
                    window,
                    max_size,
                    keep_alive: properties.server_keep_alive,
                    retains: properties.retain_available != Some(false),
                })
            }
        }
        Some(v5::Packet::Pingresp) => Ok(Incoming::Pong),
        Some(v5::Packet::Suback(ack)) => suback(ack.pid, &ack.topics, |&code| code as u8 >= 0x80),
        Some(v5::Packet::Disconnect(end)) => {
            Err(format!("the broker ended the session: {}", words(end.reason_code)))
        }
        _ => Err(garbled("an unexpected packet")),
    }
}

#[cfg(test)]
mod tests {
    use mqtt_proto::QosPid;

    use super::*;

    fn by_the_library(version: Version, id: Option<u16>, message: &Message) -> Option<Vec<u8>> {
        let qos = id.map_or(QosPid::Level0, |id| QosPid::Level1(Pid::try_from(id).unwrap()));
        let topic = TopicName::try_from(message.topic).ok()?;
        let (payload, retain) = (message.payload.to_vec().into(), message.retain);
        let packet = match version {
            Version::V3 => {
                let publish = v3::Publish { retain, ..v3::Publish::new(qos, topic, payload) };
                v3::Packet::Publish(publish).encode()
            }
            Version::V5 => {
                let mut publish = v5::Publish { retain, ..v5::Publish::new(qos, topic, payload) };
                let correlation = Some(message.correlation).filter(|data| !data.is_empty());
                publish.properties.correlation_data = correlation.map(Bytes::copy_from_slice);
                v5::Packet::Publish(publish).encode()
            }
        };
        Some(packet.unwrap().as_ref().to_vec())
    }

    #[test]
    fn a_publish_has_the_bytes_that_the_library_gives_it_and_obeys_the_size_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let data = vec![b'x'; 20_000];
        for _ in 0..20_000 {
            let version = [Version::V3, Version::V5][random.usize(..2)];
            let id = random.bool().then(|| random.u16(1..));
            let letters = ["a", "a", "b", "/", "/", "é", "+", "#", "\0"];
            let topic: String = (0..3).map(|_| letters[random.usize(..9)]).collect();
            let mut some = || {
                &data[..[0, random.usize(..140), random.usize(16_300..16_400)][random.usize(..3)]]
            };
            let (payload, correlation) = (some(), some());
            let message = Message { topic: &topic, payload, correlation, retain: random.bool() };
            let expected = by_the_library(version, id, &message).unwrap_or_default();
            let mut out = Vec::new();
            let limit = expected.len().checked_sub(1).unwrap_or(usize::MAX);
            assert!(publish(version, id, &message, limit, &mut out).is_err());
            let _ = publish(version, id, &message, expected.len(), &mut out);
            assert_eq!(out, expected);
        }
    }
}
