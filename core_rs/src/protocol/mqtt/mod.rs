//! An MQTT client without a socket: QoS 1, a sliding window, many frames a write.

mod inbox;
mod packets;

use std::collections::{BTreeMap, VecDeque};

pub use packets::{Login, Refusal, Version, disconnect};

use crate::encode::messages::{Builder, Message, Messages};
use inbox::Inbox;
use packets::Incoming;

/// Unacknowledged messages at most, unless the broker asks for fewer.
const WINDOW: usize = 2048;
/// While urgent messages wait, one in this many is an ordinary one, so that those never stand still.
const ORDINARY_EVERY: u16 = 8;

/// Names one call of [`Session::publish`].
pub type Ticket = u64;
/// A ticket whose messages have all been answered, and those of them that were refused.
pub type Receipt = (Ticket, Vec<(usize, Refusal)>);

struct Job {
    ticket: Ticket,
    messages: Messages,
    sent: usize,
    /// The messages' topics are filters to subscribe to.
    subscribes: bool,
}

struct Tally {
    open: usize,
    refused: Vec<(usize, Refusal)>,
}

struct Flight {
    id: u16,
    ticket: Ticket,
    index: usize,
    subscribes: bool,
    answered: bool,
}

pub struct Session {
    version: Version,
    /// 0 until the broker has accepted the connection.
    window: usize,
    /// The largest packet that the broker takes.
    pub max_size: usize,
    /// The longest that the client may be silent, in seconds. The broker may have changed it.
    pub keep_alive: u16,
    /// While this is false, no message is sent with the retain flag.
    pub retains: bool,
    incoming: Vec<u8>,
    /// How much of too long a message is still to come, and to be thrown away.
    to_skip: usize,
    pub inbox: Inbox,
    outgoing: Vec<u8>,
    /// The urgent jobs, and the rest.
    queues: [VecDeque<Job>; 2],
    tallies: BTreeMap<Ticket, Tally>,
    flights: VecDeque<Flight>,
    receipts: Vec<Receipt>,
    last_id: u16,
    last_ticket: Ticket,
}

impl Session {
    pub fn new(version: Version, login: Login) -> Result<Self, String> {
        Ok(Self {
            version,
            window: 0,
            max_size: usize::MAX,
            keep_alive: login.keep_alive,
            retains: true,
            incoming: Vec::new(),
            to_skip: 0,
            inbox: Inbox::default(),
            outgoing: packets::connect(version, login)?.as_ref().to_vec(),
            queues: Default::default(),
            tallies: BTreeMap::new(),
            flights: VecDeque::new(),
            receipts: Vec::new(),
            last_id: 0,
            last_ticket: 0,
        })
    }

    pub fn accepted(&self) -> bool {
        self.window > 0
    }

    /// How many acknowledgements are outstanding while further messages wait for them, else 0.
    pub fn blocked_on(&self) -> usize {
        let waiting = self.queues.iter().any(|queue| !queue.is_empty());
        if waiting { self.in_flight() } else { 0 }
    }

    /// The places of the window that are taken.
    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    /// How many of the first messages of an unsettled ticket are answered, and the refusals so far.
    pub fn progress(&self, ticket: Ticket) -> (usize, &[(usize, Refusal)]) {
        let flight = self.flights.iter().find(|flight| flight.ticket == ticket && !flight.answered);
        let queued = || self.queues.iter().flatten().find(|job| job.ticket == ticket);
        let answered = flight.map(|flight| flight.index).or_else(|| queued().map(|job| job.sent));
        (answered.unwrap_or(0), self.tallies.get(&ticket).map_or(&[], |tally| &tally.refused))
    }

    pub fn ping(&mut self) -> Result<(), String> {
        self.outgoing.extend_from_slice(packets::ping()?.as_ref());
        Ok(())
    }

    /// Queues messages. Urgent ones go ahead of the others that have not been sent yet.
    pub fn publish(&mut self, messages: Messages, urgent: bool) -> Ticket {
        self.queue(messages, urgent, false)
    }

    /// Sends a message at QoS 0, ahead of all that is queued. The broker does not answer it.
    pub fn publish_at_most_once(&mut self, message: Message) -> Result<(), String> {
        packets::publish(self.version, None, &message, self.max_size, &mut self.outgoing)
            .map_err(|refusal| refusal.reason)
    }

    pub fn subscribe(&mut self, filters: &[String]) -> Ticket {
        let mut builder = Builder::default();
        for filter in filters {
            builder.push(&[filter], false, |_| ());
        }
        self.queue(builder.finish(), true, true)
    }

    fn queue(&mut self, messages: Messages, urgent: bool, subscribes: bool) -> Ticket {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        if messages.len() == 0 {
            self.receipts.push((ticket, Vec::new()));
        } else {
            self.tallies.insert(ticket, Tally { open: messages.len(), refused: Vec::new() });
            self.queues[usize::from(!urgent)].push_back(Job {
                ticket,
                messages,
                sent: 0,
                subscribes,
            });
        }
        ticket
    }

    /// Takes in bytes from the broker. Gives the bytes to send, and the tickets now settled.
    pub fn exchange(&mut self, received: &[u8]) -> Result<(Vec<u8>, Vec<Receipt>), String> {
        let skipped = self.to_skip.min(received.len());
        self.to_skip -= skipped;
        self.incoming.extend_from_slice(&received[skipped..]);
        let mut used = 0;
        while used < self.incoming.len() {
            let rest = &self.incoming[used..];
            if let Some((id, len)) = packets::plain_ack(self.version, rest) {
                used += len;
                self.acknowledge(id, false, None)?;
                continue;
            }
            let Some((packet, len)) = packets::read(self.version, rest)? else { break };
            self.to_skip = (used + len).saturating_sub(self.incoming.len());
            used += len - self.to_skip;
            match packet {
                Incoming::Pong => (),
                Incoming::Accepted { window, max_size, keep_alive, retains } => {
                    self.retains &= retains;
                    self.keep_alive = keep_alive.unwrap_or(self.keep_alive);
                    self.window = window.map_or(WINDOW, usize::from).clamp(1, WINDOW);
                    self.max_size = max_size.map_or(usize::MAX, |size| size as usize);
                }
                Incoming::Puback(id, refusal) => self.acknowledge(id, false, refusal)?,
                Incoming::Suback(id, refusal) => self.acknowledge(id, true, refusal)?,
                Incoming::Delivery(id, received) => {
                    if let Some(id) = id {
                        self.outgoing.extend_from_slice(packets::acknowledge(id)?.as_ref());
                    }
                    self.inbox.push(received);
                }
            }
        }
        self.incoming.drain(..used);
        while self.flights.len() < self.window && self.send_one() {}
        let room = Vec::with_capacity(self.outgoing.len());
        Ok((std::mem::replace(&mut self.outgoing, room), std::mem::take(&mut self.receipts)))
    }

    fn send_one(&mut self) -> bool {
        let id = self.last_id % u16::MAX + 1;
        let [urgent, ordinary] = &mut self.queues;
        let is_ordinarys_turn = id % ORDINARY_EVERY == 0 && !ordinary.is_empty();
        let queue = if urgent.is_empty() || is_ordinarys_turn { ordinary } else { urgent };
        let Some(job) = queue.front_mut() else { return false };
        let (ticket, index, subscribes) = (job.ticket, job.sent, job.subscribes);
        let (version, max_size, out) = (self.version, self.max_size, &mut self.outgoing);
        let written = match job.messages.get(index) {
            None => Err(Refusal::for_good("no such message")),
            Some(filter) if subscribes => {
                packets::subscribe(version, id, filter.topic, max_size, out)
            }
            Some(message) => {
                let message = Message { retain: message.retain && self.retains, ..message };
                packets::publish(version, Some(id), &message, max_size, out)
            }
        };
        job.sent += 1;
        if job.sent == job.messages.len() {
            queue.pop_front();
        }
        match written {
            Ok(()) => {
                self.flights.push_back(Flight { id, ticket, index, subscribes, answered: false });
                self.last_id = id;
            }
            Err(refusal) => self.settle(ticket, index, Some(refusal)),
        }
        true
    }

    /// Some brokers answer out of order, so the window moves only past what has been answered.
    fn acknowledge(
        &mut self,
        id: u16,
        subscribes: bool,
        refusal: Option<Refusal>,
    ) -> Result<(), String> {
        let flight = self.flights.iter_mut().find(|flight| flight.id == id && !flight.answered);
        let Some(flight) = flight.filter(|flight| flight.subscribes == subscribes) else {
            let what = if subscribes { "subscription" } else { "message" };
            return Err(format!("the broker acknowledged a {what} that was not sent, or twice"));
        };
        flight.answered = true;
        let (ticket, index) = (flight.ticket, flight.index);
        if let Some(refusal) = refusal.as_ref().filter(|refusal| refusal.is_for_quota()) {
            self.refuse_unsent(refusal);
        }
        self.settle(ticket, index, refusal);
        while self.flights.front().is_some_and(|flight| flight.answered) {
            self.flights.pop_front();
        }
        Ok(())
    }

    /// A broker that is over its quota would accept a few of the waiting messages at random, and so
    /// out of order. They are all handed back, to be sent more slowly.
    fn refuse_unsent(&mut self, refusal: &Refusal) {
        for job in std::mem::take(&mut self.queues).into_iter().flatten() {
            if job.subscribes {
                self.queues[0].push_back(job);
                continue;
            }
            for index in job.sent..job.messages.len() {
                self.settle(job.ticket, index, Some(refusal.clone()));
            }
        }
    }

    fn settle(&mut self, ticket: Ticket, index: usize, refusal: Option<Refusal>) {
        let Some(tally) = self.tallies.get_mut(&ticket) else { return };
        if let Some(refusal) = refusal {
            tally.refused.push((index, refusal));
        }
        tally.open -= 1;
        if tally.open == 0 {
            self.receipts.push((ticket, std::mem::take(&mut tally.refused)));
            self.tallies.remove(&ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use mqtt_proto::v5;

    use super::*;
    use crate::encode::messages::tests::of_sizes;

    /// A version 5 session with a broker that takes 2 messages at a time, of 100 bytes at most.
    fn session() -> Session {
        let login =
            Login { client_id: "c", keep_alive: 10, username: None, password: None, will: None };
        let mut session = Session::new(Version::V5, login).unwrap();
        assert_eq!(session.exchange(b"").unwrap().0[0], 0x10);
        session.exchange(b"\x20\x0B\0\0\x08\x21\0\x02\x27\0\0\0\x64").unwrap();
        assert!(session.accepted());
        session
    }

    fn ack(id: u16) -> [u8; 4] {
        [0x40, 2, (id >> 8) as u8, id as u8]
    }

    fn payload_sizes(mut bytes: &[u8]) -> Vec<usize> {
        let mut sizes = Vec::new();
        while let Some(packet) = v5::Packet::decode(bytes).unwrap() {
            bytes = &bytes[packet.encode_len().unwrap()..];
            let v5::Packet::Publish(publish) = packet else { panic!("{packet:?}") };
            sizes.push(publish.payload.len());
        }
        sizes
    }

    #[test]
    fn the_window_slides_and_urgent_messages_go_first() {
        let mut session = session();
        session.publish(of_sizes(&[1, 2, 3]), false);
        assert_eq!(payload_sizes(&session.exchange(b"").unwrap().0), [1, 2]);
        session.publish(of_sizes(&[9]), true);
        assert_eq!(payload_sizes(&session.exchange(&ack(1)).unwrap().0), [9]);
        assert_eq!(payload_sizes(&session.exchange(&ack(2)).unwrap().0), [3]);
    }

    #[test]
    fn a_ticket_settles_only_when_all_is_answered_in_whatever_order() {
        let mut session = session();
        let ticket = session.publish(of_sizes(&[1, 1]), false);
        session.exchange(b"").unwrap();
        assert_eq!(session.exchange(&ack(2)).unwrap().1, []);
        assert_eq!(session.exchange(&ack(1)[..3]).unwrap().1, []);
        assert_eq!(session.exchange(&ack(1)[3..]).unwrap().1, [(ticket, vec![])]);
    }

    #[test]
    fn refusals_name_the_message_and_the_reason() {
        let mut session = session();
        let ticket = session.publish(of_sizes(&[200, 1]), false);
        session.exchange(b"").unwrap();
        let denied = Refusal { reason: "not authorized".into(), for_good: false };
        let receipts = session.exchange(b"\x40\x03\0\x01\x87").unwrap().1;
        assert_eq!(receipts, [(ticket, vec![(0, Refusal::too_large()), (1, denied)])]);
    }

    #[test]
    fn too_long_a_message_is_skipped_and_the_next_one_read() {
        let mut session = session();
        let frame = |size| {
            let (messages, mut frame) = (of_sizes(&[size]), Vec::new());
            let message = messages.get(0).unwrap();
            packets::publish(Version::V5, Some(7), &message, usize::MAX, &mut frame).unwrap();
            frame
        };
        let mut sent = Vec::new();
        for chunk in [frame(1_000_000), frame(2)].concat().chunks(50_001) {
            sent.extend(session.exchange(chunk).unwrap().0);
            assert!(session.incoming.len() < 200_000);
        }
        let received = std::iter::from_fn(|| session.inbox.pop());
        let sizes: Vec<_> = received.map(|m| m.payload.map(|p| p.len())).collect();
        assert_eq!(sizes, [None, Some(2)]);
        assert_eq!(sent, [ack(7), ack(7)].concat());
    }

    #[test]
    fn progress_stops_at_the_oldest_unanswered_message() {
        let mut session = session();
        let ticket = session.publish(of_sizes(&[1, 1, 1, 1]), false);
        session.exchange(b"").unwrap();
        session.exchange(&ack(1)).unwrap();
        session.exchange(&ack(3)).unwrap();
        assert_eq!(session.progress(ticket), (1, &[][..]));
    }

    #[test]
    fn after_a_refusal_for_quota_nothing_that_waits_is_sent() {
        let mut session = session();
        let ticket = session.publish(of_sizes(&[1, 1, 1, 1]), false);
        session.exchange(b"").unwrap();
        assert_eq!(session.exchange(b"\x40\x03\0\x01\x97").unwrap(), (vec![], vec![]));
        let (settled, refusals) = session.exchange(&ack(2)).unwrap().1.remove(0);
        assert_eq!((settled, refusals.len()), (ticket, 3));
        assert!(refusals.iter().all(|(index, refusal)| *index != 1 && refusal.is_for_quota()));
    }

    #[test]
    fn a_flood_is_bounded_and_the_acknowledgement_behind_it_is_read() {
        let mut session = session();
        let ticket = session.publish(of_sizes(&[1]), false);
        session.exchange(b"").unwrap();
        let flood = [b"\x30\x05\0\x01t\0x".repeat(30_000), ack(1).to_vec()].concat();
        assert_eq!(session.exchange(&flood).unwrap().1, [(ticket, vec![])]);
        assert_eq!(std::iter::from_fn(|| session.inbox.pop()).count(), 10_000);
        assert_eq!(session.inbox.dropped, 20_000);
    }

    #[test]
    fn packet_ids_wrap_past_zero() {
        let mut session = session();
        for n in 0..70_000u32 {
            session.publish(of_sizes(&[1]), false);
            session.exchange(b"").unwrap();
            assert_eq!(session.exchange(&ack((n % 65_535) as u16 + 1)).unwrap().1.len(), 1);
        }
    }

    #[test]
    fn garbage_from_the_broker_is_an_error_or_waits_and_never_panics() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut errors = 0;
        for _ in 0..100_000 {
            let mut bytes = vec![random.u8(..) & 0xF0, random.u8(0..14)];
            bytes.extend((0..random.usize(0..16)).map(|_| random.u8(..) >> random.u8(0..8)));
            errors += usize::from(session().exchange(&bytes).is_err());
        }
        assert!(errors > 10_000);
    }
}
